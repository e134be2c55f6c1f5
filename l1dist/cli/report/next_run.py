"""The label job that takes a report's form, written out from the result's own settings."""

import re
import shlex
from typing import Any

from l1dist.settings import OPTIONS, Settings
from l1dist.store import files
from l1dist.store.results import Result

# The page puts the time of the last correction here. So a browser never renames a later download,
# and the job's OUTPUT is new.
STAMP = "00000000-000000"


def next_run(result: Result) -> dict[str, Any] | None:
    """The `form`'s name and the `command`, which is `python` if the job took data from memory."""
    if result.job == "predict":
        return None
    stored, path = result.record["settings"], files.redact(result.path)
    left_out = {"output", "overwrite", "previous", *result.record["defaults"]}
    if result.job == "cluster":
        left_out |= {"method", "max_iter", "tol", "max_changed", "scores"}
    values = {
        name: stored[name]
        for name, option in OPTIONS.items()
        if "label" in option.jobs and name in stored and name not in left_out
        if stored[name] != Settings.model_fields[name].default or name == "metric"
    }
    if result.job == "cluster":
        values |= {"from_clusters": path, "names": (form := f"names-{STAMP}.csv")}
    else:
        form = f"corrections-{STAMP}.csv"
        values |= {"labels": [*_each(values.get("labels", [])), form], "previous": path}
    stem = re.sub(r"(-\d{8}-\d{6})?(\.zarr)?$", "", path)
    source, output = values.pop("input"), f"{stem}-{STAMP}.zarr"

    def held(name: str, value: Any) -> bool:
        """A result records the option's name in place of data in memory. A column may bear it."""
        columns = name in ("ids", "text") and not re.search(r"^input$|\.(np[yz]|zarr)\b", source)
        return not columns and bool(re.fullmatch(rf"{name}(\[\d+\])?", str(value)))

    def python(name: str, value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(python(name, item) for item in value)}]"
        return value if held(name, value) else repr(value)

    pairs = [(name, item) for name, value in values.items() for item in _each(value)]
    if in_memory := any(held(*pair) for pair in [("input", source), *pairs]):
        keywords = ", ".join(f"{name}={python(name, value)}" for name, value in values.items())
        command = f"l1dist.label({python('input', source)}, {output!r}, {keywords})"
    else:
        flags = [word for pair in pairs for word in _flag(*pair)]
        command = shlex.join(["l1dist", "label", source, output, *flags])
    return {"form": form, "command": command, "python": in_memory, "stamp": STAMP}


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _flag(name: str, value: Any) -> list[str]:
    if isinstance(value, dict):
        value = ",".join(f"{key}={share}" for key, share in value.items())
    return [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]

"""The label job that takes a report's form, written out from the result's own settings."""

import re
import shlex
from dataclasses import dataclass
from typing import Any

from l1dist.settings import OPTIONS, Settings
from l1dist.store import files
from l1dist.store.results import Result
from l1dist.tables.catalogue import flag

# The page replaces this with the time of the last correction. So a browser never renames a later
# download, and the job's OUTPUT is new.
STAMP = "00000000-000000"


@dataclass(frozen=True)
class NextRun:
    """What the page tells its reader to run after downloading the form."""

    form: str  # the name of the form's file
    command: str
    python: bool  # whether the command is Python, because the job took its data from memory
    stamp: str = STAMP  # the text in `form` and `command` that the page replaces


def next_run(result: Result) -> NextRun | None:
    """Return the job that takes the form, or None for a prediction, which has no form."""
    if result.job == "predict":
        return None
    path = files.redact(result.path)
    options = _kept_options(result)
    source = options.pop("input")
    if result.job == "cluster":
        form = f"names-{STAMP}.csv"
        options["from_clusters"] = path
        options["names"] = form
    else:
        form = f"corrections-{STAMP}.csv"
        options["labels"] = [*_as_list(options.get("labels", [])), form]
        options["previous"] = path
    stem = re.sub(r"(-\d{8}-\d{6})?(\.zarr)?$", "", path)
    output = f"{stem}-{STAMP}.zarr"

    if _took_data_from_memory(source, options):
        return NextRun(form, _python_call(source, output, options), python=True)
    return NextRun(form, _shell_command(source, output, options), python=False)


def _kept_options(result: Result) -> dict[str, Any]:
    """Return the settings that the result's job was given, and that a label job should repeat."""
    stored = result.settings
    left_out = {"output", "overwrite", "previous", *result.unset_options}
    if result.job == "cluster":
        left_out |= {"method", "max_iter", "tol", "max_changed", "scores"}
    kept = {}
    for name, option in OPTIONS.items():
        if "label" not in option.jobs or name not in stored or name in left_out:
            continue
        if name == "metric" or stored[name] != Settings.model_fields[name].default:
            kept[name] = stored[name]
    return kept


def _took_data_from_memory(source: str, options: dict[str, Any]) -> bool:
    if _is_variable("input", source, source):
        return True
    return any(
        _is_variable(name, item, source)
        for name, value in options.items()
        for item in _as_list(value)
    )


def _is_variable(name: str, value: Any, source: str) -> bool:
    """Return whether a stored setting stands for data that the caller held in memory.

    A result records such data by the option's own name, as in `labels` or `labels[1]`.
    """
    source_is_table = not re.search(r"^input$|\.(np[yz]|zarr)\b", source)
    if name in ("ids", "text") and source_is_table:
        return False  # the table may well have a column that is called "ids" or "text"
    return re.fullmatch(rf"{name}(\[\d+\])?", str(value)) is not None


def _python_call(source: str, output: str, options: dict[str, Any]) -> str:
    arguments = [_python_value("input", source, source), repr(output)]
    for name, value in options.items():
        arguments.append(f"{name}={_python_value(name, value, source)}")
    return f"l1dist.label({', '.join(arguments)})"


def _python_value(name: str, value: Any, source: str) -> str:
    """Return a setting as Python code, in which data from memory is a bare name."""
    if isinstance(value, list):
        items = [_python_value(name, item, source) for item in value]
        return f"[{', '.join(items)}]"
    return value if _is_variable(name, value, source) else repr(value)


def _shell_command(source: str, output: str, options: dict[str, Any]) -> str:
    words = ["l1dist", "label", source, output]
    for name, value in options.items():
        for item in _as_list(value):
            words.append(flag(name))
            if isinstance(item, dict):
                words.append(",".join(f"{key}={share}" for key, share in item.items()))
            elif item is not True:
                words.append(str(item))
    return shlex.join(words)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]

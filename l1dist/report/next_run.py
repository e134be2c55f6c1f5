"""The commands that a report shows, written out from the result's own settings."""

import itertools
import re
import shlex
from dataclasses import dataclass
from typing import Any

from l1dist.runtime.run import key_of
from l1dist.settings import OPTIONS, Settings
from l1dist.store import files
from l1dist.store.results import Result
from l1dist.tables.catalogue import flag

# The page replaces this with the time of the last correction, and a hash of the form and the
# result. So a browser never renames a download that differs, and the job's OUTPUT is new.
STAMP = "00000000-000000-0000"
# What the commands of an earlier report added to the name of a result, and its suffix.
_ENDING = re.compile(r"(-\d{8}-\d{6}(-[0-9a-f]{4})?|-audited-[0-9a-f]{6})?(\.zarr)?$")


@dataclass(frozen=True)
class FormCommand:
    """The label job that takes the form. The page picks the one that its form needs."""

    loses_class: bool  # the form takes a class's last labels away
    may_miss_rows: bool  # the form has rows of an earlier night, which may have been deleted
    command: str


@dataclass(frozen=True)
class AuditSteps:
    """The commands that draw an audit, pass it to the job, and show the outcome."""

    form: str  # the name of the form's file
    export: str
    label: str
    report: str


@dataclass(frozen=True)
class NextRun:
    """What the page tells its reader to run."""

    form: str  # the name of the file that the page downloads
    commands: list[FormCommand]
    report: str  # the command that writes the next report
    python: bool  # whether the jobs are Python, because the result took its data from memory
    audit: AuditSteps | None  # None for clusters, and if no row is left to audit
    stamp: str = STAMP  # the text in the form's name and its commands that the page replaces


def next_run(result: Result) -> NextRun | None:
    """Return the commands, or None for a prediction, which takes no form."""
    if result.job == "predict":
        return None
    path = files.redact(result.path)
    source = result.settings["input"]
    options = _kept_options(result)
    if result.job == "cluster":
        form = f"names-{STAMP}.csv"
        options["from_clusters"] = path
        options["names"] = form
    else:
        form = f"corrections-{STAMP}.csv"
        options["labels"] = [*_as_list(options.get("labels", [])), form]
    output = _output_beside(path, STAMP)

    commands = []
    for loses_class, may_miss_rows in itertools.product((False, True), repeat=2):
        needed = dict(options)
        if loses_class:
            needed["allow"] = [*options.get("allow", []), "lost-class"]
        if may_miss_rows:
            needed["missing_labels"] = "warn"
        commands.append(FormCommand(loses_class, may_miss_rows, _label_job(source, output, needed)))
    return NextRun(
        form=form,
        commands=commands,
        report=_report_command(output),
        python=bool(_variables(source, options)),
        audit=_audit_steps(result),
    )


def _audit_steps(result: Result) -> AuditSteps | None:
    """Return the steps of a further audit. Each result has its own names for their files."""
    if result.job != "label":
        return None
    settled = result.stored_table("settled")
    if settled and len(settled["rows"]) == result.rows:
        return None
    path = files.redact(result.path)
    mark = key_of(result.key, result.finished)[:6]
    form = f"audit-{mark}.xlsx"
    output = _output_beside(path, f"audited-{mark}")
    options = _kept_options(result)
    options["audit"] = [*_as_list(options.get("audit", [])), form]
    return AuditSteps(
        form=form,
        export=shlex.join(["l1dist", "export", path, form, "--table", "audit", "--for-review"]),
        label=_label_job(result.settings["input"], output, options),
        report=_report_command(output),
    )


def _output_beside(path: str, mark: str) -> str:
    stem = _ENDING.sub("", path)
    return f"{stem}-{mark}.zarr"


def _report_command(output: str) -> str:
    name = output.rpartition("/")[2].removesuffix(".zarr")
    return shlex.join(["l1dist", "report", output, f"./{name}.html"])


def _kept_options(result: Result) -> dict[str, Any]:
    """Return the options of a label job that repeats the result's settings, and follows it.

    It reads an annotator's answers, but asks no more questions, since those cost money.
    """
    stored = result.settings
    left_out = {"input", "output", "overwrite", "previous", *result.unset_options}
    left_out |= {"annotator", "annotator_model", "budget"}
    if result.job == "cluster":
        left_out |= {"method", "max_iter", "tol", "max_changed", "scores"}
    kept = {}
    for name, option in OPTIONS.items():
        if "label" not in option.jobs or name not in stored or name in left_out:
            continue
        if name == "metric" or stored[name] != Settings.model_fields[name].default:
            kept[name] = stored[name]
    # That a class could be lost on one night does not let the next night lose another.
    allowed = [check for check in kept.pop("allow", []) if check != "lost-class"]
    if allowed:
        kept["allow"] = allowed
    if result.job == "label":
        kept["previous"] = files.redact(result.path)
    return kept


def _label_job(source: str, output: str, options: dict[str, Any]) -> str:
    """Return the job as a command, or as Python if some of its data is in memory."""
    variables = _variables(source, options)
    if not variables:
        return _shell_command(source, output, options)
    arguments = [_python_value("input", source, variables), repr(output)]
    for name, value in options.items():
        arguments.append(f"{name}={_python_value(name, value, variables)}")
    return f"l1dist.label({', '.join(arguments)})"


def _variables(source: str, options: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the options, each with its value, that stand for data which the caller held in memory.

    A result records such data by the option's own name, as in `labels` or `labels[1]`.
    """
    # A table may well have a column that is called "ids" or "text".
    columns = ("ids", "text") if _is_table(source, options) else ()
    found = []
    for name, value in {"input": source, **options}.items():
        if name in columns or not OPTIONS[name].path:
            continue
        for item in _as_list(value):
            if re.fullmatch(rf"{name}(\[\d+\])?", item):
                found.append((name, item))
    return found


def _is_table(source: str, options: dict[str, Any]) -> bool:
    """Return whether the input is a table. One in memory shows by options that name its columns."""
    if source != "input":
        return not re.search(r"\.(np[yz]|zarr)\b", source)
    if options.keys() & {"embed", "keep", "vector_column"}:
        return True
    values = {name: options.get(name, name) for name in ("ids", "text")}
    return any(value != name and "/" not in value for name, value in values.items())


def _python_value(name: str, value: Any, variables: list[tuple[str, str]]) -> str:
    """Return a setting as Python code, in which data from memory is a bare name."""
    if isinstance(value, list):
        items = [_python_value(name, item, variables) for item in value]
        return f"[{', '.join(items)}]"
    return value if (name, value) in variables else repr(value)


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

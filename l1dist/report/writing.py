"""Writing a result's report to a file, for the command and for Python."""

from pathlib import Path
from typing import Any

from l1dist.errors import InputError, SettingsError
from l1dist.report.content import gather
from l1dist.report.earlier_names import read_earlier_names
from l1dist.report.next_run import next_run
from l1dist.report.page import render
from l1dist.report.reader_work import reader_work
from l1dist.store import snapshots
from l1dist.store.results import Result
from l1dist.tables import export
from l1dist.tables.columns import LABELLING_JOBS


def check_page_name(target: str) -> None:
    """Raise a SettingsError unless `target` is the name of a web page."""
    if not target.lower().endswith((".html", ".htm")):
        raise SettingsError(f"{target} is not the name of a web page; end it with .html")


def write_report(
    result: Result, target: str, *, names: Any = None, overwrite: bool = False
) -> None:
    """Write the page about `result` to the file `target`.

    `names` has names that its clusters were given before, as a path or as data in memory.
    """
    check_page_name(target)
    if result.job not in LABELLING_JOBS:
        raise InputError(
            f"{result.path} was made by a {result.job} job, which has no report; give the result "
            f"of a {' or '.join(LABELLING_JOBS)} job"
        )
    with export.replacing(result, target, overwrite=overwrite) as new, snapshots.unchanged(result):
        earlier = None if names is None else read_earlier_names(result, names)
        data = gather(result)
        data["next"] = next_run(result)
        data["work"] = None if result.job == "predict" else reader_work(result, earlier)
        page = render(result, data)
        Path(new).write_bytes(page.encode(errors="replace"))

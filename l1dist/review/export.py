"""`export`: one table of a result, written where it can harm nothing."""

from l1dist.errors import InputError
from l1dist.review import tables
from l1dist.review.writing import write_table
from l1dist.store import files, reading
from l1dist.store.results import Result

_SOURCES = {"labels": "label table", "input": "input", "ids": "ids", "text": "text"}


def export(
    path: str, target: str, table: str, *, level: int | None = None, for_review: bool = False
) -> int:
    """Write one table of the result at `path`, and return its number of rows."""
    result = reading.open_result(files.absolute(path), tables.LABELLING_JOBS)
    target = files.absolute(target)
    check_target(result, target)
    return write_table(target, tables.batches(result, table, level=level, for_review=for_review))


def check_target(result: Result, target: str) -> None:
    """Refuse to write into the result, or over anything that it was made from."""
    if files.holds(result.path, target):
        raise InputError(f"{target} is inside {result.path}; choose another file")
    for name, role in _SOURCES.items():
        given = result.record["settings"].get(name) or []
        for source in [given] if isinstance(given, str) else given:
            if isinstance(source, str) and files.holds(source, target):
                relation = "is" if source == target else "is inside"
                raise InputError(
                    f"{target} {relation} the {role} of {result.path}; choose another file"
                )

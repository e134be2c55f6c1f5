"""`export`: one table of a result, written where it can harm nothing."""

import contextlib
from collections.abc import Iterator
from typing import Any

from l1dist.errors import InputError, SettingsError
from l1dist.io import seals
from l1dist.io.table_writer import table_format, write_table
from l1dist.store import files, snapshots
from l1dist.store.results import Result
from l1dist.tables import catalogue

# The settings that name a job's input files, and what a message calls each.
_SOURCES = {
    "labels": "label table",
    "audit": "audit",
    "classes": "class table",
    "names": "table of names",
    "input": "input",
    "embed": "file of vectors",
    "ids": "ids",
    "text": "text",
}


def export(path: str, target: str, table: str, *, overwrite: bool = False, **options: Any) -> int:
    """Write one table of the result at `path`, and return its number of rows."""
    result = snapshots.open_result(files.absolute(path))
    with replacing(result, target, overwrite=overwrite) as new:
        return write_table(
            new,
            catalogue.batches(result, table, **options),
            kind=table_format(target),
            form=bool(options.get("for_review")),
            classes=[name for name in result.classes or () if name not in result.former_classes],
        )


@contextlib.contextmanager
def replacing(result: Result, target: str, *, overwrite: bool = False) -> Iterator[str]:
    """Yield a local path at which to write a file about `result`, which then becomes `target`.

    Without `overwrite`, it replaces only what l1dist wrote and nobody has changed.
    """
    target = files.absolute(target)
    try:
        fs, inner = files.filesystem(target)
    except InputError as error:
        raise SettingsError(str(error)) from None

    def check_replaceable() -> None:
        if overwrite or not files.is_file(target) or not fs.size(inner):
            return
        if not seals.is_untouched(target):
            raise InputError(
                f"{target} exists, and l1dist did not write it as it is now: it may be a form "
                "that was filled in, or another file; choose another name, or add --overwrite"
            )

    _check_target(result, target)
    check_replaceable()
    with files.replacing(target, [result.path]) as new:
        yield new
        written = seals.digest(new)
        check_replaceable()  # somebody may have saved it meanwhile
    seals.seal(target, written)


def _check_target(result: Result, target: str) -> None:
    """Refuse to write into the result, or over anything that it was made from."""
    if files.holds(result.path, target):
        raise InputError(f"{target} is inside {result.path}; choose another file")
    for name, role in _SOURCES.items():
        setting = result.settings.get(name) or []
        sources = [setting] if isinstance(setting, str) else setting
        for source in sources:
            if isinstance(source, str) and files.holds(source, target):
                relation = "is" if source == target else "is inside"
                raise InputError(
                    f"{target} {relation} the {role} of {result.path}; choose another file"
                )

"""Patterns of label tables, such as `reviews/*.csv`: the files that they match, and miss."""

import glob
import posixpath
import re
from collections.abc import Collection, Sequence

from l1dist.errors import InputError
from l1dist.io.table_reader import SUFFIXES
from l1dist.labels.label_sources import Source
from l1dist.labels.label_tables import Reading, read_label_table
from l1dist.store import containers, files, results

# The formats in which spreadsheets save, and which are not read.
_UNREADABLE = (".numbers", ".fods", ".gnumeric")


def patterns(sources: Sequence[Source]) -> list[str]:
    """The sources that are patterns."""
    return [name for name, held in sources if _pattern(name, held)]


def matches(sources: Sequence[Source]) -> list[Source]:
    """The sources, with each pattern replaced by its matches."""
    found: list[Source] = []
    for name, held in sources:
        pattern = _pattern(name, held)
        if pattern is None:
            found.append((name, held))
        else:
            found += [(path, None) for path in _files(pattern)]
    return found


def folder_of(pattern: str) -> str:
    """The deepest folder of a pattern that has no wildcard."""
    folder = posixpath.dirname(pattern)
    while results.as_pattern(folder):
        folder = posixpath.dirname(folder)
    return folder


def unread_form(sources: Sequence[Source], forms: Collection[str]) -> str | None:
    """A message if a filled form was saved in another format than its source names.

    It is looked for beside each pattern, and beside each of the files `forms`.
    """
    read = {name for name, held in matches(sources) if held is None}
    for name, held in sources:
        stem, suffix = posixpath.splitext(name)
        if held is not None or containers.is_signed(name) or suffix.lower() not in SUFFIXES:
            continue
        # An object store may let a caller read a file, and not list its folder.
        if not (_pattern(name, held) or (name in forms and files.is_local(name))):
            continue
        wider = results.as_pattern(stem) or glob.escape(stem)
        for path in _files(f"{wider}.*"):
            if path not in read and _has_unread_answers(path, read):
                return (
                    f"{path} is a form that was filled in, but {name} does not match its format, "
                    f"so its labels would be lost; save it as {suffix}, name it, or move it away"
                )
    return None


def _pattern(name: str, held: object) -> str | None:
    if held is not None or containers.is_signed(name):
        return None
    return results.as_pattern(name)


def _files(pattern: str) -> list[str]:
    """The matches, with `night-9` before `night-10`. Hidden files and lock files are none."""

    def order(path: str) -> list[str | int]:
        return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", path))]

    paths = [p for p in files.glob(pattern) if not posixpath.basename(p).startswith(("~$", "."))]
    return [files.absolute(path) for path in sorted(paths, key=order)]


def _has_unread_answers(path: str, read: set[str]) -> bool:
    """Whether `path` answers a line that no file of its name among those `read` does."""
    stem, suffix = posixpath.splitext(path)
    twins = [name for name in read if posixpath.splitext(name)[0] == stem]
    if suffix.lower() in _UNREADABLE:
        return not any(_answered_ids(twin, forms_only=False) for twin in twins)
    if suffix.lower() not in SUFFIXES:
        return False
    unread = _answered_ids(path, forms_only=True)
    for twin in twins:
        if unread:
            unread -= _answered_ids(twin, forms_only=False)
    return bool(unread)


def _answered_ids(path: str, *, forms_only: bool) -> set[str]:
    """The ids that have a label in a file. It has none if it is no table of labels."""
    try:
        table = read_label_table(path, None, Reading(multi_label=True))
    except InputError:
        return set()
    if table.ids is None or (forms_only and not table.is_form):
        return set()
    return set(table.ids(table.filled))

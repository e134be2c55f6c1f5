"""Patterns of label tables, such as `reviews/*.csv`: the files that they match, and miss."""

import glob
import posixpath
import re
from collections.abc import Collection, Sequence

from l1dist.errors import InputError
from l1dist.io.table_reader import SUFFIXES
from l1dist.labels.label_columns import Reading
from l1dist.labels.label_sources import Source
from l1dist.labels.label_tables import read_label_table
from l1dist.store import containers, files, results

# The formats in which spreadsheets save, and which are not read.
_UNREADABLE = (".numbers", ".fods", ".gnumeric")


def is_pattern(name: str) -> bool:
    """Return whether a path has wildcards. The `?` of a presigned URL is none."""
    return _as_pattern(name) is not None


def files_of(name: str) -> list[str]:
    """Return the files that a pattern matches, or else the one path that `name` is."""
    pattern = _as_pattern(name)
    return [name] if pattern is None else _matching_files(pattern)


def matches(sources: Sequence[Source]) -> list[Source]:
    """Return the sources, with each pattern replaced by the files that it matches."""
    found = []
    for source in sources:
        if source.held is None:
            found += [Source(path) for path in files_of(source.name)]
        else:
            found.append(source)
    return found


def folder_of(pattern: str) -> str:
    """Return the deepest folder of a pattern that has no wildcard."""
    folder = posixpath.dirname(pattern)
    while results.as_pattern(folder):
        folder = posixpath.dirname(folder)
    return folder


def unread_form(sources: Sequence[Source], forms: Collection[str]) -> str | None:
    """Return a message if a filled form was saved in another format than its source names.

    It is looked for beside each pattern, and beside each of the files `forms`.
    """
    read = {name for name, held in matches(sources) if held is None}
    for name, held in sources:
        stem, suffix = posixpath.splitext(name)
        if held is not None or containers.is_signed(name) or suffix.lower() not in SUFFIXES:
            continue
        # An object store may let a caller read a file, and not list its folder.
        can_list = is_pattern(name) or (name in forms and files.is_local(name))
        if not can_list:
            continue
        stem_pattern = results.as_pattern(stem) or glob.escape(stem)
        for path in _matching_files(f"{stem_pattern}.*"):
            if path not in read and _has_unread_answers(path, read):
                return (
                    f"{path} is a form that was filled in, but {name} does not match its format, "
                    f"so its labels would be lost; save it as {suffix}, name it, or move it away"
                )
    return None


def _as_pattern(name: str) -> str | None:
    return None if containers.is_signed(name) else results.as_pattern(name)


def _matching_files(pattern: str) -> list[str]:
    """Return the matches in natural order, without hidden files and Excel's lock files."""
    paths = files.glob(pattern)
    visible = [path for path in paths if not posixpath.basename(path).startswith(("~$", "."))]
    return [files.absolute(path) for path in sorted(visible, key=_natural_order)]


def _natural_order(path: str) -> list[str | int]:
    """Return a sort key that puts `night-9` before `night-10`."""
    parts: list[str | int] = list(re.split("([0-9]+)", path))
    parts[1::2] = [int(digits) for digits in parts[1::2]]
    return parts


def _has_unread_answers(path: str, read: set[str]) -> bool:
    """Return whether `path` answers a line that no copy of it in another format does.

    Only the copies among the files that are `read` count.
    """
    stem, suffix = posixpath.splitext(path)
    copies = [name for name in read if posixpath.splitext(name)[0] == stem]
    if suffix.lower() in _UNREADABLE:
        return not any(_answered_ids(copy, forms_only=False) for copy in copies)
    if suffix.lower() not in SUFFIXES:
        return False
    unread = _answered_ids(path, forms_only=True)
    for copy in copies:
        if unread:
            unread -= _answered_ids(copy, forms_only=False)
    return bool(unread)


def _answered_ids(path: str, *, forms_only: bool) -> set[str]:
    """Return the ids that have a label in a file, or none if it is no table of labels."""
    try:
        table = read_label_table(path, None, Reading(multi_label=True))
    except InputError:
        return set()
    if table.ids is None or (forms_only and not table.is_form):
        return set()
    return set(table.ids(table.filled))

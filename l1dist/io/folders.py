"""Listing the files of a folder that holds one table, in the order in which they were written."""

import glob
import os
import re
from dataclasses import dataclass
from urllib.parse import unquote

from l1dist.errors import InputError, some
from l1dist.io import folder_faults
from l1dist.store import containers, files

# A number in a file's name is group 1. The other branches skip over UUIDs and hashes.
_NUMBER = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{16,}|(\d+)")
_HIDDEN = re.compile(r"^$|(^|/)[_.]|_\$folder\$$")
# At most this many other files are opened to see whether they have the format of the data.
_OTHERS_OPENED = 100


@dataclass(frozen=True)
class Listing:
    """The files of a folder that holds one table."""

    top: str
    names: tuple[str, ...]  # the data files, relative to `top` and in the order of their rows
    others: tuple[str, ...] = ()  # the visible files that are not read

    @property
    def paths(self) -> list[str]:
        """The full path of each data file."""
        return [files.join(self.top, name) for name in self.names]

    def warnings(self) -> list[str]:
        """Return a warning that names the other files, if there are any."""
        if not self.others:
            return []
        return [f"{self.top} also holds {some(self.others)}, which were not read"]

    def strangers(self) -> list[str]:
        """Return the other files, except those named after a data file, such as its copy."""
        stems = {_stem(name) for name in self.names}
        return [name for name in self.others if _stem(name) not in stems]

    def mixed_formats(self, names: list[str]) -> InputError:
        """Return the error for files that seem to hold more of the rows, in another format."""
        suffix = os.path.splitext(self.names[0])[1]
        return InputError(
            f"{self.top} also holds {some(names)}, which may be more of its rows in another "
            f"format; convert such files to that of {self.names[0]}, or leave them out by naming "
            f"the others, as in '{self.top}/{folder_faults.any_depth(self.names)}*{suffix}'"
        )

    def doubts(self) -> list[tuple[str, str]]:
        """Return the name and the message of a failed check, if numbered files are missing.

        Dask and users' loops number their files without gaps. Spark leaves out its empty ones,
        so its names are not judged.
        """
        numbers = set()
        for name in self.names:
            match = re.fullmatch(r"part\.(\d+)\.parquet|\D*(\d+)\.npy", name)
            if match is None:
                return []
            numbers.add(int(match[1] or match[2]))
        counts_the_files = min(numbers) <= 1 and max(numbers) < 2 * len(numbers)
        if not counts_the_files:
            return []
        gaps = some(sorted(set(range(min(numbers), max(numbers))) - numbers))
        message = f"the files numbered {gaps} are missing from {self.top}; write or copy it again"
        return [("missing-parts", message)] if gaps else []


def listing(path: str, suffixes: tuple[str, ...]) -> Listing | None:
    """Return the files with these `suffixes` in the folder `path`, or None if it has none.

    `path` may also be a pattern. If the files are not one whole table, this raises an InputError.
    """
    top = containers.outermost(path)
    is_pattern = top != path
    has_suffix = path.lower().endswith(suffixes)
    entries = files.names(top)
    # A folder of some other kind may be vast, so only a likely one is walked.
    if not (is_pattern or has_suffix or _may_hold_data(entries, suffixes)):
        return None

    everything = [name.rstrip("/") for name in files.walk(top)] if entries else []
    visible = _visible_files(everything)
    if is_pattern:
        visible = _matching(visible, top, path)
    data = _data_files(visible, top, suffixes)
    if data or has_suffix or any(map(folder_faults.STAGING.fullmatch, entries)):
        folder_faults.check_no_log(top, [*entries, *everything])
        folder_faults.check_finished(top, [*entries, *everything])
    if not data:
        if has_suffix and entries:
            raise InputError(f"{path} holds no {suffixes[0]} files; check that it was written")
        return None

    if not is_pattern:
        folder_faults.check_one_split(top, data, suffixes[0])
    folder_faults.check_shards(top, data)
    others = sorted(set(visible) - set(data))
    listed = Listing(top, tuple(sorted(data, key=_natural_order)), tuple(others))
    _check_no_data_among_others(listed, suffixes[0])
    if not is_pattern:
        _check_one_format(listed)
    return listed


def _may_hold_data(entries: list[str], suffixes: tuple[str, ...]) -> bool:
    """Return whether any entry is a data file, a partition, or a name without a suffix."""
    return any(
        name.lower().endswith(suffixes) or "=" in name or not os.path.splitext(name)[1]
        for name in entries
    )


def _visible_files(names: list[str]) -> list[str]:
    """Return the names without hidden files, and without an object store's keys for folders."""
    folders = {os.path.dirname(name) for name in names}
    return [name for name in names if name not in folders and not _HIDDEN.search(name)]


def _matching(names: list[str], top: str, pattern: str) -> list[str]:
    """Return the names that match `pattern`, or that lie in a folder that does."""
    matches = set(files.glob(glob.escape(top) + pattern.removeprefix(top)))
    return [
        name
        for name in names
        if any(files.holds(match, files.join(top, name)) for match in matches)
    ]


def _data_files(names: list[str], top: str, suffixes: tuple[str, ...]) -> list[str]:
    data = [name for name in names if name.lower().endswith(suffixes)]
    if data or ".parquet" not in suffixes:
        return data
    # Hive and Trino give their Parquet files no suffix.
    bare = [name for name in names if not os.path.splitext(name)[1]]
    return bare if bare and _first_bytes(top, bare[0]) == b"PAR1" else []


def _natural_order(name: str) -> tuple[str, str]:
    """Return a key that sorts `part-2` before `part-10`."""
    padded = _NUMBER.sub(lambda match: match[1].zfill(20) if match[1] else match[0], name)
    return padded, name


def _check_no_data_among_others(listed: Listing, suffix: str) -> None:
    """Refuse a file that starts as the data files do, but lacks their suffix."""
    if not listed.others:
        return
    top = listed.top
    magic = _first_bytes(top, listed.names[0])
    alike = [name for name in listed.others[:_OTHERS_OPENED] if _first_bytes(top, name) == magic]
    if alike:
        raise InputError(
            f"{top} also holds {some(alike)}, of the same format but not called {suffix}; "
            f"rename them if they are rows of it, or name the others, as in '{top}/*{suffix}'"
        )


def _stem(name: str) -> str:
    """Return `part.2` for `part.2.csv.gz`."""
    return re.sub(r"(\.[A-Za-z]\w*)+$", "", name)


def _check_one_format(listed: Listing) -> None:
    """Refuse a file that is numbered like the data files, but has another suffix."""
    series = {_NUMBER.sub("*", _stem(name)) for name in listed.names}
    parts = [name for name in listed.strangers() if _NUMBER.sub("*", _stem(name)) in series]
    if parts:
        raise listed.mixed_formats(parts)


def _first_bytes(top: str, name: str) -> bytes:
    fs, inner = files.filesystem(files.join(top, name))
    with fs.open(inner, "rb", block_size=1 << 10) as file:  # S3 refuses a range of an empty key
        return file.read(4)


def partition(name: str) -> dict[str, str | None]:
    """Return the value of each column that a file's folders give it, as `year=2026` does."""
    pairs = (step.partition("=") for step in name.split("/")[:-1] if "=" in step)
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, _, value in pairs
    }

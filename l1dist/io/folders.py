"""The files of a folder that holds one table: all of them, in the writer's order, or an error."""

import collections
import contextlib
import glob
import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from l1dist.errors import InputError, some
from l1dist.store import containers, files

# Their log says which files count. The others hold rows that were deleted or replaced.
_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
_ICEBERG = re.compile(r"(.*/)?metadata/(v\d+|\d+-[^/]*)(\.gz)?\.metadata\.json(\.gz)?")
_STAGING = re.compile(r"_temporary|__magic.*|\.(spark|hive)-staging.*")
_CUT_OFF = re.compile(
    r"(?i).*\.(parquet|parq|pq|npy)\b.*[._](te?mp|\w*part|partial|\w*download|incomplete|copying_)"
)
_SHARD = re.compile(r"(.*?)(\d+)[-_]of[-_](\d+)")
_SPLIT = re.compile(r"(?i)(?<![a-z])(train|test|val|dev|eval)(?:ing|id|idation)?(?![a-z])")
_NUMBER = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{16,}|(\d+)")  # not within a hash


@dataclass(frozen=True)
class Listing:
    """`names` are the data files below `top`, in order. `others` are the files beside them."""

    top: str
    names: tuple[str, ...]
    others: tuple[str, ...] = ()

    @property
    def paths(self) -> list[str]:
        return [files.join(self.top, name) for name in self.names]

    def warnings(self) -> list[str]:
        if not self.others:
            return []
        return [f"{self.top} also holds {some(self.others)}, which were not read"]

    def strangers(self) -> list[str]:
        """Return the other files, without those named for a data file, as its copy or notes are."""
        stems = {_stem(name) for name in self.names}
        return [name for name in self.others if _stem(name) not in stems]

    def mixed_formats(self, names: list[str]) -> InputError:
        """Return the error for files that seem to hold more of the rows, in another format."""
        suffix = os.path.splitext(self.names[0])[1]
        return InputError(
            f"{self.top} also holds {some(names)}, which may be more of its rows in another "
            f"format; convert such files to that of {self.names[0]}, or leave them out by naming "
            f"the others, as in '{self.top}/{_any_depth(self.names)}*{suffix}'"
        )

    def doubts(self) -> list[tuple[str, str]]:
        """Dask and loops number their files without gaps. Spark leaves out its empty ones."""
        found = [re.fullmatch(r"part\.(\d+)\.parquet|\D*(\d+)\.npy", name) for name in self.names]
        numbers = {int(match[1] or match[2]) for match in found if match}
        if not (all(found) and min(numbers) <= 1 and max(numbers) < 2 * len(numbers)):
            return []
        gaps = some(sorted(set(range(min(numbers), max(numbers))) - numbers))
        message = f"the files numbered {gaps} are missing from {self.top}; write or copy it again"
        return [("missing-parts", message)] if gaps else []


def listing(path: str, suffixes: tuple[str, ...]) -> Listing | None:
    """The files with such `suffixes` in the folder `path`, or that match it, if there are any."""
    top = containers.outermost(path)
    named = path.lower().endswith(suffixes)
    entries = files.names(top)
    if top == path and not named:
        # A folder of some other kind may be vast, so only a likely one is walked.
        likely = (n.lower().endswith(suffixes) or not os.path.splitext(n)[1] for n in entries)
        if not any("=" in name for name in entries) and not any(likely):
            return None
    found = [name.rstrip("/") for name in files.walk(top)] if entries else []
    folders = {os.path.dirname(name) for name in found}
    shown = [  # an object store may hold an empty key for each folder
        name
        for name in found
        if name not in folders and not re.search(r"^$|(^|/)[_.]|_\$folder\$$", name)
    ]
    if top != path:
        matches = set(files.glob(glob.escape(top) + path[len(top) :]))
        shown = [n for n in shown if any(files.holds(m, files.join(top, n)) for m in matches)]
    data = [name for name in shown if name.lower().endswith(suffixes)]
    if not data and ".parquet" in suffixes:  # Hive and Trino give their files no suffix
        bare = [name for name in shown if not os.path.splitext(name)[1]]
        data = bare if bare and _start(top, bare[0]) == b"PAR1" else []
    if data or named or any(map(_STAGING.fullmatch, entries)):
        _check_plain(top, [*entries, *found])
    if not data:
        if named and entries:
            raise InputError(f"{path} holds no {suffixes[0]} files; check that it was written")
        return None
    if top == path:
        _check_one_split(top, data, suffixes[0])
    _check_shards(top, data)
    data.sort(
        key=lambda name: (_NUMBER.sub(lambda m: m[1].zfill(20) if m[1] else m[0], name), name)
    )
    others = sorted(set(shown) - set(data))
    if alike := [n for n in others[:100] if _start(top, n) == _start(top, data[0])]:
        raise InputError(
            f"{top} also holds {some(alike)}, of the same format but not called {suffixes[0]}; "
            f"rename them if they are rows of it, or name the others, as in '{top}/*{suffixes[0]}'"
        )
    listed = Listing(top, tuple(data), tuple(others))
    if top == path:
        _check_one_format(listed)
    return listed


def _stem(name: str) -> str:
    """Return `part.2` for `part.2.csv.gz`."""
    return re.sub(r"(\.[A-Za-z]\w*)+$", "", name)


def _any_depth(names: Sequence[str]) -> str:
    """Return what a pattern needs in order to reach these files in their subfolders."""
    return "**/" if any("/" in name for name in names) else ""


def _check_one_format(listed: Listing) -> None:
    """Refuse a file that is numbered like the data files, but has another suffix."""
    series = {_NUMBER.sub("*", _stem(name)) for name in listed.names}
    parts = [name for name in listed.strangers() if _NUMBER.sub("*", _stem(name)) in series]
    if parts:
        raise listed.mixed_formats(parts)


def _start(top: str, name: str) -> bytes:
    fs, inner = files.filesystem(files.join(top, name))
    with fs.open(inner, "rb", block_size=1 << 10) as file:  # S3 refuses a range of an empty key
        return file.read(4)


def _check_plain(top: str, names: list[str]) -> None:
    """Refuse a folder that is unfinished, or whose files are not the rows of its table."""
    steps = {step for name in names for step in name.split("/")}
    kinds = [kind for log, kind in _LOGS.items() if log in steps]
    if any(map(_ICEBERG.fullmatch, names)):
        kinds.append("an Iceberg")
    above = top
    while (parent := above.rpartition("/")[0]) and not parent.endswith("/"):
        with contextlib.suppress(PermissionError):
            kinds += [kind for log, kind in _LOGS.items() if files.exists(files.join(parent, log))]
            if above.endswith("/data"):
                beside = (f"metadata/{name}" for name in files.names(f"{parent}/metadata"))
                if any(map(_ICEBERG.fullmatch, beside)):
                    kinds.append("an Iceberg")
            if "=" in above.rpartition("/")[2] and files.exists(f"{parent}/_temporary"):
                steps.add("_temporary")
        above = parent
    if kinds:
        raise InputError(
            f"{top} belongs to {kinds[0]} table, whose folders also keep deleted rows; write its "
            "current rows to plain Parquet"
        )
    unfinished = [step for step in steps if _STAGING.fullmatch(step) or _CUT_OFF.fullmatch(step)]
    started = (step for step in steps if step.startswith("_started_"))  # as Databricks marks them
    unfinished += [s for s in started if s.replace("started", "committed") not in steps]
    if unfinished:
        raise InputError(
            f"{top} has {some(sorted(unfinished))}, so it is still being written, or its writer "
            "failed; wait for that to end, or write it again"
        )


def _check_one_split(top: str, data: list[str], suffix: str) -> None:
    # A folder such as split=train is a column of one table.
    splits = {m[1].lower(): n for n in data if (m := _SPLIT.search(re.sub(r"[^/]*=[^/]*/", "", n)))}
    if len(splits) > 1:
        one = re.sub(r"\d.*", "*", splits.get("train") or min(splits.values()))
        every = f"{_any_depth(data)}*{suffix}"
        raise InputError(
            f"{top} holds several splits ({some(sorted(splits.values()))}); name one, as in "
            f"'{top}/{one}', or all of them, as in '{top}/{every}'"
        )


def _check_shards(top: str, data: list[str]) -> None:
    sets: dict[tuple[str, int], set[int]] = collections.defaultdict(set)
    for match in filter(None, map(_SHARD.match, data)):
        sets[match[1], int(match[3])].add(int(match[2]))
    for (prefix, count), numbers in sets.items():
        if others := [other for start, other in sets if start == prefix and other != count]:
            raise InputError(
                f"{top} holds two versions of {prefix}*, in {count} files and in {others[0]}; "
                "remove the older one"
            )
        if len(numbers) < count:
            lacking = (n for n in itertools.count(int(count in numbers)) if n not in numbers)
            raise InputError(
                f"{top} has only {len(numbers):,} of {count:,} files called {prefix}*-of-*: number "
                f"{next(lacking)} is missing; write or copy it again"
            )


def partition(name: str) -> dict[str, str | None]:
    """The values that the folders `key=value` give to the rows of a file in them."""
    pairs = (step.partition("=") for step in name.split("/")[:-1] if "=" in step)
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, _, value in pairs
    }

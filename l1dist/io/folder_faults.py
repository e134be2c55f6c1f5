"""Refusing a folder whose data files are not exactly the rows of one finished table.

Each function takes the folder as `top`, and the names of files relative to it.
"""

import collections
import contextlib
import itertools
import re
from collections.abc import Sequence

from l1dist.errors import InputError, some
from l1dist.store import files

# In these kinds of table, a log says which files count. The others hold deleted or replaced rows.
_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
_ICEBERG_LOG = re.compile(r"(.*/)?metadata/(v\d+|\d+-[^/]*)(\.gz)?\.metadata\.json(\.gz)?")
# The folders of a writer that has not finished, and the files of a copy that has not.
STAGING = re.compile(r"_temporary|__magic.*|\.(spark|hive)-staging.*")
_CUT_OFF = re.compile(
    r"(?i).*\.(parquet|parq|pq|npy)\b.*[._](te?mp|\w*part|partial|\w*download|incomplete|copying_)"
)
_SHARD = re.compile(r"(?P<prefix>.*?)(?P<number>\d+)[-_]of[-_](?P<count>\d+)")
_SPLIT = re.compile(r"(?i)(?<![a-z])(train|test|val|dev|eval)(?:ing|id|idation)?(?![a-z])")


def check_no_log(top: str, names: list[str]) -> None:
    """Refuse a folder that is, or lies within, a table of Delta, Hudi or Iceberg."""
    kind = _log_inside(names) or _log_above(top)
    if kind is not None:
        raise InputError(
            f"{top} belongs to {kind} table, whose folders also keep deleted rows; write its "
            "current rows to plain Parquet"
        )


def _log_inside(names: list[str]) -> str | None:
    components = _components(names)
    for log, kind in _LOGS.items():
        if log in components:
            return kind
    return "an Iceberg" if any(map(_ICEBERG_LOG.fullmatch, names)) else None


def _log_above(top: str) -> str | None:
    for parent, child in _ancestors(top):
        with contextlib.suppress(PermissionError):
            for log, kind in _LOGS.items():
                if files.exists(files.join(parent, log)):
                    return kind
            if child == "data":
                metadata = [f"metadata/{name}" for name in files.names(f"{parent}/metadata")]
                if any(map(_ICEBERG_LOG.fullmatch, metadata)):
                    return "an Iceberg"
    return None


def check_finished(top: str, names: list[str]) -> None:
    """Refuse a folder that is still being written, or whose writer failed."""
    components = _components(names)
    # One partition, such as year=2026, is unfinished while its whole table is.
    for parent, child in _ancestors(top):
        with contextlib.suppress(PermissionError):
            if "=" in child and files.exists(f"{parent}/_temporary"):
                components.add("_temporary")
    unfinished = []
    for name in sorted(components):
        # Databricks writes _started_N, and later _committed_N.
        is_open = (
            name.startswith("_started_") and name.replace("started", "committed") not in components
        )
        if is_open or STAGING.fullmatch(name) or _CUT_OFF.fullmatch(name):
            unfinished.append(name)
    if unfinished:
        raise InputError(
            f"{top} has {some(unfinished)}, so it is still being written, or its writer "
            "failed; wait for that to end, or write it again"
        )


def _components(names: list[str]) -> set[str]:
    """Return the name of every folder and file in these paths."""
    return {component for name in names for component in name.split("/")}


def _ancestors(path: str) -> list[tuple[str, str]]:
    """Return each folder above `path`, with the name of its entry that leads to `path`."""
    ancestors = []
    parent, _, child = path.rpartition("/")
    while parent and not parent.endswith("/"):
        ancestors.append((parent, child))
        parent, _, child = parent.rpartition("/")
    return ancestors


def check_one_split(top: str, data: list[str], suffix: str) -> None:
    """Refuse a folder that mixes the splits of a data set, such as train and test."""
    example_of_split = {}
    for name in data:
        # A folder such as split=train is only a column of one table.
        match = _SPLIT.search(re.sub(r"[^/]*=[^/]*/", "", name))
        if match:
            example_of_split[match[1].lower()] = name
    if len(example_of_split) < 2:
        return
    examples = sorted(example_of_split.values())
    one_split = re.sub(r"\d.*", "*", example_of_split.get("train", examples[0]))
    raise InputError(
        f"{top} holds several splits ({some(examples)}); name one, as in "
        f"'{top}/{one_split}', or all of them, as in '{top}/{any_depth(data)}*{suffix}'"
    )


def check_shards(top: str, data: list[str]) -> None:
    """Refuse files named like `a-2-of-5` if one is missing, or if their counts differ."""
    series: dict[tuple[str, int], set[int]] = collections.defaultdict(set)
    for name in data:
        match = _SHARD.match(name)
        if match:
            series[match["prefix"], int(match["count"])].add(int(match["number"]))
    for (prefix, count), numbers in series.items():
        other_counts = [other for start, other in series if start == prefix and other != count]
        if other_counts:
            raise InputError(
                f"{top} holds two versions of {prefix}*, in {count} files and in "
                f"{other_counts[0]}; remove the older one"
            )
        if len(numbers) < count:
            first = 1 if count in numbers else 0
            missing = next(number for number in itertools.count(first) if number not in numbers)
            raise InputError(
                f"{top} has only {len(numbers):,} of {count:,} files called {prefix}*-of-*: number "
                f"{missing} is missing; write or copy it again"
            )


def any_depth(names: Sequence[str]) -> str:
    """Return what a pattern needs in order to reach these files in their subfolders."""
    return "**/" if any("/" in name for name in names) else ""

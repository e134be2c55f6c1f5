"""Everything that is needed only to read results of earlier formats.

Formats 1 to 3 have no word coordinates.

Formats 1 and 2 have a shorter record than format 3, and store no names of rows or features.

Format 1 also keeps `model/` in pack files instead of Zarr groups, and has no index and no fitted
model. Such a file is "L1DPACK1", a u64 count, count + 1 u64 offsets, and then its sections. They
are encoded as in `packs`, but are numbered instead of named.
"""

import posixpath
import struct
from typing import Any

from l1dist.store import files, packs
from l1dist.store.packs import Section
from l1dist.store.records import ResultRecord

# The sections of each kind of pack file, in their stored order.
_GRAPH_SECTIONS = ("meta", "components", "space")
_CELL_SECTIONS = ("edges", "members")
PACKED_TABLES = ("suspects", "next")

_MAGIC = b"L1DPACK1"
_LARGEST_SECTION = 2**34

# What formats 1 and 2 stored when a job did not set these options, by its job or its method.
_DEFAULT_STOPPING: dict[str, dict[str, float]] = {
    "cluster": {"max_iter": 8, "tol": 0.002},
    "label": {"max_iter": 12, "tol": 0.002},
    "paper": {"max_iter": 200, "tol": 1e-5},
}


def upgraded_record(record: dict[str, Any]) -> dict[str, Any]:
    """Return a result's record as this release would have written it. The store is not changed."""
    if record["format"] >= 4:
        return record
    record = record | {"summary": record["summary"] | {"words": 0.0}}
    if record["format"] == 3:
        return record
    # The stored thresholds took any labels for a random sample, and so could promise too much.
    thresholds = None
    if record["settings"]["job"] == "label":
        thresholds = dict.fromkeys(("0.9", "0.95", "0.99"))
    added = {"representative": None, "audit": None, "overridden": 0, "thresholds": thresholds}
    return record | {"defaults": _options_left_unset(record), "summary": record["summary"] | added}


def _options_left_unset(record: dict[str, Any]) -> list[str]:
    """Return the options that the job seems not to have set, since they have their old defaults."""
    settings = record["settings"]
    method = settings["method"]
    stopping = _DEFAULT_STOPPING.get("paper" if method == "paper" else settings["job"], {})
    unset = [name for name, default in stopping.items() if settings[name] == default]
    method_was_inherited = record.get("keeps_method", record["format"] < 2)
    if method == "auto" or (method != "paper" and method_was_inherited):
        unset.append("method")
    return unset


def stores_names(result: ResultRecord) -> bool:
    """Return whether the result's format stores the names of its rows and features."""
    return result.format >= 3


def may_have_lost_feature_names(result: ResultRecord) -> bool:
    """Return whether the result's record fails to say if it ever had names of features.

    That is so for the first results of format 3. Lost names then look like no names.
    """
    return "has_feature_names" not in result.record


def seems_predicted_from(prediction: ResultRecord, model: ResultRecord) -> bool:
    """Return whether a prediction that has no `predicted_from` was made from `model`.

    Formats 1 and 2 record only where the model stood. It must stand there still, or have moved
    together with the prediction, and it must be the older of the two.
    """
    settings = prediction.settings
    stayed = files.same(settings["result"], model.path)
    path_then = posixpath.relpath(settings["result"], settings["output"])
    path_now = posixpath.relpath(model.path, prediction.path)
    return (stayed or path_then == path_now) and model.finished < prediction.finished


def uses_packs(format: int) -> bool:
    """Return whether this format keeps `model/` in pack files, with no index or fitted model."""
    return format == 1


def read_packed_graph(folder: str, name: str) -> Section:
    """Return a section that describes a whole graph of format 1."""
    return _read_section(files.join(folder, "graph.pack"), _GRAPH_SECTIONS.index(name))


def read_packed_cell(folder: str, kind: str, cell: int) -> Section:
    """Return the edges or the members of one cell of a graph of format 1."""
    path = files.join(folder, f"cell-{cell:05d}.pack")
    return _read_section(path, _CELL_SECTIONS.index(kind))


def read_packed_table(model_folder: str, name: str) -> Section | None:
    """Return a table of a label result of format 1, or None if that format had no such table."""
    if name not in PACKED_TABLES:
        return None
    return _read_section(files.join(model_folder, "review.pack"), PACKED_TABLES.index(name))


def _read_section(path: str, number: int) -> Section:
    offset_position = 16 + 8 * number  # after the magic, the count and the earlier offsets
    with packs.reading(path):
        head = files.read(path, 0, offset_position + 16)
        start, stop = struct.unpack_from("<QQ", head, offset_position)
    if not head.startswith(_MAGIC) or not start < stop < start + _LARGEST_SECTION:
        raise packs.damaged(path)
    return packs.read_at(path, number, start, stop)

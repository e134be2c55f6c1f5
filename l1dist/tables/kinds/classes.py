"""Each class's or cluster's figures, keywords and examples."""

from collections.abc import Iterable
from typing import Annotated

import numpy as np
from pydantic import Field

from l1dist.errors import SettingsError
from l1dist.store.results import Result
from l1dist.tables.columns import Array, Columns, Level, ids_of, named
from l1dist.tables.profiles import profiles

# Between the examples of a class, in one cell.
SEPARATOR = " | "
# A form is for reading at a glance, so it cuts an example to this many characters.
EXAMPLE_LENGTH = 200

ForNames = Annotated[bool, Field(description="Clusters as a form to name and pass to --names.")]


def table(result: Result, *, level: Level = None, for_review: ForNames = False) -> Columns:
    if for_review and result.job != "cluster":
        raise SettingsError(
            f"--for-review names the clusters of a cluster job, and {result.path} was made by a "
            f"{result.job} job; use a table of rows, such as suspects, next or novel"
        )
    found, classes = profiles(result, level), result.classes
    typical, count = found["typical"], len(found["code"])
    rows, ends = typical[typical >= 0], np.cumsum((typical >= 0).sum(axis=1))

    def by_class(values: Array) -> list[list]:
        return [part.tolist() for part in np.split(values, ends)[:-1]]

    ids = by_class(ids_of(result, rows))
    texts = by_class(result.pick("text", rows)) if result.has("text") else None
    keywords = _cells(found.get("keywords", [[]] * count), ", ")
    if for_review:
        return {
            "cluster": found["code"],
            "name": np.full(count, None),
            "size": found["size"],
            "keywords": keywords,
            "examples": _cells(ids if texts is None else [map(_cut, part) for part in texts]),
        } | ({} if level is None else {"level": np.full(count, level)})
    return {
        "label": named(found["code"], classes),
        "size": found["size"],
        "confidence": found["confidence"].astype(np.float32),
        "agreement": found["agreement"].astype(np.float32),
        "confused_with": named(found["confused"], classes),
        "typical_ids": _cells(ids),
    } | ({} if texts is None else {"text": _cells(texts), "keywords": keywords})


def _cells(lists: Iterable[Iterable], separator: str = SEPARATOR) -> Array:
    return np.array([separator.join(map(str, part)) or None for part in lists], object)


def _cut(text: str) -> str:
    return text if len(text) <= EXAMPLE_LENGTH else f"{text[:EXAMPLE_LENGTH]}…"

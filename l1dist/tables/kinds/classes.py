"""Each class's or cluster's figures, keywords and examples."""

from collections.abc import Iterable
from typing import Annotated

import numpy as np
from pydantic import Field

from l1dist.errors import SettingsError
from l1dist.store.results import Result
from l1dist.tables.columns import Array, Columns, Level, ids_of, named
from l1dist.tables.profiles import Profiles, profiles

# This stands between the examples of a class, which share one cell.
SEPARATOR = " | "
# A form is for reading at a glance, so it cuts an example to this many characters.
EXAMPLE_LENGTH = 200

ForNames = Annotated[bool, Field(description="Clusters as a form to name and pass to --names.")]


def table(result: Result, *, level: Level = None, for_review: ForNames = False) -> Columns:
    """Return a line for each class or cluster, or with `for_review` a form for naming clusters."""
    if for_review and result.job != "cluster":
        raise SettingsError(
            f"--for-review names the clusters of a cluster job, and {result.path} was made by a "
            f"{result.job} job; use a table of rows, such as suspects, next or novel"
        )
    found = profiles(result, level)
    if for_review:
        return _naming_form(result, found, level)
    classes = result.classes
    columns = {"label": named(found.code, classes), "size": found.size}
    if found.labels is not None:
        columns["labels"] = found.labels
    columns |= found.quality
    columns |= {
        "confidence": found.confidence.astype(np.float32),
        "agreement": found.agreement.astype(np.float32),
        "confused_with": named(found.confused, classes),
        "typical_ids": _cells(_example_ids(result, found)),
    }
    if found.keywords is not None:
        columns["text"] = _cells(_example_texts(result, found))
        columns["keywords"] = _cells(found.keywords, ", ")
    return columns


def _naming_form(result: Result, found: Profiles, level: int | None) -> Columns:
    """Return the form in which a person gives each cluster a `name`."""
    count = len(found.code)
    if found.keywords is None:
        keywords = np.full(count, None)
        examples = _example_ids(result, found)
    else:
        keywords = _cells(found.keywords, ", ")
        examples = [[_cut(text) for text in texts] for texts in _example_texts(result, found)]
    form = {
        "cluster": found.code,
        "name": np.full(count, None),
        "size": found.size,
        "keywords": keywords,
        "examples": _cells(examples),
    }
    if level is not None:
        form["level"] = np.full(count, level)
    return form


def _example_ids(result: Result, found: Profiles) -> list[list]:
    rows = found.typical[found.typical >= 0]
    return _by_class(found, ids_of(result, rows))


def _example_texts(result: Result, found: Profiles) -> list[list]:
    rows = found.typical[found.typical >= 0]
    return _by_class(found, result.pick("text", rows))


def _by_class(found: Profiles, values: Array) -> list[list]:
    """Return the values of all the examples as one list for each class."""
    ends = np.cumsum((found.typical >= 0).sum(axis=1))
    return [part.tolist() for part in np.split(values, ends)[:-1]]


def _cells(lists: Iterable[Iterable], separator: str = SEPARATOR) -> Array:
    """Return each list joined into one text, or None for an empty one."""
    return np.array([separator.join(map(str, part)) or None for part in lists], object)


def _cut(text: str) -> str:
    return text if len(text) <= EXAMPLE_LENGTH else f"{text[:EXAMPLE_LENGTH]}…"

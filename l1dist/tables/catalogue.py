"""The registry of a result's tables, for `export`, the report and `l1dist.load`."""

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import ConfigDict, Field, ValidationError, create_model
from pydantic.fields import FieldInfo

from l1dist.errors import InputError, SettingsError
from l1dist.io.table_writer import as_arrow, as_pandas
from l1dist.store import files, snapshots
from l1dist.store.results import Result
from l1dist.tables import kept, kinds
from l1dist.tables.acceptance import Acceptance
from l1dist.tables.columns import LABELLING_JOBS, Columns

if TYPE_CHECKING:
    import pandas as pd

ForReview = Annotated[bool, Field(description="As a form to fill in and pass back.")]
Precision = Annotated[
    float | None,
    Field(gt=0, lt=1, description="Add `accepted`: the rows that are right at least this often."),
]
# The keyword, type and default of the options that every table of rows takes.
_ROW_OPTIONS: list[tuple[str, Any, Any]] = [
    ("for_review", ForReview, False),
    ("precision", Precision, None),
]


@dataclass(frozen=True)
class TableKind:
    """What a module of `kinds/` declares."""

    help: str
    make: Callable[..., Columns | Iterator[Columns]]  # the module's function `table`
    jobs: tuple[str, ...]  # the jobs whose results have the table
    of_rows: bool  # whether each line is a row, with an id, a label and a confidence
    options: dict[str, FieldInfo]  # by keyword

    @classmethod
    def of(cls, module: ModuleType) -> "TableKind":
        of_rows = getattr(module, "OF_ROWS", False)
        field = FieldInfo.from_annotated_attribute
        _, *keywords = inspect.signature(module.table, eval_str=True).parameters.values()
        options = {word.name: field(word.annotation, word.default) for word in keywords}
        if of_rows:
            for name, annotation, default in _ROW_OPTIONS:
                options[name] = field(annotation, default)
        return cls(
            help=str(module.__doc__).splitlines()[0],
            make=module.table,
            jobs=getattr(module, "JOBS", LABELLING_JOBS),
            of_rows=of_rows,
            options=options,
        )


@functools.cache
def tables() -> dict[str, TableKind]:
    """Return every table by its name."""
    found = {}
    for entry in pkgutil.iter_modules(kinds.__path__):
        module = importlib.import_module(f"{kinds.__name__}.{entry.name}")
        found[entry.name] = TableKind.of(module)
    return found


def frame(result: Result, name: str = "labels", /, **options: Any) -> "pd.DataFrame":
    """Return a whole table as a DataFrame."""
    with files.explained():
        return as_frame(batches(result, name, **options))


def as_frame(parts: Iterable[Columns]) -> "pd.DataFrame":
    """Return batches of columns as one DataFrame, in which several labels are a Python list."""
    import pyarrow as pa

    return as_pandas(pa.concat_tables(list(as_arrow(parts))))


def batches(result: Result, name: str, /, **options: Any) -> Iterator[Columns]:
    """Yield a table in at least one batch. Raises an error if the result is replaced meanwhile."""
    if name not in tables():
        raise SettingsError(f"there is no table {name!r}; the tables are {', '.join(tables())}")
    kind = tables()[name]
    options = validated(name, options)
    if result.job not in kind.jobs:
        others = [other for other, found in tables().items() if result.job in found.jobs]
        raise InputError(
            f"{result.path} was made by a {result.job} job, and only a {' or '.join(kind.jobs)} "
            f"job has the table {name}; its own tables are {', '.join(others)}"
        )
    for_review = False
    precision = None
    if kind.of_rows:
        for_review = options.pop("for_review", False)
        precision = options.pop("precision", None)
    with snapshots.unchanged(result):
        acceptance = None if precision is None else Acceptance.of(result, precision)
        made = kind.make(result, **options)
        parts = [made] if isinstance(made, dict) else made
        for columns in parts:
            if acceptance is not None:
                columns["accepted"] = acceptance.marks(columns)
            shown = _form(columns) if for_review else columns
            yield kept.moved_last(result, shown) if kind.of_rows else shown


def flag(option: str) -> str:
    """Return a keyword as the command line spells it."""
    return f"--{option.replace('_', '-')}"


def validated(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Return the given options, checked and converted. None and False count as not given."""
    known = tables()[name].options
    given = {
        key: value for key, value in options.items() if value is not None and value is not False
    }
    for key in given.keys() - known.keys():
        takers = [other for other, table in tables().items() if key in table.options]
        remedy = f"use --table {' or '.join(takers)}" if takers else "remove it"
        raise SettingsError(f"{flag(key)} does not apply to the table {name}; {remedy}")
    fields: dict[str, Any] = {key: (field.annotation, field) for key, field in known.items()}
    try:
        model = create_model(name, __config__=ConfigDict(allow_inf_nan=False), **fields)
        return model(**given).model_dump(exclude_unset=True)
    except ValidationError as error:
        first = error.errors()[0]
        wording = first["msg"].replace("Input should", "it should")
        option = flag(str(first["loc"][0]))
        raise SettingsError(f"{option} {first['input']}: {wording}") from None


def _form(columns: Columns) -> Columns:
    """Return a table of rows as a form, with an empty `label` for a person to fill in.

    When the form is passed back as labels, only the rows that were filled in count.
    """
    count = len(columns["id"])
    form = {"id": columns["id"], "label": np.full(count, None), "suggested": columns["label"]}
    form |= {name: columns[name] for name in ("given", "text") if name in columns}
    form |= {name: values for name, values in columns.items() if name not in form}
    form["verified"] = np.ones(count, bool)
    return form

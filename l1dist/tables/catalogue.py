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
from l1dist.io.table_writer import as_arrow
from l1dist.store import files, snapshots
from l1dist.store.results import Result
from l1dist.tables import kinds
from l1dist.tables.acceptance import Acceptance
from l1dist.tables.columns import LABELLING_JOBS, Columns

if TYPE_CHECKING:
    import pandas as pd

ForReview = Annotated[bool, Field(description="As a form to fill in and pass back.")]
Precision = Annotated[
    float | None,
    Field(gt=0, lt=1, description="Add `accepted`: the rows that are right at least this often."),
]


@dataclass(frozen=True)
class Table:
    help: str
    make: Callable[..., Columns | Iterator[Columns]]
    jobs: tuple[str, ...]
    of_rows: bool
    options: dict[str, FieldInfo]

    @classmethod
    def of(cls, module: ModuleType) -> "Table":
        of_rows = getattr(module, "OF_ROWS", False)
        _, *keywords = inspect.signature(module.table, eval_str=True).parameters.values()
        declared = [(word.name, word.annotation, word.default) for word in keywords]
        declared += [("for_review", ForReview, False), ("precision", Precision, None)] * of_rows
        options = {name: FieldInfo.from_annotated_attribute(*rest) for name, *rest in declared}
        jobs = getattr(module, "JOBS", LABELLING_JOBS)
        return cls(str(module.__doc__).partition("\n")[0], module.table, jobs, of_rows, options)


@functools.cache
def tables() -> dict[str, Table]:
    names = [found.name for found in pkgutil.iter_modules(kinds.__path__)]
    return {name: Table.of(importlib.import_module(f"{kinds.__name__}.{name}")) for name in names}


def frame(result: Result, name: str = "labels", /, **options: Any) -> "pd.DataFrame":
    """A whole table."""
    with files.explained():
        return as_frame(batches(result, name, **options))


def as_frame(parts: Iterable[Columns]) -> "pd.DataFrame":
    import pyarrow as pa

    whole = pa.concat_tables(list(as_arrow(parts)))
    lists = [field.name for field in whole.schema if pa.types.is_list(field.type)]
    return whole.to_pandas().assign(**{column: whole[column].to_pylist() for column in lists})


def batches(result: Result, name: str, /, **options: Any) -> Iterator[Columns]:
    """A table in at least one batch. It ends in an error if the result was replaced meanwhile."""
    if name not in tables():
        raise SettingsError(f"there is no table {name!r}; the tables are {', '.join(tables())}")
    table, options = tables()[name], validated(name, options)
    if result.job not in table.jobs:
        others = [other for other, found in tables().items() if result.job in found.jobs]
        raise InputError(
            f"{result.path} was made by a {result.job} job, and only a {' or '.join(table.jobs)} "
            f"job has the table {name}; its own tables are {', '.join(others)}"
        )
    for_review = table.of_rows and options.pop("for_review", False)
    precision = options.pop("precision", None) if table.of_rows else None
    with snapshots.unchanged(result):
        acceptance = None if precision is None else Acceptance.of(result, precision)
        made = table.make(result, **options)
        for columns in [made] if isinstance(made, dict) else made:
            if acceptance is not None:
                columns["accepted"] = acceptance.marks(columns)
            yield _form(columns) if for_review else columns


def flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def validated(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, in their types. None and False count as not given."""
    known = tables()[name].options
    given = {key: v for key, v in options.items() if v is not None and v is not False}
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
        raise SettingsError(f"{flag(str(first['loc'][0]))} {first['input']}: {wording}") from None


def _form(columns: Columns) -> Columns:
    """For a person to fill in: passed back as labels, a row counts only if it was given one."""
    count = len(columns["id"])
    form = {"id": columns["id"], "label": np.full(count, None), "suggested": columns["label"]}
    form |= {name: columns[name] for name in ("given", "text") if name in columns}
    form |= {name: values for name, values in columns.items() if name not in form}
    return form | {"verified": np.ones(count, bool)}

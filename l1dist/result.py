"""A finished result in Python: its summary, its tables, and answers about rows."""

import copy
import os
import uuid
import weakref
from functools import cached_property
from typing import TYPE_CHECKING, Any

from l1dist.io.held_anndata import is_anndata
from l1dist.jobs import new_texts, prediction, reference_data
from l1dist.jobs.prediction import Predictor
from l1dist.neighbors.index.lookup import Lookup
from l1dist.runtime.base import InProcess
from l1dist.runtime.run import Run
from l1dist.settings import make_settings
from l1dist.store import files, snapshots
from l1dist.store.results import Result
from l1dist.tables import catalogue, explanation, queries
from l1dist.tables.columns import named
from l1dist.tables.index import Index

if TYPE_CHECKING:
    import pandas as pd


def load(path: str | os.PathLike[str]) -> "LoadedResult":
    """Open a result. It needs neither the rows that it was made from nor a cluster."""
    with files.explained():
        return LoadedResult(snapshots.open_result(files.absolute(os.fspath(path))))


class LoadedResult:
    """What `l1dist.load` returns. It reads what it needs when it is asked."""

    def __init__(self, result: Result) -> None:
        self._result = result
        self._predictor: Predictor | None = None
        self._classes: list[str] | None = None

    def __reduce__(self) -> tuple:
        return LoadedResult, (self._result,)

    def __repr__(self) -> str:
        result = self._result
        path = files.redact(result.path)
        return f"<l1dist {result.job} result {path!r}: {result.rows:,} rows>"

    @property
    def summary(self) -> dict[str, Any]:
        """What the job returned."""
        return copy.deepcopy(self._result.summary)

    def table(self, name: str = "labels", **options: Any) -> "pd.DataFrame":
        """A table that `l1dist export` would write. `options` are its flags, with underscores."""
        return catalogue.frame(self._result, name, **options)

    def explain(self, id: object) -> dict[str, Any]:
        """What `l1dist explain --json` prints: the row, and the rows that lie nearest to it."""
        with files.explained():
            return explanation.explain(self._result, id)

    def predict(self, X: Any, *, text: Any = None, reject: float | None = None) -> "pd.DataFrame":
        """Each row of X's `label`, `confidence`, `novelty`, `nearest` stored row and `distance`.

        X holds vectors, is an AnnData, or is a list or Series of texts for the result's own model
        to embed. `text` has a text for each row or names a column of X, and its words count if
        the result has words. `reject` is `--reject`. Later calls are quicker than the first.
        """
        import pandas as pd

        result = self._result
        if reject is not None:
            make_settings(
                {"job": "predict", "result": "-", "input": "X", "output": "-", "reject": reject}
            )
        with files.explained(), snapshots.unchanged(result):
            predictor = self._ready(reject)
            query = new_texts.as_query(result, X, text)
            found = prediction.predict_array(predictor, result, query.rows, query.text)
            found = prediction.with_ids(result, found)
        columns = {"label": named(found.get("tags", found["labels"]), self._classes)}
        columns |= {name: found[name] for name in ("confidence", "novelty", "nearest", "distance")}
        if isinstance(X, pd.DataFrame | pd.Series):
            return pd.DataFrame(columns, index=X.index)
        return pd.DataFrame(columns, index=X.obs_names if is_anndata(X) else None)

    def neighbors(self, X: Any, k: int = 10) -> "pd.DataFrame":
        """The k nearest stored rows to each row of X: `query` (its number), `id` and `distance`.

        X may be all that `predict` takes.
        """
        with files.explained(), snapshots.unchanged(self._result):
            index, lookup = self._searchable
            query = new_texts.as_query(self._result, X)
            return catalogue.as_frame([queries.neighbors(index, lookup, query.rows, k)])

    def report(
        self, path: str | os.PathLike[str], names: Any = None, overwrite: bool = False
    ) -> None:
        """Write the page that `l1dist report` would write to `path`.

        `names` starts the page from earlier names of the clusters. It is the path of a table or a
        DataFrame with the columns `cluster` and `name`, or a dictionary, Series or list by cluster.
        """
        from l1dist.report.writing import write_report

        with files.explained():
            write_report(self._result, os.fspath(path), names=names, overwrite=overwrite)

    @cached_property
    def _searchable(self) -> tuple[Index, Lookup]:
        index = Index(self._result, "neighbors")
        return index, Lookup(index.graph, index.graph.folder)

    def _ready(self, reject: float | None) -> Predictor:
        result = self._result
        if self._predictor is None:
            reference_data.open_model(result.path)
            run = Run(InProcess(), f"memory://l1dist/{uuid.uuid4().hex}")
            weakref.finalize(self, files.remove, run.scratch)
            self._predictor = Predictor.of(run, result)
            self._classes = result.classes
        return self._predictor.rejecting(result, reject)

"""Both jobs as scikit-learn estimators."""

import contextlib
import numbers
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, ClusterMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from l1dist import notebook
from l1dist.errors import InputError, L1DistError, SettingsError, some
from l1dist.io.in_memory import HeldColumn, held_input, plain_rows
from l1dist.io.label_sources import by_position
from l1dist.io.labels import Entries, GivenLabels, check_class_count, merged
from l1dist.models.voting import Neighbourhood
from l1dist.pipeline import prediction, transient
from l1dist.pipeline.inputs import Held
from l1dist.pipeline.prediction import Predictor
from l1dist.pipeline.stages import run_job
from l1dist.runtime.base import InProcess
from l1dist.runtime.clusters import Site, current_client
from l1dist.runtime.collections import is_dask_array, with_known_shape
from l1dist.runtime.run import Run
from l1dist.settings import make_settings, unlabelled_words
from l1dist.store import files
from l1dist.store.results import Result

Array = np.ndarray
_AS_SETTINGS = {"n_clusters": "clusters", "n_neighbors": "neighbors"}
# With more classes and more values than these, a dense block would outweigh the whole job.
DENSE_CLASSES, DENSE_VALUES = 1_000, 1 << 27


class _WrongTypeError(InputError, TypeError):
    """scikit-learn's callers expect a TypeError for input of the wrong type."""


class _NotFittedError(L1DistError, NotFittedError):
    pass


@contextlib.contextmanager
def _as_input_errors() -> Iterator[None]:
    """scikit-learn's complaints about input, as errors that are also l1dist's."""
    try:
        yield
    except L1DistError:
        raise
    except NotFittedError as error:
        raise _NotFittedError(str(error)) from None
    except TypeError as error:
        raise _WrongTypeError(str(error)) from None
    except ValueError as error:
        raise InputError(str(error)) from None


def _targets(y: Any, rows: int, unlabelled: Any) -> tuple[Entries, Array]:
    """The labelled rows, read as a job would read them, and their labels in the caller's type."""
    import pandas as pd

    with _as_input_errors():
        if isinstance(y, list | tuple) and not (y and np.ndim(y[0])):
            y = pd.Series(y, dtype=object)  # NumPy would turn NaN among strings into "nan"
        elif not (isinstance(y, pd.Series | pd.Categorical) or np.ma.isMA(y)):
            y = np.asarray(y)
            y = column_or_1d(y.astype(object) if y.dtype.kind == "T" else y, warn=True)
        entries = by_position(HeldColumn.of(y, "y"), rows, unlabelled_words(unlabelled))
        values = np.asarray(y.take(entries.rows))
        plain = values.dtype.kind != "O" or all(isinstance(value, str) for value in values)
        return entries, values if plain else np.array(values.tolist())


def _indicators(y: Any, rows: int) -> tuple[Array, Array] | None:
    """The labelled rows and their indicators, if `y` has a column for each label."""
    with _as_input_errors():
        shape = np.shape(y) if hasattr(y, "shape") else np.asarray(y, object).shape
        if len(shape) != 2 or shape[1] < 2:
            return None
        dense = y.toarray() if sparse.issparse(y) else plain_rows(y, "y")
        Y = np.nan_to_num(np.asarray(dense, np.float32), nan=-1)
    if len(Y) != rows:
        raise InputError(f"y has {len(Y):,} rows but X has {rows:,}; give it one for each")
    labelled = np.isin(Y, (0, 1)).all(axis=1)
    if len(odd := np.flatnonzero(~labelled & (Y != -1).any(axis=1))):
        raise InputError(
            f"y is 2-D, but its rows {some(odd.tolist())} are no indicators; write 0 or 1 in "
            "every column of a labelled row, and -1 in every column of the others"
        )
    return np.flatnonzero(labelled), Y[labelled] == 1


class _GraphEstimator(BaseEstimator):
    affinity: str
    metric: str

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        given = self.affinity == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.sparse = tags.input_tags.positive_only = given
        return tags

    def _checked(self, X: Any, *, reset: bool) -> Any:
        if self.affinity not in ("nearest_neighbors", "precomputed"):
            raise SettingsError(
                f"affinity = {self.affinity!r}: use nearest_neighbors or precomputed"
            )
        given, fewest = self.affinity == "precomputed", 2 if reset else 1
        with _as_input_errors():
            X = plain_rows(X)
            if is_dask_array(X) and not given:
                if X.ndim != 2:
                    raise InputError(f"X is {X.ndim}-D; give a 2-D array of rows")
                return validate_data(self, with_known_shape(X), reset=reset, skip_check_array=True)
            # The scan finds NaN and infinity, and can name their rows.
            options = {"ensure_min_samples": fewest, "ensure_all_finite": given}
            X = validate_data(self, X, reset=reset, accept_sparse=given and "csr", **options)
        return sparse.csr_array(X) if given else X

    def _fit(self, job: str, X: Any, given: GivenLabels | None, **options: Any) -> dict[str, Any]:
        values = {_AS_SETTINGS.get(name, name): v for name, v in self.get_params().items()}
        state = values.pop("random_state")
        if not isinstance(state, numbers.Integral):
            with _as_input_errors():
                state = check_random_state(state).randint(2**31)
        del values["affinity"]
        if values["method"] == "auto":  # the default, which a given graph can fall back from
            del values["method"]
        values |= {"job": job, "input": "X", "output": "-", "seed": state, "workers": 0, **options}
        names = {setting: name for name, setting in _AS_SETTINGS.items()} | {"seed": "random_state"}
        settings = make_settings(values, source=type(self).__name__, names=names)
        width = len(given.classes) if given else settings.cluster_count or 0
        blocks: tuple[str, ...] = ("scores", "probabilities") if given else ("scores",)
        if width > DENSE_CLASSES and width * X.shape[0] > DENSE_VALUES:
            blocks = ()
        held = Held(held_input(X), given, blocks, estimator=True)
        client = current_client() if is_dask_array(X) else None
        with (
            transient.passing_folder(shared=client is not None) as folder,
            notebook.progress() as heard,
        ):
            settings = settings.model_copy(update={"output": files.join(folder, "result")})
            summary = run_job(settings, Site(settings, client), heard, held)
            result = Result.open(settings.output)
            rows = {name: result.read(name) for name in result.record["members"]}
            self._result = transient.Frozen.of(settings.output, without=blocks)
        for message in summary["warnings"]:
            warnings.warn(message, stacklevel=3)
        self.objective_history_ = np.array(summary["objective"])
        self.n_iter_ = len(self.objective_history_)
        self.converged_ = summary["converged"]
        self.confidence_ = rows["confidence"]
        return rows | {"summary": summary}

    def _vote(self, X: Any, *keep: str) -> dict[str, Array]:
        with _as_input_errors():
            check_is_fitted(self, "n_iter_")
        X, reject = self._checked(X, reset=False), getattr(self, "reject", None)
        with self._result.opened() as result:
            if result.record["features"]:
                predictor = Predictor.of(Run(InProcess(), result.path), result, keep)
                predictor = replace(predictor.rejecting(result, reject), guesses=True)
                return prediction.predict_array(predictor, result, X)
            if X.nnz and X.data.min() < 0:
                raise InputError("X has negative weights; weights must be at least 0")
            problem, model = prediction.fitted(result, keep)
            known = prediction.known_rows(result, problem, 0, result.rows)
            return prediction.answer(
                replace(problem, reject=reject), model, Neighbourhood(X, known)
            )


class L1SpectralClustering(ClusterMixin, _GraphEstimator):
    """Clustering that minimises the ℓ1 variation of Q over a graph, subject to QᵀDQ = I.

    A NumPy array is handled in this process, and a Dask array on the current client.

    Parameters
    ----------
    n_clusters : int or "auto", default=8
    min_cluster_size : int or None, default=None
        With "auto", the fewest rows of a cluster; None follows the number of rows.
    n_neighbors : int, default=10
    metric : {"euclidean", "cosine"}, default="euclidean"
    affinity : {"nearest_neighbors", "precomputed"}, default="nearest_neighbors"
        With "precomputed", `fit` takes a sparse (n, n) matrix of weights, and `predict` the
        (m, n) weights from new rows to those.
    method : {"auto", "multilevel", "paper"}, default="auto"
        "auto" uses the features as well as the graph, and is "multilevel" on a precomputed one.
    scale : bool, default=False
    pca : int or None, default=None
        Standardise the features, and reduce them to this many dimensions, before the search.
    recall : float or None, default=None
        The share of true neighbours that the search aims for.
    max_iter : int or None, default=None
        The most IRLS steps; None is the method's own, and 0 switches the ℓ1 steps off.
    tol : float or None, default=None
        Stop when a step changes the labels, or the objective ("paper"), by less.
    random_state : int, RandomState or None, default=0

    Attributes
    ----------
    labels_ : (n,) int32
        −1 only for nodes of a precomputed graph in components too small to be clusters.
    embedding_ : (n, n_clusters)
        Q. Duplicate rows count once in D, and rows that were set aside are 0. None past both
        1,000 clusters and 2²⁷ values.
    confidence_ : (n,)
    levels_ : (n, levels) int32
        Nested clusterings, coarsest first, of which one is `labels_`. Only "auto" finds several.
    objective_history_ : (n_iter_,)
    n_iter_ : int
    converged_ : bool
    """

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        min_cluster_size: int | None = None,
        n_neighbors: int = 10,
        metric: str = "euclidean",
        affinity: str = "nearest_neighbors",
        method: str = "auto",
        scale: bool = False,
        pca: int | None = None,
        recall: float | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.min_cluster_size = min_cluster_size
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.affinity = affinity
        self.method = method
        self.scale = scale
        self.pca = pca
        self.recall = recall
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        rows = self._fit("cluster", self._checked(X, reset=True), None)
        self.labels_, self.embedding_ = rows["labels"], rows.get("scores")
        self.levels_ = rows.get("levels", self.labels_[:, None].copy())
        return self

    def predict(self, X: Any) -> Array:
        """The cluster of each new row, by a vote of its nearest fitted rows."""
        return self._vote(X)["labels"]


class L1LabelPropagation(ClassifierMixin, _GraphEstimator):
    """Labelling that minimises the ℓ1 variation of Q over a graph, plus Tr (Q − Y)ᵀ U (Q − Y).

    −1 or a missing value in `y` marks an unlabelled row. A 2-D `y` of indicators gives a row any
    number of labels; `transduction_` and `predict` then give indicators too, and probabilities
    are each label's own. A NumPy array is handled in this process, and a Dask array on the
    current client.

    Parameters
    ----------
    n_neighbors, metric, affinity, scale, pca, recall, max_iter, tol, random_state
        As for `L1SpectralClustering`.
    method : {"auto", "spread", "paper"}, default="auto"
        "auto" uses the features as well as the graph, and is "spread" on a precomputed one.
    fidelity : float or None, default=None
        U on labelled rows: the entry itself for "paper" (None is 100), and a multiple of the
        row's degree otherwise.
    class_shares : {"equal", "labels"}, dict or None, default=None
        The class sizes to aim for: equal, as among the given labels, or a share for each class.
    reject : float or None, default=None
        Give −1 to rows like no known class, at the cost of this share of the others.
    unlabelled : str, list or None, default=None
        More labels that mean no label, such as "Unknown".

    Attributes
    ----------
    classes_ : (c,)
    transduction_ : (n,)
        The model's class for each row, also where one was given; −1 where no label reaches.
    label_distributions_ : (n, c)
        Probabilities, equal where no label reaches.
    scores_ : (n, c)
        Q. This and the probabilities are None past both 1,000 classes and 2²⁷ values.
    confidence_ : (n,)
        The estimated probability that the row's class is right.
    novelty_ : (n,)
        From 0 to 1; higher is less like every labelled class.
    agreement_ : float or None
        The share of held-out labels that the others get right; None if they are too few.
    objective_history_ : (n_iter_,)
    n_iter_ : int
    converged_ : bool
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 10,
        metric: str = "euclidean",
        affinity: str = "nearest_neighbors",
        method: str = "auto",
        scale: bool = False,
        pca: int | None = None,
        recall: float | None = None,
        fidelity: float | None = None,
        class_shares: str | Mapping[Any, float] | None = None,
        reject: float | None = None,
        unlabelled: Any = None,
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.affinity = affinity
        self.method = method
        self.scale = scale
        self.pca = pca
        self.recall = recall
        self.fidelity = fidelity
        self.class_shares = class_shares
        self.reject = reject
        self.unlabelled = unlabelled
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        if y is None:
            raise InputError("labelling requires y to be passed, but the target y is None")
        X = self._checked(X, reset=True)
        several = _indicators(y, X.shape[0])
        given = self._tagged(*several) if several else self._labelled(y, X.shape[0])
        shares = self.class_shares
        if isinstance(shares, Mapping):
            named = {value: str(value) for value in self.classes_.tolist()}
            shares = {named.get(key, key): share for key, share in shares.items()}
        options = {"labels": "y", "class_shares": shares, "multi_label": bool(several)}
        answer = self._fit("label", X, given, **options)
        self.transduction_ = self._classes(answer)
        self.label_distributions_, self.scores_ = (
            self._by_class(answer[name]) if name in answer else None
            for name in ("probabilities", "scores")
        )
        self.novelty_, self.agreement_ = answer["novelty"], answer["summary"]["agreement"]
        return self

    def predict(self, X: Any) -> Array:
        """The class of each new row by a vote of its nearest fitted rows; −1 if none has one."""
        return self._classes(self._vote(X))

    def predict_proba(self, X: Any) -> Array:
        """(m, c) probabilities, which even out for rows far from all fitted ones."""
        found = self._vote(X, "probabilities")["probabilities"].astype(np.float64)
        if self._columns is not None:
            return self._by_class(found)
        return found / found.sum(axis=1, keepdims=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have a label in `y`; of whole sets, for indicators."""
        found = self.predict(X)
        if several := _indicators(y, len(found)):
            rows, values = several
        else:
            entries, values = _targets(y, len(found), self.unlabelled)
            rows = entries.rows
        if not len(values):
            raise InputError("y has no labels, so there is nothing to score; label some rows")
        if values.shape[1:] != found.shape[1:]:
            raise InputError("y has other columns than it had in fit; give it the same ones")
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        right = (found[rows] == values).reshape(len(rows), -1).all(axis=1)
        return float(np.average(right, weights=weights))

    def _labelled(self, y: Any, rows: int) -> GivenLabels:
        entries, values = _targets(y, rows, self.unlabelled)
        given = merged([entries])
        check_class_count(given.classes, "y")
        # Each class in the caller's type, spelt as on its first row.
        first = np.unique(given.codes, return_index=True)[1]
        self.classes_, order = np.unique(values[first], return_inverse=True)
        self._columns: Array | None = None
        names = [str(value) for value in self.classes_.tolist()]
        return replace(given, codes=order[given.codes].astype(np.int32), classes=names)

    def _tagged(self, rows: Array, Y: Array) -> GivenLabels:
        """The job knows only `_columns`, the labels that some row has."""
        self.classes_, self._columns = np.arange(Y.shape[1]), np.flatnonzero(Y.any(axis=0))
        check_class_count(names := list(map(str, self._columns)), "y", fewest=1)
        at, column = np.nonzero(np.c_[~Y.any(axis=1), Y[:, self._columns]])
        return GivenLabels(rows[at].astype(np.int32), (column - 1).astype(np.int32), names)

    def _by_class(self, block: Array) -> Array:
        if self._columns is None:
            return block
        whole = np.zeros((len(block), len(self.classes_)), block.dtype)
        whole[:, self._columns] = block
        return whole

    def _classes(self, answer: dict[str, Array]) -> Array:
        if self._columns is not None:
            marks = np.zeros((len(answer["tags"]), len(self._columns) + 1), int)
            np.put_along_axis(marks, answer["tags"], 1, axis=1)  # the padding, −1, marks the last
            return self._by_class(marks[:, :-1])
        classes, codes = self.classes_, answer["labels"]
        if (codes >= 0).all():
            return classes[codes]
        wide = classes if classes.dtype.kind in "if" else classes.astype(object)
        return np.append(wide, np.array(-1, wide.dtype))[codes]

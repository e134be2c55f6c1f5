"""The label job as a scikit-learn estimator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from l1dist.errors import InputError
from l1dist.estimators.base import GraphEstimator
from l1dist.estimators.validation import (
    ClassTargets,
    IndicatorTargets,
    checked_input,
    class_targets,
    indicator_targets,
)
from l1dist.labels.given import GivenLabels, check_class_count
from l1dist.labels.merging import merged

Array = np.ndarray


class L1LabelPropagation(ClassifierMixin, GraphEstimator):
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
        """Label every row of X from the labels in `y`, and return the estimator."""
        if y is None:
            raise InputError("labelling requires y to be passed, but the target y is None")
        X = checked_input(self, X, fitting=True)
        indicators = indicator_targets(y, X.shape[0])
        if indicators is None:
            given = self._learn_classes(class_targets(y, X.shape[0], self.unlabelled))
        else:
            given = self._learn_columns(indicators)
        output = self._run_job(
            "label",
            X,
            given,
            labels="y",
            class_shares=self._shares_by_name(),
            multi_label=indicators is not None,
        )
        arrays = output.arrays
        self.transduction_ = self._decoded(arrays)
        self.label_distributions_: Array | None = None
        self.scores_: Array | None = None
        if "probabilities" in arrays:
            self.label_distributions_ = self._with_all_columns(arrays["probabilities"])
        if "scores" in arrays:
            self.scores_ = self._with_all_columns(arrays["scores"])
        self.novelty_ = arrays["novelty"]
        self.agreement_ = output.summary["agreement"]
        return self

    def predict(self, X: Any) -> Array:
        """Return each new row's class by a vote of its nearest fitted rows, or −1 if none votes."""
        return self._decoded(self._predict_arrays(X))

    def predict_proba(self, X: Any) -> Array:
        """Return (m, c) probabilities, which even out for rows far from all fitted ones."""
        arrays = self._predict_arrays(X, "probabilities")
        probabilities = arrays["probabilities"].astype(np.float64)
        if self._columns is not None:
            return self._with_all_columns(probabilities)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that have a label in `y`.

        With indicators, a row counts as right only if all of its columns are.
        """
        predicted = self.predict(X)
        indicators = indicator_targets(y, len(predicted))
        if indicators is None:
            targets = class_targets(y, len(predicted), self.unlabelled)
            rows = targets.entries.rows
            truth = targets.values
        else:
            rows = indicators.rows
            truth = indicators.values
        if not len(truth):
            raise InputError("y has no labels, so there is nothing to score; label some rows")
        if truth.shape[1:] != predicted.shape[1:]:
            raise InputError("y has other columns than it had in fit; give it the same ones")
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        matches = predicted[rows] == truth
        is_right = matches.reshape(len(rows), -1).all(axis=1)
        return float(np.average(is_right, weights=weights))

    def _learn_classes(self, targets: ClassTargets) -> GivenLabels:
        """Set `classes_`, and return the labels for the job, coded in that order."""
        given = merged([targets.entries])
        check_class_count(given.classes, "y")
        # Each class keeps the caller's type, and the spelling of its first row.
        _, first_rows = np.unique(given.codes, return_index=True)
        self.classes_, new_code = np.unique(targets.values[first_rows], return_inverse=True)
        # With indicators, these are the columns of `y` that the job knows. Otherwise None.
        self._columns: Array | None = None
        names = [str(value) for value in self.classes_.tolist()]
        return replace(given, codes=new_code[given.codes].astype(np.int32), classes=names)

    def _learn_columns(self, indicators: IndicatorTargets) -> GivenLabels:
        """Set `classes_`, and return the labels for the job, without columns that no row has."""
        Y = indicators.values
        self.classes_ = np.arange(Y.shape[1])
        self._columns = np.flatnonzero(Y.any(axis=0))
        names = [str(column) for column in self._columns]
        check_class_count(names, "y", fewest=1)
        # A labelled row that has none of the labels gets one entry, with the code −1.
        has_none = ~Y.any(axis=1)
        positions, columns = np.nonzero(np.column_stack([has_none, Y[:, self._columns]]))
        rows = indicators.rows[positions]
        codes = columns - 1
        return GivenLabels(rows.astype(np.int32), codes.astype(np.int32), names)

    def _shares_by_name(self) -> Any:
        """Return `class_shares`, with the job's names of the classes as keys if it is a mapping."""
        if not isinstance(self.class_shares, Mapping):
            return self.class_shares
        name_of = {value: str(value) for value in self.classes_.tolist()}
        return {name_of.get(key, key): share for key, share in self.class_shares.items()}

    def _with_all_columns(self, values: Array) -> Array:
        """Return an array of the job with zeros in the columns of `y` that it did not know."""
        if self._columns is None:
            return values
        widened = np.zeros((len(values), len(self.classes_)), values.dtype)
        widened[:, self._columns] = values
        return widened

    def _decoded(self, arrays: dict[str, Array]) -> Array:
        """Return the labels of a result or a prediction in the form that `y` had."""
        if self._columns is not None:
            tags = arrays["tags"]
            # Each row's tags are padded with −1, which marks a spare last column.
            indicators = np.zeros((len(tags), len(self._columns) + 1), int)
            np.put_along_axis(indicators, tags, 1, axis=1)
            return self._with_all_columns(indicators[:, :-1])
        codes = arrays["labels"]
        classes = self.classes_
        if (codes >= 0).all():
            return classes[codes]
        if classes.dtype.kind not in "if":  # this type cannot hold −1
            classes = classes.astype(object)
        classes_and_unknown = np.append(classes, np.array(-1, classes.dtype))
        return classes_and_unknown[codes]

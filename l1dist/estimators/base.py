"""What both estimators share: running a job in a temporary folder, and predicting from it."""

import numbers
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from l1dist import notebook
from l1dist.errors import InputError
from l1dist.estimators.validation import as_input_errors, checked_input
from l1dist.io.in_memory import held_input
from l1dist.jobs import prediction, transient
from l1dist.jobs.caller_data import CallerData
from l1dist.jobs.prediction import Predictor
from l1dist.jobs.runner import run_job
from l1dist.labels.given import GivenLabels
from l1dist.models.voting import Neighbourhood
from l1dist.runtime.base import InProcess
from l1dist.runtime.clusters import Site
from l1dist.runtime.collections import is_dask_array
from l1dist.runtime.connection import current_client
from l1dist.runtime.run import Run
from l1dist.settings import Settings, make_settings
from l1dist.store import files
from l1dist.store.results import Result

Array = np.ndarray

# The settings that have another name as a parameter of an estimator.
_PARAMETER_OF = {"clusters": "n_clusters", "neighbors": "n_neighbors", "seed": "random_state"}
# With more classes and more values than these, an (n, classes) array would outweigh the whole job.
DENSE_CLASSES = 1_000
DENSE_VALUES = 1 << 27


@dataclass(frozen=True)
class JobOutput:
    """What the job behind `fit` has found."""

    arrays: dict[str, Array]  # the result's arrays by their stored names, with a row for each row
    summary: dict[str, Any]


class GraphEstimator(BaseEstimator):
    """The base class of the estimators. After `fit`, it holds the job's result in memory."""

    affinity: str

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        is_precomputed = self.affinity == "precomputed"
        tags.input_tags.pairwise = is_precomputed
        tags.input_tags.sparse = is_precomputed
        tags.input_tags.positive_only = is_precomputed
        return tags

    def _run_job(self, job: str, X: Any, given: GivenLabels | None, **options: Any) -> JobOutput:
        """Run a job on a checked X, and set the attributes that both estimators have.

        `options` are settings that replace or add to the estimator's parameters.
        """
        settings = self._settings(job, options)
        dense_arrays = _dense_arrays(settings, X.shape[0], given)
        data = CallerData(held_input(X), is_estimator=True, given=given, dense_arrays=dense_arrays)
        client = current_client() if is_dask_array(X) else None
        with (
            transient.passing_folder(shared=client is not None) as folder,
            notebook.progress() as listener,
        ):
            settings = settings.model_copy(update={"output": files.join(folder, "result")})
            summary = run_job(settings, Site(settings, client), listener, data)
            result = Result.open(settings.output)
            arrays = {name: result.read(name) for name in result.members}
            self._result = transient.Frozen.of(settings.output, without=dense_arrays)
        for message in summary["warnings"]:
            warnings.warn(message, stacklevel=3)
        self.objective_history_ = np.array(summary["objective"])
        self.n_iter_ = len(self.objective_history_)
        self.converged_ = summary["converged"]
        self.confidence_ = arrays["confidence"]
        return JobOutput(arrays, summary)

    def _settings(self, job: str, options: dict[str, Any]) -> Settings:
        """Return the job's settings. Their paths are placeholders, as the data is in memory."""
        values = self.get_params()
        for setting, parameter in _PARAMETER_OF.items():
            if parameter in values:
                values[setting] = values.pop(parameter)
        if not isinstance(values["seed"], numbers.Integral):
            with as_input_errors():
                values["seed"] = check_random_state(values["seed"]).randint(2**31)
        del values["affinity"]
        if values["method"] == "auto":
            del values["method"]  # left unset, it can give way to a method for a precomputed graph
        values |= {"job": job, "input": "X", "output": "-", "workers": 0, **options}
        return make_settings(values, source=type(self).__name__, names=_PARAMETER_OF)

    def _predict_arrays(self, X: Any, *extra: str) -> dict[str, Array]:
        """Return the usual arrays of a prediction for the rows of X, and those named in `extra`."""
        with as_input_errors():
            check_is_fitted(self, "n_iter_")
        X = checked_input(self, X, fitting=False)
        reject = getattr(self, "reject", None)
        with self._result.opened() as result:
            if result.input:
                return _predict_from_features(result, X, reject, extra)
            return _predict_from_weights(result, X, reject, extra)


def _dense_arrays(settings: Settings, rows: int, given: GivenLabels | None) -> tuple[str, ...]:
    """Return the names of the (n, classes) arrays that the job should write."""
    classes = len(given.classes) if given else (settings.cluster_count or 0)
    if classes > DENSE_CLASSES and classes * rows > DENSE_VALUES:
        return ()
    if given:
        return ("scores", "probabilities")
    return ("scores",)


def _predict_from_features(
    result: Result, X: Any, reject: float | None, extra: tuple[str, ...]
) -> dict[str, Array]:
    ready = Predictor.of(Run(InProcess(), result.path), result, extra)
    ready = replace(ready.rejecting(result, reject), guesses=True)
    return prediction.predict_array(ready, result, X)


def _predict_from_weights(
    result: Result, weights: Any, reject: float | None, extra: tuple[str, ...]
) -> dict[str, Array]:
    """Predict from the sparse weights between new rows and the fitted ones."""
    if weights.nnz and weights.data.min() < 0:
        raise InputError("X has negative weights; weights must be at least 0")
    problem, model = prediction.fitted(result, extra)
    known = prediction.known_rows(result, problem, 0, result.rows)
    return prediction.answer(replace(problem, reject=reject), model, Neighbourhood(weights, known))

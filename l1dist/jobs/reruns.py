"""All that shapes a result, by which a rerun tells whether the result at OUTPUT is up to date."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from l1dist.errors import InputError
from l1dist.io.features import counts
from l1dist.io.ids import are_row_numbers
from l1dist.jobs import drafts
from l1dist.models.problem import Problem
from l1dist.runtime.run import key_of
from l1dist.settings import Settings, affecting
from l1dist.solve.previous import Previous, identity
from l1dist.store import earlier_formats, files
from l1dist.store.results import FEATURES, Result
from l1dist.store.work import Work

# The options that a method fills in when they are left out.
BY_METHOD = ("method", "max_iter", "tol")


@dataclass(frozen=True)
class Recipe:
    """The inputs and the settings of a result."""

    settings: Settings
    fingerprints: dict[str, Any]  # of each input, by its role
    # No fingerprint covers these two, since they change nothing that is computed.
    index: np.ndarray | None
    feature_names: list[str] | None = None
    problem: Problem | None = None
    previous: Previous | None = None
    model: Result | None = None  # of a prediction

    @property
    def key(self) -> str:
        """A name for the result and its saved work. It covers all but the previous result."""
        return key_of(self.fingerprints, self._shaping(), self._model_identity, drafts.version())

    def record(self) -> dict[str, Any]:
        """Return what the result stores, so that a later run can compare its own recipe."""
        return {
            "fingerprint": self.fingerprints,
            "key": self.key,
            "previous": self._previous_record,
            "predicted_from": self._model_identity,
            "defaults": self._left_to_method(),
        }

    def stored_settings(self) -> dict[str, Any]:
        """Return all settings, with the method's defaults filled in and no URL's secrets."""
        values = self.settings.model_dump() | self._method_settings()
        return {name: _redacted(value) for name, value in values.items()}

    def is_up_to_date(self, existing: Result | None, work: Work) -> bool:
        """Return whether the result at OUTPUT is this recipe's. Raise if it is in the way."""
        if existing is None:
            return False
        try:
            differing = self._differences(existing)
            if not differing:
                existing.verify()
                differing = self._renamed(existing)
            if not differing:
                return True
            obstacle = f"a result of other inputs or settings ({', '.join(differing)})"
        except InputError as error:
            obstacle = f"a damaged result ({error})"
        if not self.settings.overwrite:
            raise InputError(
                f"OUTPUT {self.settings.output} holds {obstacle}; add --overwrite to replace it, "
                "or choose another OUTPUT"
            )
        work.check_replaceable()
        return False

    @property
    def _previous_record(self) -> dict[str, Any] | None:
        return self.previous.record() if self.previous else None

    @property
    def _model_identity(self) -> str | None:
        return identity(self.model) if self.model else None

    def _method_settings(self) -> dict[str, Any]:
        if self.problem is None:
            return {}
        return {"method": self.problem.method, **vars(self.problem.stopping)}

    def _shaping(self) -> dict[str, Any]:
        """Return the settings that shape the result."""
        names = {"job", "method", "class_shares", *affecting("graph"), *affecting("answer")}
        return self.settings.model_dump(include=names) | self._method_settings()

    def _left_to_method(self) -> list[str]:
        """Return the options that were left out. A release may change their defaults."""
        return [name for name in BY_METHOD if getattr(self.settings, name) is None]

    def _differences(self, existing: Result) -> list[str]:
        """Return the inputs and settings in which `existing` was made differently."""
        before = existing.fingerprints
        now = self.fingerprints
        found = {role for role in before | now if before.get(role) != now.get(role)}

        left_out_both_times = set(existing.unset_options) & set(self._left_to_method())
        for name, value in self._shaping().items():
            stored = existing.settings.get(name, Settings.model_fields[name].default)
            if name not in left_out_both_times and stored != value:
                found.add(name)
        if "words" not in existing.settings and self.settings.words == 0:
            found.discard("words")  # the releases before that option read no words

        follows_itself = files.same(self.settings.previous or "", self.settings.output)
        if not follows_itself and existing.record["previous"] != self._previous_record:
            found.add("previous")
        if self.model and existing.job == "predict" and not _predicted_from(existing, self.model):
            found.add("result")
        return sorted(found)

    def _renamed(self, existing: Result) -> list[str]:
        """Return which names differ from the stored ones: those of the rows, or of the features."""
        if not earlier_formats.stores_names(existing):
            return []
        found = []
        stored_index = existing.read("index") if existing.has("index") else None
        if not np.array_equal(_real_index(self.index), _real_index(stored_index)):
            found.append("row names")
        stored_names = existing.feature_names()
        if _real_names(self.feature_names) != _real_names(stored_names):
            if stored_names is None and earlier_formats.may_have_lost_feature_names(existing):
                found.append(f"feature names; or it is damaged, and has lost model/{FEATURES}")
            else:
                found.append("feature names")
        return found


def _redacted(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_redacted, value))
    return files.redact(value) if isinstance(value, str) else value


def _predicted_from(prediction: Result, model: Result) -> bool:
    if prediction.predicted_from is None:
        return earlier_formats.seems_predicted_from(prediction, model)
    return prediction.predicted_from == identity(model)


def _real_index(index: np.ndarray | None) -> np.ndarray:
    """Return the rows' names, or an empty array if they are only numbered."""
    if index is None or are_row_numbers(index):
        return np.empty(0)
    return index


def _real_names(names: list[str] | None) -> list[str]:
    """Return the features' names, or an empty list if they are only numbered."""
    if names is None or counts(names):
        return []
    return names

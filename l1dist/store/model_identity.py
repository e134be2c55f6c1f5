"""The identity of an embedding model, which files of vectors and results carry with them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from l1dist.errors import InputError

# Every model is asked to embed these texts. Stored identities depend on them and on their order.
PROBE_TEXTS = (
    "A few words that every model is asked to embed.",
    "My card was charged twice on 3 May, and nobody answers!",
    "protein folding",
)
# Weights that were rounded to half precision keep a higher cosine than this.
SAME_COSINE = 0.9998


@dataclass(frozen=True)
class ModelIdentity:
    """Says which model made some vectors. Compare two of them with `same_as`."""

    name: str  # the model's name on the hub, or the absolute path of its folder
    # The text that was put before each text. None stands for the model's own, if it has one.
    prompt: str | None = None
    # The unit vectors of the first few `PROBE_TEXTS`, after the prompt and at full precision.
    # A file of version 1.2 has one of them, and a result of that version has none.
    probes: tuple[tuple[float, ...], ...] = ()

    def same_as(self, other: ModelIdentity) -> bool:
        """Return whether both models compute the same vectors, whatever they are called.

        Names decide only where one of the two has no probes.
        """
        count = min(len(self.probes), len(other.probes))
        if not count:
            return self.name == other.name
        ours = np.array(self.probes[:count])
        theirs = np.array(other.probes[:count])
        if ours.shape != theirs.shape:
            return False
        lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
        cosines = (ours * theirs).sum(axis=1) / lengths
        return bool(cosines.min() > SAME_COSINE)

    def described(self, after: ModelIdentity | None = None) -> str:
        """Return words for a message, which may come `after` those for a different model."""
        words = f"the model {self.name!r}"
        if self.prompt:
            words += f" with the prompt {self.prompt!r}"
        if after is not None and after.described() == words:
            return f"another version of {words}"
        return words

    def to_record(self) -> dict[str, Any]:
        """Return the JSON values that a file or a result stores among its other keys."""
        return {"model": self.name, "prompt": self.prompt, "probes": self.probes}

    @classmethod
    def from_record(cls, record: Mapping[str, Any] | None) -> ModelIdentity | None:
        """Return the identity among the keys of a stored record, or None if it names no model."""
        if not record or not record.get("model"):
            return None
        probes = record.get("probes", [])
        if "probe" in record:  # as version 1.2 wrote it
            probes = [record["probe"]]
        return cls(record["model"], record.get("prompt"), tuple(map(tuple, probes)))


def one_model(by_file: Mapping[str, ModelIdentity | None]) -> ModelIdentity | None:
    """Return the model of the files that name one. Raises an `InputError` if they differ."""
    named = [(path, model) for path, model in by_file.items() if model]
    if not named:
        return None
    first_path, first = max(named, key=lambda pair: len(pair[1].probes))
    for path, model in named:
        if not model.same_as(first):
            raise InputError(
                f"{first_path} was embedded by {first.described()}, but {path} by "
                f"{model.described(first)}; embed all rows with one model"
            )
    return first

"""The encoder, which turns texts of any length into unit vectors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from l1dist.embedding import windows
from l1dist.embedding.network import Network
from l1dist.embedding.readability import Readability
from l1dist.errors import InputError
from l1dist.store.model_identity import PROBE_TEXTS, ModelIdentity


@dataclass(frozen=True)
class Encoded:
    # A float32 unit vector for each text. An empty or unreadable text has zeros, which every job
    # takes for an unknown row.
    vectors: np.ndarray
    cut: int  # how many of the texts had more than `windows.MOST_TOKENS`


class Encoder:
    """A loaded model with its prompt. Get one from `loading`. Several threads may share it."""

    def __init__(self, network: Network, identity: ModelIdentity) -> None:
        self.identity = identity
        self.width = len(identity.probes[0])
        self._network = network
        self._readability = Readability(network)

    def encode(self, texts: Sequence[str], *, threads: int = 1) -> Encoded:
        """Return the texts' vectors. That of a long text is the mean of its windows' vectors."""
        vectors = np.zeros((len(texts), self.width), np.float32)
        wholes = windows.whole_texts(self._network, [text.strip() for text in texts])
        rows = [row for row, whole in enumerate(wholes) if self._readability.can_read(whole)]
        if not rows:
            return Encoded(vectors, cut=0)
        splits = [windows.split(self._network, wholes[row]) for row in rows]
        every_window = [window for split in splits for window in split.windows]
        window_vectors = _unit(self._network.embed(every_window, threads), self.identity.name)
        counts = np.array([len(split.windows) for split in splits])
        sums = np.add.reduceat(window_vectors, counts.cumsum() - counts)
        vectors[rows] = _unit(sums, self.identity.name)
        return Encoded(vectors, cut=sum(split.is_cut for split in splits))

    def can_read(self, texts: Sequence[str]) -> np.ndarray:
        """Return for each text whether `encode` would give it a vector, without embedding it."""
        wholes = windows.whole_texts(self._network, texts)
        return np.array([self._readability.can_read(whole) for whole in wholes], bool)

    def fits_one_window(self, texts: Sequence[str]) -> np.ndarray:
        """Return for each text whether the model reads all of it at once."""
        wholes = windows.whole_texts(self._network, texts)
        return np.array([len(whole.tokens) <= self._network.max_tokens for whole in wholes], bool)


def identify(network: Network, name: str) -> ModelIdentity:
    """Return the identity of a network, and refuse one that cannot embed texts."""
    windows.room_for_text(network)
    probes = windows.whole_texts(network, PROBE_TEXTS)
    if len(set(probes[0].tokens)) < len(PROBE_TEXTS[0].split()) // 2:
        raise InputError(
            f"the model {name} cannot tell plain words apart, as when its folder lacks the "
            "tokenizer's files; copy the whole folder, with tokenizer.json, or choose another "
            "--model"
        )
    vectors = _unit(network.embed(probes, 1), name).astype(float).round(6)
    return ModelIdentity(name, network.prompt, tuple(map(tuple, vectors.tolist())))


def _unit(vectors: np.ndarray, name: str) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    if not np.isfinite(lengths).all():
        raise InputError(f"the model {name} gave NaN or infinity; choose another --model")
    return vectors / lengths.clip(min=np.finfo(np.float32).tiny)

"""What an encoder needs of a neural network, whichever library runs it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

if TYPE_CHECKING:
    from tokenizers import Tokenizer


@dataclass(frozen=True, slots=True)
class Window:
    """A text, or a part of a long one, that the network reads at once."""

    text: str  # without the prompt
    tokens: list[int]  # of the prompt and the text, with the tokenizer's special tokens


class Network(Protocol):
    """A loaded model. Several threads may use it at once."""

    tokenizer: Tokenizer  # it neither pads nor truncates
    unknown_token: int | None  # what the tokenizer gives for a word that it cannot spell
    max_tokens: int  # the most that a window may have
    prompt: str  # it is put before the text of each window

    def embed(self, windows: Sequence[Window], threads: int) -> np.ndarray:
        """Return a float32 vector of any length for each window, using up to `threads` cores."""

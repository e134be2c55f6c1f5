"""New texts that a Python caller asks a loaded result about."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from l1dist.embedding import loading
from l1dist.errors import InputError
from l1dist.io import text_inputs
from l1dist.jobs import reference_data
from l1dist.runtime.clusters import CPU_COUNT
from l1dist.store.results import Result

# Fewer texts than this are embedded on one thread, which is as quick for them.
FEWEST_FOR_THREADS = 64


@dataclass(frozen=True)
class TextQuery:
    """The rows that a caller asks about."""

    rows: Any  # their vectors, in any form that the caller may hold them
    text: Any = None  # a text for each row, if they have texts


def as_query(result: Result, X: Any, text: Any = None) -> TextQuery:
    """Return `X` with its texts. If it holds only texts, the result's own model embeds them.

    `text` has a text for each row, or names a column of the frame `X`.
    """
    if isinstance(text, str):
        return _from_frame(result, X, text)
    texts = text_inputs.held_texts(X)
    if texts is None:
        return TextQuery(X, text)
    return TextQuery(_embedded(result, texts), texts if text is None else text)


def _from_frame(result: Result, frame: Any, column: str) -> TextQuery:
    if column not in getattr(frame, "column_names", getattr(frame, "columns", ())):
        raise InputError(
            f"text = {column!r} is not a column of X; name one, or give a list with a text for "
            "each row"
        )
    if result.input and text_inputs.is_frame_without_vectors(frame, result.input.width):
        return as_query(result, frame[column])
    return TextQuery(frame, frame[column])


def _embedded(result: Result, texts: list[str]) -> np.ndarray:
    """Return the texts' vectors, and warn of texts that the model cannot read."""
    encoder = loading.encoder_of(reference_data.model_for_texts(result))
    threads = CPU_COUNT if len(texts) >= FEWEST_FOR_THREADS else 1
    vectors = encoder.encode(texts, threads=threads).vectors
    has_vector = np.linalg.norm(vectors, axis=1) > 0
    unreadable = [text for text, read in zip(texts, has_vector, strict=True) if not read]
    count = sum(bool(text.strip()) for text in unreadable)
    if count:
        warnings.warn(
            f"{count:,} of the new texts are unknown, because {encoder.identity.described()} "
            "cannot read them; for other scripts, make the result with a multilingual --model",
            stacklevel=4,
        )
    return vectors

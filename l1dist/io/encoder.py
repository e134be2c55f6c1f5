"""Texts as unit vectors, by a model of sentence-transformers on the CPU."""

import importlib.util
import multiprocessing
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from l1dist.errors import InputError, SettingsError

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# Its vector tells whether two models of one name are the same, as a retrained folder's is not.
PROBE = "A few words that every model is asked to embed."

_loaded = threading.local()  # a tokenizer serves one thread at a time


@dataclass(frozen=True)
class Encoded:
    vectors: np.ndarray
    cut: int  # how many of the texts were longer than the model reads
    probe: list[float]


def require() -> None:
    if importlib.util.find_spec("sentence_transformers") is None:
        raise SettingsError(
            "embedding texts needs the extra `text`; install it with: pip install 'l1dist[text]'"
        )


def model_name(name: str | None) -> str:
    """The one spelling of a model: a folder's absolute path, or its name on the hub."""
    if name is None:
        return DEFAULT_MODEL
    if os.path.isdir(folder := os.path.expanduser(name)):
        return os.path.realpath(folder)
    return DEFAULT_MODEL if DEFAULT_MODEL.endswith(f"/{name}") else name


def same_model(probe: Sequence[float], other: Sequence[float]) -> bool:
    return len(probe) == len(other) and bool(np.dot(probe, other) > 0.9999)


def encode(name: str, texts: Sequence[str]) -> Encoded:
    model = _load(name)
    options = {"normalize_embeddings": True, "show_progress_bar": False}
    vectors = model.encode([*texts, PROBE], **options).astype(np.float32)
    if not np.isfinite(vectors).all():
        raise InputError(f"the model {name} gave NaN or infinity; choose another --model")
    limit = model.max_seq_length or np.inf
    # A token is at least a byte, so shorter texts need not be tokenised again.
    long = [text for text in texts if len(text.encode()) + 4 > limit]
    tokens = model.tokenizer(long, verbose=False)["input_ids"] if long else []
    return Encoded(vectors[:-1], sum(len(ids) > limit for ids in tokens), vectors[-1].tolist())


def _load(name: str) -> Any:
    if getattr(_loaded, "name", None) != name:
        require()
        from sentence_transformers import SentenceTransformer
        from tqdm.std import tqdm
        from transformers.utils import logging

        logging.disable_progress_bar()
        if multiprocessing.parent_process():  # a killed worker would leak tqdm's own semaphore
            tqdm.set_lock(threading.RLock())
        try:
            _loaded.model, _loaded.name = SentenceTransformer(name, device="cpu"), name
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(
                f"cannot load the model {name} ({str(error).splitlines()[0]}); check its name. "
                f"Without a network, run `hf download {name} --local-dir FOLDER` on a machine that "
                "has one, copy the folder here, and give it as --model"
            ) from None
    return _loaded.model

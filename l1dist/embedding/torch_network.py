"""Any model of sentence-transformers, on the device that the library picks."""

import multiprocessing
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer
from tqdm.std import tqdm
from transformers.utils import logging

from l1dist.embedding import hub
from l1dist.embedding.network import Window
from l1dist.embedding.windows import MOST_TOKENS
from l1dist.errors import InputError

# The tokens of one batch, padding included.
CPU_BATCH_TOKENS = 1024
GPU_BATCH_TOKENS = 16_384


class TorchNetwork:
    """A `Network` whose batches hold windows of nearly one length. PyTorch chooses its threads."""

    def __init__(self, name: str, prompt: str | None) -> None:
        self._model = _load(name)
        is_on_cpu = self._model.device.type == "cpu"
        self._batch_tokens = CPU_BATCH_TOKENS if is_on_cpu else GPU_BATCH_TOKENS
        if prompt is None:
            prompt = self._model.prompts.get(self._model.default_prompt_name) or ""
        self.prompt = prompt
        self.max_tokens = int(min(self._model.max_seq_length or MOST_TOKENS, MOST_TOKENS))
        theirs = getattr(self._model, "tokenizer", None)
        theirs = getattr(theirs, "tokenizer", theirs)  # a model of images has a processor round it
        self.tokenizer = _own_copy(theirs, name)
        self.unknown_token: int | None = getattr(theirs, "unk_token_id", None)

    def embed(self, windows: Sequence[Window], threads: int) -> np.ndarray:
        lengths = np.array([len(window.tokens) for window in windows])
        batches = list(_batches_by_length(lengths, self._batch_tokens))
        outputs = [
            self._model.encode(
                [windows[at].text for at in batch],
                prompt=self.prompt,
                batch_size=len(batch),
                show_progress_bar=False,
            )
            for batch in batches
        ]
        vectors = np.concatenate(outputs, dtype=np.float32)
        return vectors[np.argsort(np.concatenate(batches))]


def _load(name: str) -> Any:
    logging.disable_progress_bar()
    if multiprocessing.parent_process():  # a killed worker would leak tqdm's own semaphore
        tqdm.set_lock(threading.RLock())
    try:
        # In half precision every step rounds, so the vectors would depend on the device.
        return SentenceTransformer(name, model_kwargs={"dtype": torch.float32})
    except Exception as error:  # each library that reads a model's files has errors of its own
        on_hub = "NAME" if os.path.isabs(name) else name
        remedy = (
            f"run `hf download {on_hub} --local-dir FOLDER` on a machine that has one, copy the "
            "folder here, and give it as --model"
        )
        raise hub.explained(error, name, remedy) from None


def _own_copy(theirs: Any, name: str) -> Tokenizer:
    """Return a copy of the model's tokenizer that neither pads nor truncates."""
    original = getattr(theirs, "backend_tokenizer", theirs)
    if not isinstance(original, Tokenizer):
        raise InputError(
            f"the model {name} has no tokenizer of the library `tokenizers`, so long and "
            "unreadable texts cannot be found; choose a --model that has a tokenizer.json"
        )
    copy = Tokenizer.from_str(original.to_str())
    copy.no_padding()
    copy.no_truncation()
    return copy


def _batches_by_length(lengths: np.ndarray, batch_tokens: int) -> Iterator[np.ndarray]:
    """Yield the positions of the windows of each batch, the longest windows first."""
    order = np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(order):
        longest = max(1, lengths[order[start]])
        size = max(1, batch_tokens // longest)
        yield order[start : start + size]
        start += size

"""The default model in ONNX Runtime, which gives the vectors of sentence-transformers."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from l1dist.embedding import hub
from l1dist.embedding.network import Window
from l1dist.errors import InputError

# The model's export to ONNX. With a fixed revision, a cached copy is used without any request.
REPOSITORY = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
MAX_TOKENS = 256
# A batch has about this many tokens, so that its activations stay in the processor's cache.
BATCH_TOKENS = 1024


class OnnxNetwork:
    """A `Network` whose batches hold windows of one length, so that nothing is padded."""

    def __init__(self, prompt: str, *, int8: bool) -> None:
        vocabulary = hub.download(REPOSITORY, REVISION, "tokenizer.json")
        file_name = "onnx/model_quantized.onnx" if int8 else "onnx/model.onnx"
        weights = hub.download(REPOSITORY, REVISION, file_name)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a batch for each core is faster than shared batches
        try:
            self.tokenizer = Tokenizer.from_file(vocabulary)
            self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        except Exception as error:  # neither library has a narrower class for its errors
            raise InputError(
                f"cannot load the default model ({error}); if its files are damaged, fetch them "
                f"again with `hf download {REPOSITORY} tokenizer.json {file_name} --revision "
                f"{REVISION} --force-download`"
            ) from None
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.unknown_token: int | None = self.tokenizer.token_to_id("[UNK]")
        self.max_tokens = MAX_TOKENS
        self.prompt = prompt

    def embed(self, windows: Sequence[Window], threads: int) -> np.ndarray:
        lengths = np.array([len(window.tokens) for window in windows])
        batches = list(_batches_of_equal_length(lengths))
        inputs = [np.array([windows[at].tokens for at in batch], np.int64) for batch in batches]
        if threads > 1 and len(batches) > 1:
            with ThreadPoolExecutor(threads) as pool:
                outputs = list(pool.map(self._mean_of_tokens, inputs))
        else:
            outputs = [self._mean_of_tokens(tokens) for tokens in inputs]
        return np.concatenate(outputs)[np.argsort(np.concatenate(batches))]

    def _mean_of_tokens(self, tokens: np.ndarray) -> np.ndarray:
        feed = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
        }
        return self._session.run(None, feed)[0].mean(axis=1)


def _batches_of_equal_length(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the positions of the windows of each batch."""
    for length in np.unique(lengths):
        positions = np.flatnonzero(lengths == length)
        size = max(1, BATCH_TOKENS // length)
        for start in range(0, len(positions), size):
            yield positions[start : start + size]

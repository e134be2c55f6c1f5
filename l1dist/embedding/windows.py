"""Long texts, cut into windows that the model can read."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from l1dist.embedding.network import Network, Window
from l1dist.errors import SettingsError

# This many tokens of a text are read, which is about 25 pages of English.
MOST_TOKENS = 16_384
# A window's first and last words may need more tokens once they are cut from their text.
SPARE_TOKENS = 4

_SENTENCE_END = re.compile(r"[.!?]\s|[\n。！？]")


@dataclass(frozen=True)
class SplitText:
    windows: list[Window]
    is_cut: bool  # whether the text has more than `MOST_TOKENS`, so that parts were left out


def whole_texts(network: Network, texts: Sequence[str]) -> list[Window]:
    """Return each text as one window, though it may have more tokens than the network reads."""
    encodings = network.tokenizer.encode_batch_fast([network.prompt + text for text in texts])
    return [Window(text, found.ids) for text, found in zip(texts, encodings, strict=True)]


def room_for_text(network: Network) -> int:
    """Return how many tokens of a long text fit into a window, beside the prompt."""
    taken = len(network.tokenizer.encode(network.prompt).ids)
    if taken > network.max_tokens // 2:
        raise SettingsError(
            f"--prompt takes {taken:,} of the {network.max_tokens:,} tokens that the model reads "
            "at once; shorten it to less than half of them"
        )
    return network.max_tokens - taken - SPARE_TOKENS


def split(network: Network, whole: Window) -> SplitText:
    """Return the windows of a text. A text that the network can read at once is one window.

    The windows of a longer text are about half as long as they could be, since a model pays
    little heed to the end of a full one. That also leaves room to start each with a sentence. Of
    a text with more than `MOST_TOKENS`, evenly spaced windows are kept, from its start to its end.
    """
    if len(whole.tokens) <= network.max_tokens:
        return SplitText([whole], is_cut=False)
    offsets = network.tokenizer.encode(whole.text, add_special_tokens=False).offsets
    token_starts = np.array([start for start, _ in offsets])
    count = math.ceil(len(offsets) / (room_for_text(network) // 2))
    starts = token_starts[_first_tokens(whole.text, token_starts, count)]
    stops = [*starts[1:], len(whole.text)]
    kept = min(count, math.ceil(count * MOST_TOKENS / len(offsets)))
    chosen = np.linspace(0, count - 1, kept).round().astype(int)
    parts = whole_texts(network, [whole.text[starts[part] : stops[part]] for part in chosen])
    windows = [Window(part.text, part.tokens[: network.max_tokens]) for part in parts]
    return SplitText(windows, is_cut=kept < count)


def _first_tokens(text: str, token_starts: np.ndarray, count: int) -> np.ndarray:
    """Return the first token of each of `count` windows: evenly spaced, or at a sentence nearby."""
    step = len(token_starts) / count
    even = (np.arange(count) * step).astype(int)
    ends = [found.start() + 1 for found in _SENTENCE_END.finditer(text)]
    sentences = np.concatenate([[0], np.searchsorted(token_starts, ends)]).astype(int)
    midpoints = (sentences[:-1] + sentences[1:]) / 2
    nearest = sentences[np.searchsorted(midpoints, even)]
    return np.where(np.abs(nearest - even) < step / 3, nearest, even)

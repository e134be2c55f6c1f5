"""Long texts, cut into windows that the model can read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from l1dist.embedding.network import Network, Window
from l1dist.errors import SettingsError

# This many tokens of a text are read, which is about 25 pages of English.
MOST_TOKENS = 16_384
# A window's first and last words may need more tokens once they are cut from their text.
SPARE_TOKENS = 4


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
    """Return the windows of a text, which have about the same length.

    Of a text with more than `MOST_TOKENS`, evenly spaced windows are kept, from its start to its
    end.
    """
    if len(whole.tokens) <= network.max_tokens:
        return SplitText([whole], is_cut=False)
    offsets = network.tokenizer.encode(whole.text, add_special_tokens=False).offsets
    room = room_for_text(network)
    count = math.ceil(len(offsets) / room)
    starts = [offsets[len(offsets) * part // count][0] for part in range(count)]
    stops = [*starts[1:], len(whole.text)]
    kept = min(count, math.ceil(MOST_TOKENS / room))
    chosen = np.linspace(0, count - 1, kept).round().astype(int)
    parts = whole_texts(network, [whole.text[starts[part] : stops[part]] for part in chosen])
    windows = [Window(part.text, part.tokens[: network.max_tokens]) for part in parts]
    return SplitText(windows, is_cut=kept < count)

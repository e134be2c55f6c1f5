"""Which texts a model cannot read, as its vocabulary shows.

An English model turns Thai, emoji and much Chinese into its unknown token, and spells Russian or
Arabic letter by letter. The vectors of such texts say next to nothing about their meaning.
"""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import regex

from l1dist.embedding.network import Network, Window
from l1dist.io.table_reader import quoted

# A model reads a script if its vocabulary has this many pieces of several letters in it. In a
# script that has a character for each word, this many single characters do as well.
FEWEST_PIECES = 50
FEWEST_CHARACTERS = 1000
# Up to this share of a table's distinct texts, or this many, may be unreadable and end as unknown.
MOST_UNREADABLE_SHARE = 0.2
FEW_UNREADABLE = 3
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

# A script without spaces is taken to have a word in every few characters. In any other script a
# lone letter is no word, since it is often a sign, as μ is.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}"
_WORD = regex.compile(
    r"(?V1)\p{Han}{1,2}|[\p{Hiragana}\p{Katakana}][\p{Hiragana}\p{Katakana}ー]{0,2}"
    r"|\p{Line_Break=Complex_Context}{1,5}"
    rf"|[\p{{L}}--[{_UNSPACED}]][\p{{L}}\p{{M}}--[{_UNSPACED}]]+"
)


class Readability:
    """Judges texts by the vocabulary of one network."""

    def __init__(self, network: Network) -> None:
        self._tokenizer = network.tokenizer
        self._unknown = network.unknown_token

    def can_read(self, whole: Window) -> bool:
        """Return whether the model reads at least half of the words of a text.

        Emoji and other signs count only in a text that has no words.
        """
        text = whole.text
        if text.isascii() and self._unknown not in whole.tokens:
            return bool(text)
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        is_lost = np.zeros(len(text), bool)
        for token, (start, stop) in zip(encoding.ids, encoding.offsets, strict=True):
            if token == self._unknown:
                is_lost[start:stop] = True
        words = list(_WORD.finditer(text))
        if not words:
            return bool(encoding.ids) and not is_lost.any()
        read = sum(self._knows_script(word[0]) and not is_lost[word.start()] for word in words)
        return 2 * read >= len(words)

    def _knows_script(self, word: str) -> bool:
        script = _script(word[0])
        return script == "LATIN" or script in self._known_scripts

    @cached_property
    def _known_scripts(self) -> set[str]:
        tokens = [[token] for token in range(self._tokenizer.get_vocab_size())]
        decoded = {piece.strip("# ") for piece in self._tokenizer.decode_batch(tokens)}
        pieces = [piece for piece in decoded if piece[:1].isalpha()]
        long = Counter(_script(piece[0]) for piece in pieces if len(piece) > 1)
        single = Counter(_script(piece) for piece in pieces if len(piece) == 1)
        by_pieces = {script for script, count in long.items() if count >= FEWEST_PIECES}
        by_characters = {script for script, count in single.items() if count >= FEWEST_CHARACTERS}
        return by_pieces | by_characters


def too_many_unreadable(texts: Sequence[str], readable: np.ndarray, model: str) -> str | None:
    """Return a message if the model cannot read more than a few of these distinct texts."""
    unreadable = np.flatnonzero(~readable)
    tolerated = max(MOST_UNREADABLE_SHARE * len(texts), FEW_UNREADABLE)
    if readable.any() and len(unreadable) <= tolerated:
        return None
    example = "" if model == MULTILINGUAL_MODEL else f", such as {MULTILINGUAL_MODEL}"
    return (
        f"the model {model} cannot read {len(unreadable) / len(texts):.0%} of the texts, such as "
        f"{quoted(texts[unreadable[0]])}, whose script is not in its vocabulary, so their rows "
        f"would be unknown; choose a --model for their language{example}"
    )


def _script(letter: str) -> str:
    """Return the first word of a letter's name in Unicode, such as LATIN, THAI or CJK."""
    plain_letter = unicodedata.normalize("NFKC", letter)[0]
    return unicodedata.name(plain_letter, "").partition(" ")[0]

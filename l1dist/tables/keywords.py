"""The words that set each class apart: class-based TF-IDF, with no list of stop words."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import regex

KEYWORDS = 8
# Of each text this many characters are read, and of all classes together about this many.
TEXT_LENGTH = 500
ALL_LENGTH = 1_500_000
# What this share of the long texts have in common, such as a banner, does not count as read.
STOCK_SHARE = 0.1
STOCK_SAMPLE = 300
# The search for a text's own words ends after this many characters.
LONGEST_SEARCH = 50_000
# A keyword is in at least this many times the share of its class's texts as of the others'.
LIFT = 2.5
# So rare a word elsewhere is as good as absent there.
RARE = 0.005
# In every language the shortest words are mostly grammar, so one of fewer bytes counts for less.
FULL_WORD = 5
# A run of characters is part of a longer word if this share of its texts continue it alike.
CONTINUED = 0.8

_IDEOGRAPHS = r"\p{Han}\p{Hiragana}"
_SOUTHEAST_ASIAN = r"\p{Line_Break=Complex_Context}"
_KATAKANA = r"\p{Katakana}ー"
_LETTER = rf"[\p{{L}}\p{{M}}\p{{N}}\u200c\u200d--[{_IDEOGRAPHS}{_SOUTHEAST_ASIAN}{_KATAKANA}]]"
_WORD = regex.compile(rf"(?V1){_LETTER}+(?:['’]{_LETTER}+)?|[{_KATAKANA}]+")
# Scripts without spaces, and how many characters a word of each is taken to have.
_UNSPACED = [
    (regex.compile(f"[{_IDEOGRAPHS}]+"), range(2, 5)),
    (regex.compile(f"[{_SOUTHEAST_ASIAN}]+"), range(3, 9)),
]
# A Thai or Lao vowel that is written first belongs with the next character.
_CHARACTER = regex.compile(r"\p{Logical_Order_Exception}?\X")
_ASIAN_PUNCTUATION = regex.compile("[。、，！？：]")
_PARTICLE = regex.compile(r"\p{Hiragana}")


def keywords(classes: Sequence[Sequence[str]]) -> list[list[str]]:
    """The keywords of each class, best first, from a sample of its texts in random order."""
    share = max(ALL_LENGTH // max(len(classes), 1), 2 * TEXT_LENGTH)
    samples = [_first_texts(texts, share) for texts in classes]
    stock = _stock_phrases(samples)
    counted = [_counts([_excerpt(text, stock) for text in sample]) for sample in samples]
    total: Counter[str] = Counter()
    for found, _ in counted:
        total.update(found)
    everyone = sum(read for _, read in counted)
    return [_best(found, read, total, everyone) for found, read in counted]


def words(text: str) -> set[str]:
    """The words of a text, and where a script has no spaces, all that may be words."""
    text = _plain(text[:TEXT_LENGTH])
    return _spaced(text).union(map("".join, _runs(text)))


def _first_texts(texts: Sequence[str], length: int) -> list[str]:
    """Return the first texts that are not empty, until about `length` characters will be read."""
    taken = []
    for text in filter(None, texts):
        taken.append(text)
        length -= min(len(text), TEXT_LENGTH)
        if length < 0:
            break
    return taken


def _phrases(text: str) -> dict[str, None]:
    """Return in order the distinct stretches of a text between spaces or Asian punctuation."""
    return dict.fromkeys(_ASIAN_PUNCTUATION.sub(" ", text[:LONGEST_SEARCH]).split())


def _stock_phrases(samples: list[list[str]]) -> set[str]:
    """Return the phrases that many of the long texts have, as those of a banner or a form."""
    long = [text for sample in samples for text in sample if len(text) > TEXT_LENGTH]
    chosen = long[:: max(1, len(long) // STOCK_SAMPLE)]
    counts = Counter(chain.from_iterable(map(_phrases, chosen)))
    fewest = max(2, STOCK_SHARE * len(chosen))
    return {phrase for phrase, count in counts.items() if count >= fewest}


def _excerpt(text: str, stock: set[str]) -> str:
    """Return the start of a text, as far as it takes to hold `TEXT_LENGTH` of its own phrases."""
    if len(text) <= TEXT_LENGTH:
        return text
    taken = []
    left = TEXT_LENGTH
    for phrase in _phrases(text):
        taken.append(phrase[:TEXT_LENGTH])
        if phrase not in stock:
            left -= len(phrase) + 1
        if left <= 0:
            break
    return " ".join(taken)


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("İ", "i").lower()


def _spaced(text: str) -> set[str]:
    return {word for word in _WORD.findall(text) if len(word) > 1 and not word.isdigit()}


def _runs(text: str) -> Iterator[tuple[str, ...]]:
    """Each run of characters that may be a word of a script without spaces."""
    if text.isascii():
        return
    for script, lengths in _UNSPACED:
        for stretch in script.findall(text):
            letters = tuple(_CHARACTER.findall(stretch))
            for length in lengths:
                yield from zip(*(letters[start:] for start in range(length)), strict=False)


def _counts(texts: Sequence[str]) -> tuple[Counter[str], int]:
    """Return how many of the texts have each word, and how many texts there are."""
    read = [_plain(text) for text in texts]
    found = Counter(chain.from_iterable(map(_spaced, read)))
    runs = Counter(chain.from_iterable(set(_runs(text)) for text in read))
    runs = Counter({run: n for run, n in runs.items() if _may_be_word(run, n, len(read))})
    parts_of_longer: set[tuple[str, ...]] = set()
    for run, count in runs.items():
        parts_of_longer.update(
            part for part in (run[1:], run[:-1]) if count >= CONTINUED * runs[part]
        )
    found.update({"".join(run): n for run, n in runs.items() if run not in parts_of_longer})
    return found, len(read)


def _may_be_word(run: tuple[str, ...], count: int, texts: int) -> bool:
    """Return whether a run of characters, found in `count` of so many texts, may be a word."""
    # Japanese writes its grammar in hiragana, so a word is taken to have none at either end.
    return count >= _least(texts) and not _PARTICLE.search(run[0] + run[-1])


def _least(texts: int) -> int:
    """Return in how many of a class's texts a word must be. One among many says nothing."""
    return 2 if texts > 2 else 1


def _best(found: Counter[str], texts: int, total: Counter[str], everyone: int) -> list[str]:
    """Return one class's keywords.

    `found` counts each word in the class's `texts`, and `total` in those of `everyone`.
    """
    least = _least(texts)
    others = max(everyone - texts, 1)
    scores = {}
    for word, count in found.items():
        share = count / texts
        elsewhere = (total[word] - count) / others
        if count >= least and share >= LIFT * elsewhere:
            weight = share * min(len(word.encode()) / FULL_WORD, 1)
            scores[word] = weight**0.5 * math.log(share / (elsewhere + RARE) + 1)
    chosen: list[str] = []
    for word in sorted(scores, key=lambda word: (-scores[word], word)):
        if not any(_alike(word, other) for other in chosen):
            chosen.append(word)
        if len(chosen) == KEYWORDS:
            break
    return chosen


def _alike(one: str, other: str) -> bool:
    """Whether two words are forms of one, or overlapping runs of one phrase."""
    if _WORD.fullmatch(one) or _WORD.fullmatch(other):
        short, long = sorted((one, other), key=len)
        return len(short) > 3 and long.startswith(short) and len(long) - len(short) <= 3
    overlap = min(len(one), len(other), 2 if _UNSPACED[0][0].match(one) else 4)
    return any(one[at : at + overlap] in other for at in range(len(one) - overlap + 1))

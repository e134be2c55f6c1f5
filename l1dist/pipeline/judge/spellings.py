"""What the names of classes suggest. The rows decide: see `classes`."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator

_MISSING = re.compile(
    r"nan|none|null|nil|nat|n ?a|n d|unk|unknown|un(label+ed|assigned|defined|annotated|classified)"
    r"|(no|not) (label|label+ed|assigned|set)|missing|blank|empty|unset|unsure"
    r"|tbd|to ?do|pending|skip(ped)?|ignored?|"
)
_SENTINEL = re.compile(r"(-(1|9+|100)|99+|127|255|65535)(\.0)?")
_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[^\W\d_]+")
LONGEST = 80  # longer names are not searched for typos


def missing(names: list[str]) -> list[bool]:
    """Whether each is written for "no label": a usual word, or a number far from any other."""
    numbers = {name: float(name) for name in names if re.fullmatch(r"-?\d{1,18}(\.0)?", name)}
    second = sorted([0.0, 0.0, *numbers.values()])[-2]
    stray = {
        name
        for name, number in numbers.items()
        if _SENTINEL.fullmatch(name) and not 0 < number <= 2 * second
    }
    words = (" ".join(re.findall(r"[^\W_]+", name.casefold())) for name in names)
    return [n in stray or bool(_MISSING.fullmatch(w)) for n, w in zip(names, words, strict=True)]


def is_answer(name: str) -> bool:
    """Whether a word for "no label" is also a usual name for a broad class."""
    return name.casefold() in ("none", "na", "n/a", "nil", "empty", "-1")


def plain(name: str) -> str:
    """Without case, accents, a closing stop, or a difference between spaces, `_` and `-`."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    name = re.sub("[\u0300-\u036f]", "", letters)
    if re.search(r"[^\W\d]", name) is None:
        return name.removesuffix(".")
    return re.sub(r"(?<=\w)[-\s_]+(?=[^\W\d])|(?<=[^\W\d])[\s_]+(?=\d)", "", name).rstrip(".,;:! ")


def variants(names: list[str], *, only_case: bool) -> Iterator[tuple[int, int]]:
    """The pairs of classes that read the same."""
    groups = defaultdict(list)
    for code, name in enumerate(names):
        groups[name.casefold() if only_case else plain(name)].append(code)
    for codes in groups.values():
        yield from itertools.combinations(codes, 2)


def slips(names: list[str]) -> Iterator[tuple[int, int]]:
    """The pairs of classes that are one slip of the fingers apart."""
    groups = defaultdict(set)
    for code, name in enumerate(map(str.casefold, names)):
        if len(name) <= LONGEST:
            for at in range(len(name) + 1):
                # Digits stay in the key, so numbered classes make no pairs.
                if not name[at : at + 1].isdigit():
                    groups[name[:at] + name[at + 1 :]].add(code)
    pairs = {pair for codes in groups.values() for pair in itertools.combinations(sorted(codes), 2)}
    return (pair for pair in sorted(pairs) if _is_slip(names[pair[0]], names[pair[1]]))


def _is_slip(first: str, second: str) -> bool:
    """One letter changed, added or moved on, in a word: not `B cell`, `CD4+` or `stage III`."""
    longer, other = sorted((first, second), key=len, reverse=True)
    a, b = longer.lower(), other.lower()
    start = next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), len(b))
    a, b = a[start:], b[start:]
    one = a[1:] == b or (a[1:] == b[1:] and b[:1].isalpha()) or a[1::-1] + a[2:] == b
    word = next((m[0] for m in _WORD.finditer(longer) if m.start() <= start < m.end()), "")
    return bool(a) and one and len(word) >= 3 and not re.fullmatch("[IVX]+|[ivx]+", word)


def joins(names: list[str]) -> Iterator[tuple[int, list[int]]]:
    """Each class whose name is a list of other classes, with those."""
    codes = {name: code for code, name in enumerate(names)}
    for code, name in enumerate(names):
        parts = [part.strip() for part in re.split("[,;|]", name)]
        if len(parts) > 1 and all(part in codes for part in parts):
            yield code, [codes[part] for part in parts]

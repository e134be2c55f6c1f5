"""What the names of classes suggest, such as that two are one class or that one means "no label".

These are only suspicions, which the checks test against the rows. A class is given by its code,
which is its position in the list of names.
"""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Context, Decimal

# Words and numbers that people write for a missing value.
_MISSING = re.compile(
    r"nan|none|null|nil|nat|n ?a|n d|unk|unknown|un(label+ed|assigned|defined|annotated|classified)"
    r"|(no|not) (label|label+ed|assigned|set)|missing|blank|empty|unset|unsure"
    r"|tbd|to ?do|pending|skip(ped)?|ignored?|"
)
_SENTINEL = re.compile(r"(-(1|9+|100)|99+|127|255|65535)(\.0)?")
# A word, also as part of a name in camel case.
_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[^\W\d_]+")
_VERDICT = re.compile(
    r"ok(ay)?|y(es)?|no?|x|true|false|(in)?correct|right|wrong|good|fine|same|keep|agreed?"
    r"|(accept|approv|confirm|reject)(ed?)?|[✓✔✅☑👍✗✘❌]\ufe0f?"
)
# Quotes, brackets or Markdown on both sides of a name. A closing +, - or # may be part of it.
_MARKS = "*_`~'\"\u2018\u2019“”„«»"
_WRAPPED = re.compile(
    rf"[{_MARKS}\[({{<]+\s*(.*?[^\W_][+#-]*)[.\s]*[{_MARKS}\])}}>]+\.?", re.DOTALL
)
# A bullet, a heading's mark or a spreadsheet's apostrophe before a word, and a stop after it.
_OPENING = re.compile(r"^(?:[-*•#]+\s+|[#'])(?=[^\W\d])")
_CLOSING = ".,;:!? "
_NUMBER = re.compile(r"[-+]?[0-9]{1,30}([.,][0-9]{1,30})?(e[-+]?[0-9]{1,3})?")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DATE = re.compile(
    rf"\d+([-/.])\d+\1\d+([ t][\d:]+)?|\d+[-. ]+{_MONTH}([-. ]\d+)?|{_MONTH}[-. ]\d+", re.IGNORECASE
)
# What tools put between several labels. Only the first kind is seldom part of a name.
_SEPARATORS = re.compile(r"[,;|\t\n]|(?<=\w)#+(?=\w)")
_CONJUNCTIONS = re.compile(r"[/\\+&]|\s+and\s+")
_REMARK_BORDER = re.compile(r"[:()\[\]=]|[.,]\s|\s[-–—]+\s")
# A gap or hyphen before a letter, or a gap between a letter and a digit.
_GAP = re.compile(r"(?<=\w)[-\s]+(?=[^\W\d])|(?<=[^\W\d])\s+(?=\d)")
_ROMAN_NUMERAL = re.compile("[IVX]+|[ivx]+")
LONGEST = 80  # longer names are not searched for typos


def missing(names: list[str]) -> list[bool]:
    """Return whether each name may mean "no label": a usual word, or a number such as 999."""
    sentinels = _sentinel_numbers(names)
    found = []
    for name in names:
        words = " ".join(re.findall(r"[^\W_]+", name.casefold()))
        found.append(name in sentinels or bool(_MISSING.fullmatch(words)))
    return found


def _sentinel_numbers(names: list[str]) -> set[str]:
    """Return the names such as −1 or 255 that are negative, or far above the other numbers."""
    numbers = {name: float(name) for name in names if re.fullmatch(r"-?\d{1,18}(\.0)?", name)}
    second_largest = sorted([0.0, 0.0, *numbers.values()])[-2]
    return {
        name
        for name, number in numbers.items()
        if _SENTINEL.fullmatch(name) and (number < 0 or number > 2 * second_largest)
    }


def is_answer(name: str) -> bool:
    """Return whether a word for "no label" is also a usual name for a broad class."""
    return name.casefold() in ("none", "na", "n/a", "nil", "empty", "-1")


def is_verdict(name: str) -> bool:
    """Return whether a name is a reviewer's verdict on a suggestion, such as `ok` or a tick."""
    return bool(_VERDICT.fullmatch(plain(name)))


def is_date(name: str) -> bool:
    """Return whether a name is a date, as a spreadsheet makes of the code `1-2`."""
    return bool(_DATE.fullmatch(name))


def bare(name: str) -> str:
    """Return a name without what surrounds it, and with one kind of gap between its words.

    No two real classes differ only in that.
    """
    wrapped = _WRAPPED.fullmatch(name)
    inner = wrapped[1] if wrapped else _OPENING.sub("", name)
    return re.sub(r"(?:\s|\\?_)+", " ", inner)


def plain(name: str) -> str:
    """Return a bare name without case, accents, closing stop or gaps. A number gives its value."""
    decomposed = unicodedata.normalize("NFKD", bare(name).casefold())
    name = re.sub("[\u0300-\u036f]", "", decomposed)  # These are the combining accents.
    if _NUMBER.fullmatch(name):
        value = Decimal(name.replace(",", "."))
        return str(value.normalize(Context(prec=60)))
    has_letters = re.search(r"[^\W\d]", name) is not None
    if not has_letters:
        return name.removesuffix(".")
    return _GAP.sub("", name).rstrip(_CLOSING)


def variants(names: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the pairs of classes whose plain names are equal."""
    groups = defaultdict(list)
    for code, name in enumerate(names):
        groups[plain(name)].append(code)
    for codes in groups.values():
        yield from itertools.combinations(codes, 2)


def extensions(names: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the pairs where one name is the other with a remark: `Label: cat` or `cat (sure)`."""
    code_of = {plain(name): code for code, name in enumerate(names)}
    for code, name in enumerate(names):
        parts = [plain(part.strip()) for part in _REMARK_BORDER.split(name) if part.strip()]
        others = {code_of[part] for part in parts if part in code_of} - {code}
        if len(others) == 1:
            other = others.pop()
            yield min(code, other), max(code, other)


def slips(names: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the pairs of classes whose names are one typo apart."""
    # Such names become equal once each has lost at most one letter, so only those are compared.
    groups = defaultdict(set)
    for code, name in enumerate(map(str.casefold, names)):
        if len(name) > LONGEST:
            continue
        groups[name].add(code)
        for at, letter in enumerate(name):
            if not letter.isdigit():  # Numbered classes make no pairs.
                groups[name[:at] + name[at + 1 :]].add(code)
    pairs = {pair for codes in groups.values() for pair in itertools.combinations(sorted(codes), 2)}
    for first, second in sorted(pairs):
        if _is_typo(names[first], names[second]):
            yield first, second


def is_no_accident(slip: str, name: str) -> bool:
    """Return whether two names that are one typo apart would hardly be so close by chance.

    That holds for long names and for swapped letters, but not for `cat` and `bat`.
    """
    return len(name) > 5 or sorted(slip) == sorted(name)


def _is_typo(first: str, second: str) -> bool:
    """Return whether the names differ by one letter that was added, changed or swapped.

    The letter must be in a word of three or more, so `B cell`, `CD4+` and `stage III` are no typos.
    """
    longer, shorter = sorted((first, second), key=len, reverse=True)
    start = _common_start(longer.lower(), shorter.lower())
    rest = longer.lower()[start:]
    other_rest = shorter.lower()[start:]
    if not rest:
        return False
    is_added = rest[1:] == other_rest
    is_changed = rest[1:] == other_rest[1:] and other_rest[:1].isalpha()
    is_swapped = rest[:2][::-1] + rest[2:] == other_rest
    if not (is_added or is_changed or is_swapped):
        return False
    word = _word_at(longer, start)
    return len(word) >= 3 and not _ROMAN_NUMERAL.fullmatch(word)


def _common_start(first: str, second: str) -> int:
    """Return how many leading characters two names share."""
    for position, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return position
    return min(len(first), len(second))


def _word_at(name: str, position: int) -> str:
    """Return the word that has the letter at `position`, or "" if that is in no word."""
    for word in _WORD.finditer(name):
        if word.start() <= position < word.end():
            return word[0]
    return ""


def joins(names: list[str]) -> Iterator[tuple[int, list[int]]]:
    """Yield each class whose name is a list of other classes, with the codes of those."""
    codes = {bare(name): code for code, name in enumerate(names)}
    for code, name in enumerate(names):
        parts = _parts(name, _SEPARATORS)
        if len(parts) > 1 and all(part in codes for part in parts):
            yield code, [codes[part] for part in parts]


def unsplit(names: list[str]) -> list[int]:
    """Return the tags that look like several, among labels of which none has several tags.

    Such a name is made of other tags, or shares the items of a list with other names.
    """
    known = {bare(name) for name in names}
    items_by_code = [_parts(name, _SEPARATORS) for name in names]
    uses = Counter(item for items in items_by_code for item in set(items))

    def are_known_tags(parts: list[str]) -> bool:
        return len(parts) > 1 and known.issuperset(parts)

    found = []
    for code, name in enumerate(names):
        items = items_by_code[code]
        shares_items = len(items) > 1 and any(uses[item] > 1 for item in items)
        joins_tags = are_known_tags(_parts(name, _CONJUNCTIONS)) or are_known_tags(name.split())
        if shares_items or joins_tags:
            found.append(code)
    return found


def _parts(name: str, separators: re.Pattern[str]) -> list[str]:
    """Return the bare names between the separators."""
    parts = (part.strip(" []{}()") for part in separators.split(name))
    return [bare(part) for part in parts if part]

"""What the names of classes suggest. The rows decide: see `classes`."""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Context, Decimal

_MISSING = re.compile(
    r"nan|none|null|nil|nat|n ?a|n d|unk|unknown|un(label+ed|assigned|defined|annotated|classified)"
    r"|(no|not) (label|label+ed|assigned|set)|missing|blank|empty|unset|unsure"
    r"|tbd|to ?do|pending|skip(ped)?|ignored?|"
)
_SENTINEL = re.compile(r"(-(1|9+|100)|99+|127|255|65535)(\.0)?")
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


def is_verdict(name: str) -> bool:
    """Whether a name is what a reviewer writes about a suggestion, such as `ok` or a tick."""
    return bool(_VERDICT.fullmatch(plain(name)))


def is_date(name: str) -> bool:
    """Whether a name is a date, as a spreadsheet makes of the code `1-2`."""
    return bool(_DATE.fullmatch(name))


def bare(name: str) -> str:
    """A name without what surrounds it, and with one kind of gap between its words.

    No two real classes differ only in that.
    """
    wrapped = _WRAPPED.fullmatch(name)
    inner = wrapped[1] if wrapped else _OPENING.sub("", name)
    return re.sub(r"(?:\s|\\?_)+", " ", inner)


def plain(name: str) -> str:
    """A bare name without case, accents, a closing stop or gaps. A number gives its value."""
    letters = unicodedata.normalize("NFKD", bare(name).casefold())
    name = re.sub("[\u0300-\u036f]", "", letters)
    if _NUMBER.fullmatch(name):
        return str(Decimal(name.replace(",", ".")).normalize(Context(prec=60)))
    if re.search(r"[^\W\d]", name) is None:
        return name.removesuffix(".")
    return re.sub(r"(?<=\w)[-\s]+(?=[^\W\d])|(?<=[^\W\d])\s+(?=\d)", "", name).rstrip(_CLOSING)


def variants(names: list[str]) -> Iterator[tuple[int, int]]:
    """The pairs of classes that read the same."""
    groups = defaultdict(list)
    for code, name in enumerate(names):
        groups[plain(name)].append(code)
    for codes in groups.values():
        yield from itertools.combinations(codes, 2)


def extensions(names: list[str]) -> Iterator[tuple[int, int]]:
    """The pairs of which one name is the other with a remark, as `Label: cat` or `cat (sure)`."""
    codes = {plain(name): code for code, name in enumerate(names)}
    for code, name in enumerate(names):
        parts = re.split(r"[:()\[\]=]|[.,]\s|\s[-–—]+\s", name)
        found = {codes.get(plain(part.strip()), code) for part in parts if part.strip()} - {code}
        if len(found) == 1:
            other = found.pop()
            yield min(code, other), max(code, other)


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
    codes = {bare(name): code for code, name in enumerate(names)}
    for code, name in enumerate(names):
        parts = _parts(name, _SEPARATORS)
        if len(parts) > 1 and all(part in codes for part in parts):
            yield code, [codes[part] for part in parts]


def unsplit(names: list[str]) -> list[int]:
    """The tags that look like several, among labels of which none has several tags.

    Such a name is made of other tags, or shares the items of a list with other names.
    """
    known = {bare(name) for name in names}
    lists = [_parts(name, _SEPARATORS) for name in names]
    uses = Counter(part for parts in lists for part in set(parts))
    found = []
    for code, name in enumerate(names):
        shares_items = len(lists[code]) > 1 and any(uses[part] > 1 for part in lists[code])
        readings = _parts(name, _CONJUNCTIONS), name.split()
        if shares_items or any(len(parts) > 1 and known.issuperset(parts) for parts in readings):
            found.append(code)
    return found


def _parts(name: str, separators: re.Pattern[str]) -> list[str]:
    parts = (part.strip(" []{}()") for part in separators.split(name))
    return [bare(part) for part in parts if part]

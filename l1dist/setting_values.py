"""Reading option values that have a syntax of their own, such as sizes and class shares.

A value that cannot be read raises a ValueError, whose message says how to write it.
"""

import math
import re
from collections.abc import Mapping
from typing import Any


def parse_size(text: str) -> int:
    """Return the bytes in a size such as 4GB or 512MiB."""
    size = r"(\d{1,20}(?:\.\d*)?(?:e\d\d?)?) *(?:([kmgt])(i?))?b?"
    match = re.fullmatch(size, text.strip().lower())
    if not match:
        raise ValueError("write a size such as 4GB or 512MiB")
    number, prefix, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))


def parse_address(text: str) -> str:
    """Return HOST:PORT, with the host 127.0.0.1 if `text` names none."""
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise ValueError("write HOST:PORT, such as 127.0.0.1:8787")
    return f"{host or '127.0.0.1'}:{port}"


def unlabelled_words(value: object) -> tuple[str, ...]:
    """One label or several, as text."""
    words = value if isinstance(value, list | tuple | set | None) else [value]
    return tuple(sorted({str(word) for word in words or ()}))


def parse_shares(value: object) -> str | dict[str, float]:
    """`equal`, `labels`, or positive shares by class name that sum to 1."""
    if isinstance(value, str) and value in ("equal", "labels"):
        return value
    usage = "write equal, labels, or positive shares such as cat=0.7,dog=0.3"
    pairs: list[tuple[Any, Any]]
    if isinstance(value, str):
        # Split after each number, so that class names may hold commas and equals signs.
        pair = r"(.+?)=\s*([-+.\deE]+)\s*(?:,|$)"
        pairs = [] if re.sub(pair, "", value) else re.findall(pair, value)
        pairs = [(name.strip(), share) for name, share in pairs]
    else:
        pairs = list(value.items()) if isinstance(value, Mapping) else []
    try:
        shares = {str(name): float(share) for name, share in pairs}
    except (TypeError, ValueError):
        raise ValueError(usage) from None
    if not shares or len(shares) < len(pairs) or not all(0 < s < math.inf for s in shares.values()):
        raise ValueError(usage)
    total = sum(shares.values())
    if abs(total - 1) > 0.02:  # room for shares rounded by hand, such as three times 0.33
        raise ValueError(f"the shares sum to {total:g}; make them sum to 1")
    return shares

"""Apostrophes that keep a spreadsheet from running a CSV cell, and a reader from trimming it.

Guarding can always be undone: `unguard(guard(text).strip(PADDING)) == text`. For that, a text that
looks guarded already gets one more apostrophe, so `'=x` becomes `''=x`. `'tis` stays as it is.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

# What the label reader trims from a cell: ASCII blanks, the no-break and the ideographic space,
# and the NULs that fixed-width exports leave.
PADDING = " \t\r\n\u00a0\u3000\0"
_RISKY_START = f"[-=+@{PADDING}]"
# Where Excel splits at ";", it ignores the quotes around a cell. A new cell then starts here.
_BREAK = r"([;\t\r\n])"
_RISKY_REST = r"""('*[ "]*[-=+@])"""
_NEGATIVE_NUMBER = r"^-[0-9]+(\.[0-9]+)?$"


def guard(cells: pa.Array) -> pa.Array:
    """Return the cells with `'` before a formula or a leading blank, and after a trailing one."""
    import pyarrow.compute as pc

    cells = pc.replace_substring_regex(cells, _BREAK + _RISKY_REST, r"\1'\2")
    start = pc.and_not(
        pc.match_substring_regex(cells, f"^'*{_RISKY_START}"),
        pc.match_substring_regex(cells, _NEGATIVE_NUMBER),
    )
    end = pc.match_substring_regex(cells, f"[{PADDING}]'*$")
    return pc.binary_join_element_wise(
        pc.if_else(start, "'", ""), cells, pc.if_else(end, "'", ""), ""
    )


def unguard(cells: pa.Array) -> pa.Array:
    """Return the cells without the apostrophes that `guard` adds. Others stay."""
    import pyarrow.compute as pc

    cells = pc.replace_substring_regex(cells, f"{_BREAK}'{_RISKY_REST}", r"\1\2")
    start = pc.match_substring_regex(cells, f"^'+{_RISKY_START}")
    cells = pc.if_else(start, pc.utf8_replace_slice(cells, 0, 1, ""), cells)
    return pc.replace_substring_regex(cells, f"([{PADDING}]'*)'$", r"\1")

"""Text files: UTF-8, or what a byte-order mark declares. Nothing is guessed.

A file that is compressed with gzip is unpacked as it is read.
"""

import codecs
import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO, Any

from l1dist.errors import InputError
from l1dist.store import files

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's mark, with which it starts
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@contextlib.contextmanager
def _open_bytes(path: str) -> Iterator[Any]:
    with files.opened(path) as file:
        is_packed = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        try:
            yield gzip.GzipFile(fileobj=file, mode="rb") if is_packed else file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{path} is cut short or damaged ({error}); copy it again") from None


@contextlib.contextmanager
def open_text(path: str, remedy: str) -> Iterator[IO[str]]:
    """The file's text, with its own line endings. `remedy` says how to save it as UTF-8."""
    with _open_bytes(path) as file:
        head = file.read(4)
        code = next((code for mark, code in _MARKS.items() if head.startswith(mark)), "utf-8-sig")
        if code == "utf-8-sig" and b"\0" in head:
            raise InputError(f"{path} line 1 is not UTF-8 text; {remedy}")
        file.seek(0)
        text = io.TextIOWrapper(file, code, newline="")
        try:
            yield text
        except UnicodeDecodeError:
            text.seek(0)
            text.reconfigure(errors="replace")
            line = next((at for at, line in enumerate(text, 1) if "\ufffd" in line), 1)
            name = code.removesuffix("-sig").upper()
            raise InputError(f"{path} line {line} is not {name} text; {remedy}") from None

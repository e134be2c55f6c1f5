"""The file of --answers: every question and its reply, one line a row. It only ever grows.

While a job asks, a folder beside the file holds that job's claim, and the questions that are under
way. If the job is killed, those may have been paid for. So they become lines without a reply.
"""

import contextlib
import csv
import hashlib
import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields

from l1dist.errors import InputError
from l1dist.io import formulas
from l1dist.io.text import changed
from l1dist.store import access, claims, files
from l1dist.store.work import SUFFIX

# Why a row was asked about.
SAMPLE = "sample"  # it helps to cover the rows, or the new ones
DOUBTFUL = "doubtful"  # the model would learn most from it
AUDIT = "audit"  # it was drawn at random, and its answer never teaches
LOST = "lost"  # the job ended while the question was under way

# A line shows so many characters of a text or a reply.
SHOWN = 1_000
# The last cell of a line that was written whole.
_LINE_END = re.compile(rb",(text-[0-9a-f]{16}|no-text)\r?\Z")
NO_TEXT = "no-text"


@dataclass(frozen=True)
class AnswerLine:
    """One line. The fields are the file's columns."""

    id: str
    label: str  # empty if the reply was no class; tags are written as `a|b`, and none as `[]`
    purpose: str
    text: str
    reply: str
    annotator: str
    drawn: str  # the stamp of the rows among which it was chosen, as in an audit form
    run: str  # names the rows and classes on whose budget it was asked
    digest: str  # of the whole text, as `digest_of` gives it


COLUMNS = [column.name for column in fields(AnswerLine)]


def digest_of(text: str | None) -> str:
    """Return what tells a row's text from any other."""
    if text is None:
        return NO_TEXT
    return f"text-{hashlib.blake2b(text.encode(), digest_size=8).hexdigest()}"


def shown(text: str) -> str:
    """Return the start of a text, on one line."""
    start = text[:SHOWN].encode(errors="replace").decode()  # JSON can hold half a character
    return " ".join(start.replace("\0", " ").split())


class AnswersFile:
    """The file at `path`, which need not exist yet. Nothing is written outside `appending`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._folder = path + SUFFIX
        self._under_way = files.join(self._folder, "under-way.csv")
        self._stored = _whole_lines(path)
        self.lines = _parse(self._stored, path)
        self._lost = self._read_lost()
        self.lines += self._lost

    @property
    def needs_mending(self) -> bool:
        """Whether a job has ended without clearing up. `appending` does that for it."""
        return bool(files.names(self._folder))

    @contextlib.contextmanager
    def appending(self, sources: Sequence[str]) -> Iterator[None]:
        """Keep other jobs away while the block runs, and mend what a killed job has left.

        Whoever cannot read all of `sources` cannot read the file.
        """
        claim = claims.Claim(self._folder, self.path)
        try:
            if _whole_lines(self.path) != self._stored or self._read_lost() != self._lost:
                raise changed(self.path)
            if files.is_local(self._folder):
                access.restrict(self._folder, files.on_disk([*sources, self.path]))
            self._stored = (self._stored or _as_csv([COLUMNS])) + _format(self._lost)
            self._lost = []
            with files.replacing(self.path, sources) as new, open(new, "wb") as file:
                file.write(self._stored)
            self.set_under_way([])
            yield
        finally:
            claim.release()
            with contextlib.suppress(OSError):
                os.rmdir(self._folder)  # only if it is empty

    def set_under_way(self, lines: Sequence[AnswerLine]) -> None:
        """Record the questions that are under way, as the lines that they leave if it ends here."""
        if lines:
            files.write(self._under_way, [_as_csv([COLUMNS]), _format(lines)])
        else:
            files.remove_file(self._under_way)

    def append(self, lines: Sequence[AnswerLine]) -> None:
        """Add lines, and return once they are safely stored."""
        if not lines:
            return
        content = _format(lines)
        if files.is_local(self.path):
            with open(self.path, "ab") as file:
                file.write(content)
            files.flush(self.path)
        else:  # an object cannot be added to
            self._stored += content
            files.write(self.path, [self._stored])
        self.lines += lines

    def _read_lost(self) -> list[AnswerLine]:
        """Return the questions that were under way when a job ended, and have no line."""
        if not self._stored:  # a file that was deleted starts afresh
            return []
        sent = _parse(_whole_lines(self._under_way), self._under_way)
        if not sent:
            return []
        recorded = {(line.id, line.run) for line in _parse(self._stored, self.path)}
        return [line for line in sent if (line.id, line.run) not in recorded]


def _whole_lines(path: str) -> bytes:
    """Return a file's content without a last line that was torn. A missing file is empty."""
    if not files.exists(path):
        return b""
    if not files.is_file(path):
        raise InputError(f"--answers {path} is a folder; name a file")
    content = files.read(path)
    if not content or content.endswith(b"\n"):
        return content
    is_header = b"\n" not in content  # which is written whole or not at all
    if is_header or _LINE_END.search(content[-32:]):  # an editor has left out the last line break
        return content + b"\n"
    return content[: content.rfind(b"\n") + 1]


def _parse(content: bytes, path: str) -> list[AnswerLine]:
    import pyarrow as pa

    if not content:
        return []
    remedy = "restore it, or give --answers another name"
    try:
        header, *records = csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""))
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} is not CSV in UTF-8 ({error}); {remedy}") from None
    if header != COLUMNS:
        raise InputError(
            f"{path} is no file of answers, which has the columns {', '.join(COLUMNS)}; {remedy}"
        )
    for number, record in enumerate(records, start=2):
        if record and len(record) != len(COLUMNS):
            raise InputError(
                f"{path} line {number} has {len(record)} cells, and not {len(COLUMNS)}; correct "
                "or remove the line"
            )
    guarded = pa.array([cell for record in records for cell in record], pa.string())
    return [AnswerLine(*cells) for cells in _in_lines(formulas.unguard(guarded).to_pylist())]


def _format(lines: Sequence[AnswerLine]) -> bytes:
    """Return the lines as CSV, in which a spreadsheet finds no formula."""
    import pyarrow as pa

    cells = pa.array([cell for line in lines for cell in astuple(line)], pa.string())
    return _as_csv(_in_lines(formulas.guard(cells).to_pylist()))


def _in_lines(cells: list[str]) -> list[list[str]]:
    width = len(COLUMNS)
    return [cells[start : start + width] for start in range(0, len(cells), width)]


def _as_csv(records: list[list[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(records)
    return text.getvalue().encode()

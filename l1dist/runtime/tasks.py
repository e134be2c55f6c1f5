"""Named tasks that save their work, and the one shuffle between them.

A task's outcome is one pack in scratch, which appears whole or not at all and so is its commit. Its
mail is rows addressed to the next stage's tasks. No task writes more than `FAN_OUT` sections: mail
for more receivers is grouped, and relay tasks split the groups. So files, sections and requests
grow with the number of tasks, not with its square.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from l1dist.linalg.partition import group_by
from l1dist.runtime.run import Run
from l1dist.store import files, packs
from l1dist.store.packs import Section

Array = np.ndarray
Columns = dict[str, Array]

FAN_OUT = 64
RELAY_BYTES = 64 << 20
REPORT = "report"


@dataclass(frozen=True)
class Mail:
    """A table whose row i, or else its row `rows[i]`, goes to the receiver `to[i]`."""

    to: Array
    columns: Mapping[str, Array]
    rows: Array | None = None


@dataclass(frozen=True)
class Outcome:
    """`report` returns to the driver, so it must be small. `kept` is for later tasks."""

    report: Section = field(default_factory=Section)
    kept: Mapping[str, Section] = field(default_factory=dict)
    mail: Mapping[str, Mail] = field(default_factory=dict)


@dataclass(frozen=True)
class Inbox:
    """The mail of one receiver, or of a group of them. `pieces` has sender, start and stop."""

    folder: str
    group: int
    pieces: Array

    @property
    def size(self) -> int:
        return int((self.pieces[:, 2] - self.pieces[:, 1]).sum())

    def read(self) -> dict[str, Columns]:
        """Each table's columns, in order of sender. Empty if nobody has sent anything."""
        parts = [
            packs.read_at(task_path(self.folder, sender), f"to-{self.group}", start, stop)
            for sender, start, stop in self.pieces.tolist()
        ]
        tables: dict[str, Columns] = {}
        for key in parts[0].arrays if parts else ():
            table, column = key.split(".")
            tables.setdefault(table, {})[column] = packs.joined(parts, key)
        return tables


@dataclass(frozen=True)
class Finished:
    """By task, and by receiver."""

    reports: list[Section]
    inboxes: list[Inbox]

    def each(self, key: str) -> list:
        return [report.meta[key] for report in self.reports]


def task_path(folder: str, index: int) -> str:
    return files.join(folder, f"{index}.pack")


def kept(folder: str, name: str, index: int, section: str) -> Section:
    """A section that task `index` of the tasks called `name` has kept."""
    return packs.read(task_path(files.join(folder, name), index), section)


def run_tasks(
    run: Run,
    folder: str,
    name: str,
    function: Callable[..., Outcome],
    arguments: Sequence[tuple],
    *,
    receivers: int = 0,
    sizes: Sequence[int] | None = None,
) -> Finished:
    """Run each task whose pack is not there yet, and deliver the mail.

    Given `sizes`, large tasks go first, so that no worker is left alone with one at the end.
    """
    width = widths(receivers)[0]
    folder = files.join(folder, name)
    reports, pieces = _run(run, folder, name, function, dict(enumerate(arguments)), width, sizes)
    return Finished(reports, _deliver(run, folder, pieces, receivers))


def run_in_waves(
    run: Run,
    folder: str,
    name: str,
    function: Callable[..., Outcome],
    arguments: Sequence[tuple],
    send: Callable[[str, range], list[Inbox]],
    waves: int,
) -> Finished:
    """As `run_tasks` for tasks that write to each other, when their own mail is too bulky to keep.

    `send(folder, tasks)` saves the mail for some of the tasks, which get their inbox as a last
    argument. It is deleted once they are done, so scratch holds only one wave's.
    """
    folder, count = files.join(folder, name), len(arguments)
    present = set(files.names(folder))
    reports: list[Section] = []
    pieces: list[Array] = []
    for first in range(0, count, step := -(-count // waves)):
        wave, post = range(first, min(first + step, count)), f"{folder}-mail-{first}"
        work: dict[int, tuple] = dict.fromkeys(wave, ())
        sizes = [0] * count
        if any(f"{index}.pack" not in present for index in wave):
            for index, inbox in zip(wave, send(post, wave), strict=True):
                work[index], sizes[index] = (*arguments[index], inbox), inbox.size
        found = _run(run, folder, name, function, work, widths(count)[0], sizes)
        reports, pieces = reports + found[0], pieces + found[1]
        run.discard(post)
    return Finished(reports, _deliver(run, folder, pieces, count))


def collect(run: Run, folder: str, senders: int, receivers: int) -> list[Inbox]:
    """Deliver mail that was left in `folder` by `save`."""
    pieces = [_pieces(packs.directory(task_path(folder, index))) for index in range(senders)]
    return _deliver(run, folder, pieces, receivers)


def widths(receivers: int) -> list[int]:
    """How many receivers share a section, at each step of a shuffle. The last is 1."""
    steps = 1
    while FAN_OUT**steps < receivers:
        steps += 1
    base = max(1, math.ceil(receivers ** (1 / steps) - 1e-9))
    return [base**power for power in reversed(range(steps))]


def save(path: str, outcome: Outcome, width: int) -> Array:
    """Write a task's pack. Returns the group, start and stop of each section of mail."""
    keys = {name: np.asarray(mail.to) // width for name, mail in outcome.mail.items()}
    count = max((int(key.max(initial=-1)) + 1 for key in keys.values()), default=0)
    found = {name: group_by(key, count) for name, key in keys.items()}
    sections = {REPORT: outcome.report, **outcome.kept}
    for group in range(count):
        if any(len(members[group]) for members in found.values()):
            arrays: Columns = {}
            for name, mail in outcome.mail.items():
                chosen = found[name][group]
                rows = chosen if mail.rows is None else mail.rows[chosen]
                arrays |= {f"{name}.{n}": v.take(rows, axis=0) for n, v in mail.columns.items()}
                if width > 1:
                    arrays[f"{name}.to"] = mail.to[chosen].astype(np.int32)
            sections[f"to-{group}"] = Section(arrays)
    return _pieces(packs.write(path, sections))


def _pieces(places: packs.Directory) -> Array:
    found = [(int(name[3:]), *run) for name, run in places.items() if name.startswith("to-")]
    return np.array(found, np.int64).reshape(-1, 3)


def _run(
    run: Run,
    folder: str,
    name: str,
    function: Callable[..., Outcome],
    arguments: Mapping[int, tuple],
    width: int,
    sizes: Sequence[int] | None = None,
) -> tuple[list[Section], list[Array]]:
    present = set(files.names(folder))
    todo = [i for i in arguments if f"{i}.pack" not in present]
    todo.sort(key=lambda i: 0 if sizes is None else -sizes[i])
    run.resumed |= len(todo) < len(arguments)
    calls = [(task_path(folder, i), function, arguments[i], width) for i in todo]
    done = dict(zip(todo, run.runtime.map(name, _work, calls), strict=True))
    for index in arguments:
        if index not in done:
            path = task_path(folder, index)
            done[index] = packs.read(path, REPORT), _pieces(packs.directory(path))
    return [done[i][0] for i in sorted(done)], [done[i][1] for i in sorted(done)]


def _work(
    path: str, function: Callable[..., Outcome], arguments: tuple, width: int
) -> tuple[Section, Array]:
    outcome = function(*arguments)
    return outcome.report, save(path, outcome, width)


def _deliver(run: Run, folder: str, pieces: list[Array], receivers: int) -> list[Inbox]:
    first, *later = widths(receivers)
    inboxes = _inboxes(folder, pieces, -(-receivers // first))
    for width in later:
        batches = [(batch,) for inbox in inboxes for batch in _batches(inbox)]
        folder = f"{folder}-relay"
        pieces = _run(run, folder, "relay", _relay, dict(enumerate(batches)), width)[1]
        inboxes = _inboxes(folder, pieces, -(-receivers // width))
    return inboxes


def _inboxes(folder: str, pieces: list[Array], count: int) -> list[Inbox]:
    table = np.vstack([np.zeros((0, 3), np.int64), *pieces])
    group = table[:, 0].copy()
    table[:, 0] = np.repeat(np.arange(len(pieces)), [len(found) for found in pieces])
    return [Inbox(folder, g, table[rows]) for g, rows in enumerate(group_by(group, count)[:count])]


def _batches(inbox: Inbox) -> list[Inbox]:
    batch = np.cumsum(inbox.pieces[:, 2] - inbox.pieces[:, 1]) // RELAY_BYTES
    parts = np.split(inbox.pieces, np.flatnonzero(np.diff(batch)) + 1)
    return [Inbox(inbox.folder, inbox.group, part) for part in parts if len(part)]


def _relay(inbox: Inbox) -> Outcome:
    return Outcome(
        mail={name: Mail(table.pop("to"), table) for name, table in inbox.read().items()}
    )

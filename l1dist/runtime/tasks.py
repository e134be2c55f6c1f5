"""Tasks that save their work, and the shuffle that moves rows from one set of tasks to the next.

A task returns an `Outcome`, which is saved as one pack file in the scratch folder. That file
appears whole or not at all, so a run that resumes skips every task whose pack is there.

In the shuffle, a task addresses rows to numbered receivers as `Mail`. The rows stay in the
sender's pack, and each receiver gets an `Inbox`, which says where its rows are. No task writes more
than `FAN_OUT` sections of rows. With more receivers than that, several share a section, and relay
tasks then split it. So the number of requests grows with the number of tasks, not with its square.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from l1dist.linalg.partition import group_by
from l1dist.runtime.run import Run
from l1dist.store import cache, concurrency, files, packs
from l1dist.store.packs import Section

Array = np.ndarray
Columns = dict[str, Array]

FAN_OUT = 64
RELAY_BYTES = 64 << 20  # about how much one relay task reads
# If all senders' remote packs take no more than this, a worker downloads each once, and whole.
SMALL_SHUFFLE_BYTES = cache.CAPACITY // 4
# The names of a pack's sections: the task's report, and the rows for each group of receivers.
REPORT = "report"
MAIL_PREFIX = "to-"


@dataclass(frozen=True)
class Mail:
    """A table whose rows are to be shuffled."""

    to: Array  # the receiver of each row that is sent
    columns: Mapping[str, Array]
    rows: Array | None = None  # the row of `columns` for each entry of `to`; by default, 0, 1, ...


@dataclass(frozen=True)
class Outcome:
    """What a task returns."""

    report: Section = field(default_factory=Section)  # goes to the driver, so it must be small
    kept: Mapping[str, Section] = field(default_factory=dict)  # later tasks read these by `kept`
    mail: Mapping[str, Mail] = field(default_factory=dict)  # the tables to shuffle, by name


@dataclass(frozen=True)
class Inbox:
    """Where the rows for one receiver, or for one group of receivers, are saved."""

    folder: str  # holds the senders' packs
    group: int  # the number of the receiver, or of the group
    byte_ranges: Array  # (senders, 3): a sender's number, and a start and a stop in its pack
    is_small: bool = False  # whether the whole shuffle is within `SMALL_SHUFFLE_BYTES`

    @property
    def size(self) -> int:
        """The number of bytes that `read` will read."""
        return int(_sizes(self.byte_ranges).sum())

    def read(self) -> dict[str, Columns]:
        """Return the columns of each table, in order of sender, or {} if nothing was sent."""
        name = f"{MAIL_PREFIX}{self.group}"

        def read_section(byte_range: list[int]) -> Section:
            sender, start, stop = byte_range
            path = task_path(self.folder, sender)
            if self.is_small:
                packs.prefetch(path)  # this worker's later tasks will want other parts of it
            return packs.read_at(path, name, start, stop)

        sections = files.each(self.folder, read_section, self.byte_ranges.tolist())
        if not sections:
            return {}
        tables: dict[str, Columns] = {}
        for key in sections[0].arrays:
            table, column = key.split(".")
            tables.setdefault(table, {})[column] = packs.joined(sections, key)
        return tables


@dataclass(frozen=True)
class Finished:
    """What a set of tasks has left."""

    reports: list[Section]  # one for each task
    inboxes: list[Inbox]  # one for each receiver

    def each(self, key: str) -> list:
        """Return the value of `key` in the metadata of each task's report."""
        return [report.meta[key] for report in self.reports]


@dataclass(frozen=True)
class _Receipt:
    """What the driver learns of one task that has saved its pack."""

    report: Section
    mail_ranges: Array  # (sections, 3): a group of receivers, and a start and a stop in the pack


def task_path(folder: str, index: int) -> str:
    """Return the path of a task's pack."""
    return files.join(folder, _pack_name(index))


def kept(folder: str, name: str, index: int, section: str) -> Section:
    """Return a section that was kept by number `index` of the tasks called `name`."""
    path = task_path(files.join(folder, name), index)
    return packs.read(path, section)


def run_tasks(
    run: Run,
    folder: str,
    name: str,
    function: Callable[..., Outcome],
    arguments: Sequence[tuple],
    *,
    receivers: int = 0,
    sizes: Sequence[int] | None = None,
    cached: cache.FixedFolders | None = None,
) -> Finished:
    """Call `function` with each tuple of arguments, unless that task's pack is saved already.

    Returns the tasks' reports, and an inbox for each of the `receivers`. If the tasks' `sizes` are
    given, large tasks go first, so that no worker is left alone with one at the end. Workers
    keep in memory what the tasks read and write of the remote files in `cached`.
    """
    folder = files.join(folder, name)
    width = widths(receivers)[0]
    numbered = dict(enumerate(arguments))
    receipts = _run_unsaved(run, folder, name, function, numbered, width, sizes, cached)
    return _finish(run, folder, receipts, receivers)


def run_in_waves(
    run: Run,
    folder: str,
    name: str,
    function: Callable[..., Outcome],
    arguments: Sequence[tuple],
    send: Callable[[str, range], list[Inbox]],
    waves: int,
) -> Finished:
    """Do as `run_tasks`, for tasks whose inputs are too large to be in scratch all at once.

    The tasks run in `waves` batches. Before each, `send(folder, tasks)` must save the inputs of
    those tasks in a folder and return their inboxes. A task gets its inbox as a last argument, and
    the folder is deleted after the wave. The tasks' own mail has as many receivers as tasks.
    """
    folder = files.join(folder, name)
    count = len(arguments)
    width = widths(count)[0]
    saved = run.saved_in(folder)
    tasks_per_wave = math.ceil(count / waves)
    receipts: list[_Receipt] = []
    for first in range(0, count, tasks_per_wave):
        wave = range(first, min(first + tasks_per_wave, count))
        input_folder = f"{folder}-mail-{first}"
        numbered: dict[int, tuple] = dict.fromkeys(wave, ())  # saved tasks need no arguments
        sizes = [0] * count
        if any(_pack_name(index) not in saved for index in wave):
            for index, inbox in zip(wave, send(input_folder, wave), strict=True):
                numbered[index] = (*arguments[index], inbox)
                sizes[index] = inbox.size
        receipts += _run_unsaved(run, folder, name, function, numbered, width, sizes)
        run.discard(input_folder)
    return _finish(run, folder, receipts, count)


def collect(run: Run, folder: str, senders: int, receivers: int) -> list[Inbox]:
    """Return each receiver's inbox, for packs that were written to `folder` directly by `save`."""
    paths = [task_path(folder, index) for index in range(senders)]
    directories = run.request_each("collect", folder, packs.directory, paths)
    mail_ranges = [_mail_ranges(directory) for directory in directories]
    return _shuffle(run, folder, mail_ranges, receivers)


def widths(receivers: int) -> list[int]:
    """Return how many receivers share a section at each step of a shuffle. The last is 1."""
    steps = 1
    while FAN_OUT**steps < receivers:
        steps += 1
    base = max(1, math.ceil(receivers ** (1 / steps) - 1e-9))
    return [base**power for power in reversed(range(steps))]


def save(path: str, outcome: Outcome, width: int) -> Array:
    """Write a task's pack, in which each group of `width` receivers shares a section.

    Returns a row for each such section, with the group and the section's start and stop.
    """
    sections = {REPORT: outcome.report, **outcome.kept, **_mail_sections(outcome.mail, width)}
    return _mail_ranges(packs.write(path, sections))


def _mail_sections(tables: Mapping[str, Mail], width: int) -> dict[str, Section]:
    """Return a section, by its name, for each group of receivers that gets any rows."""
    groups = {name: np.asarray(mail.to) // width for name, mail in tables.items()}
    last_group = max((int(group.max(initial=-1)) for group in groups.values()), default=-1)
    entries_by_group = {name: group_by(group, last_group + 1) for name, group in groups.items()}
    sections = {}
    for group in range(last_group + 1):
        if not any(len(entries[group]) for entries in entries_by_group.values()):
            continue
        arrays: Columns = {}
        for name, mail in tables.items():
            entries = entries_by_group[name][group]
            rows = entries if mail.rows is None else mail.rows[entries]
            for column, values in mail.columns.items():
                arrays[f"{name}.{column}"] = values.take(rows, axis=0)
            if width > 1:  # a relay will need the addresses
                arrays[f"{name}.to"] = mail.to[entries].astype(np.int32)
        sections[f"{MAIL_PREFIX}{group}"] = Section(arrays)
    return sections


def _pack_name(index: int) -> str:
    return f"{index}.pack"


def _sizes(byte_ranges: Array) -> Array:
    return byte_ranges[:, 2] - byte_ranges[:, 1]


def _mail_ranges(directory: packs.Directory) -> Array:
    """Return the group, start and stop of each section of mail in a pack."""
    ranges = [
        (int(name.removeprefix(MAIL_PREFIX)), start, stop)
        for name, (start, stop) in directory.items()
        if name.startswith(MAIL_PREFIX)
    ]
    return np.array(ranges, np.int64).reshape(-1, 3)


def _run_unsaved(
    run: Run,
    folder: str,
    name: str,
    function: Callable[..., Outcome],
    arguments: Mapping[int, tuple],
    width: int,
    sizes: Sequence[int] | None = None,
    cached: cache.FixedFolders | None = None,
) -> list[_Receipt]:
    """Run the tasks that have no pack yet, and return the receipts of all, in order of number."""
    saved = run.saved_in(folder)
    unsaved = [index for index in arguments if _pack_name(index) not in saved]
    unsaved_sizes = None
    if sizes is not None:
        unsaved.sort(key=lambda index: -sizes[index])
        unsaved_sizes = [sizes[index] for index in unsaved]
    if len(unsaved) < len(arguments):
        run.resumed = True
    calls = [
        (task_path(folder, index), function, arguments[index], width, cached) for index in unsaved
    ]
    new_receipts = run.map_short(name, _run_and_save, calls, unsaved_sizes)
    receipts = dict(zip(unsaved, new_receipts, strict=True))
    done_before = [index for index in arguments if index not in receipts]
    paths = [task_path(folder, index) for index in done_before]
    earlier_receipts = run.request_each(name, folder, _read_receipt, paths)
    receipts.update(zip(done_before, earlier_receipts, strict=True))
    return [receipts[index] for index in sorted(receipts)]


def _run_and_save(
    path: str,
    function: Callable[..., Outcome],
    arguments: tuple,
    width: int,
    cached: cache.FixedFolders | None,
) -> _Receipt:
    with cache.keeping(cached):
        with concurrency.writing_together():  # the pack vouches for whatever else the task writes
            outcome = function(*arguments)
        return _Receipt(outcome.report, save(path, outcome, width))


def _read_receipt(path: str) -> _Receipt:
    return _Receipt(packs.read(path, REPORT), _mail_ranges(packs.directory(path)))


def _finish(run: Run, folder: str, receipts: list[_Receipt], receivers: int) -> Finished:
    reports = [receipt.report for receipt in receipts]
    mail_ranges = [receipt.mail_ranges for receipt in receipts]
    return Finished(reports, _shuffle(run, folder, mail_ranges, receivers))


def _shuffle(run: Run, folder: str, mail_ranges: list[Array], receivers: int) -> list[Inbox]:
    """Return each receiver's inbox, after running relays until no two receivers share a section."""
    first_width, *later_widths = widths(receivers)
    inboxes = _inboxes(folder, mail_ranges, math.ceil(receivers / first_width))
    for width in later_widths:
        folder = f"{folder}-relay"
        batches = [(batch,) for inbox in inboxes for batch in _batches(inbox)]
        receipts = _run_unsaved(run, folder, "relay", _relay, dict(enumerate(batches)), width)
        mail_ranges = [receipt.mail_ranges for receipt in receipts]
        inboxes = _inboxes(folder, mail_ranges, math.ceil(receivers / width))
    return inboxes


def _inboxes(folder: str, mail_ranges: list[Array], groups: int) -> list[Inbox]:
    """Turn the byte ranges of each sender into an inbox for each group of receivers."""
    sections = np.vstack([np.zeros((0, 3), np.int64), *mail_ranges])
    sections_per_sender = [len(ranges) for ranges in mail_ranges]
    senders = np.repeat(np.arange(len(mail_ranges)), sections_per_sender)
    byte_ranges = np.column_stack([senders, sections[:, 1:]])
    rows_by_group = group_by(sections[:, 0].copy(), groups)
    pack_bytes = sum(int(ranges[:, 2].max(initial=0)) for ranges in mail_ranges)
    is_small = pack_bytes <= SMALL_SHUFFLE_BYTES
    return [
        Inbox(folder, group, byte_ranges[rows_by_group[group]], is_small) for group in range(groups)
    ]


def _batches(inbox: Inbox) -> list[Inbox]:
    """Split an inbox into parts of about `RELAY_BYTES`."""
    batch_of_range = np.cumsum(_sizes(inbox.byte_ranges)) // RELAY_BYTES
    starts = np.flatnonzero(np.diff(batch_of_range)) + 1
    parts = np.split(inbox.byte_ranges, starts)
    return [Inbox(inbox.folder, inbox.group, part) for part in parts if len(part)]


def _relay(inbox: Inbox) -> Outcome:
    """Send a group's rows on, so that they are saved in narrower groups."""
    mail = {}
    for name, columns in inbox.read().items():
        receivers = columns.pop("to")
        mail[name] = Mail(receivers, columns)
    return Outcome(mail=mail)

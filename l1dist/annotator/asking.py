"""Putting questions to an annotator, several at a time, so that none is ever paid for twice."""

import math
import queue
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from l1dist.annotator.answers_file import LOST, AnswerLine, AnswersFile, digest_of, shown
from l1dist.annotator.known import label_cell
from l1dist.annotator.questions import Annotator, Question, Reply
from l1dist.errors import InputError, L1DistError, TemporaryError
from l1dist.io.table_reader import quoted

# Replies that are no class stop the job as soon as they outnumber the others by this many standard
# errors. At the end of a step with at least FEWEST_JUDGED replies so far, any majority does.
ERRORS = 3
FEWEST_JUDGED = 50

# It gets the lines that have just been stored, by their rows.
OnStored = Callable[[Mapping[int, AnswerLine]], None]


@dataclass(frozen=True)
class Errand:
    """A question, and why it is asked."""

    question: Question
    purpose: str
    drawn: str  # the stamp of the rows among which it was chosen


@dataclass(frozen=True)
class _Outcome:
    """How one call of the annotator ended."""

    errands: Sequence[Errand]
    replies: Sequence[Reply] = ()
    error: BaseException | None = None


class Asker:
    """It asks for one run, whose name is `run`, and stores each reply in `file` as it arrives."""

    def __init__(self, annotator: Annotator, file: AnswersFile, run: str) -> None:
        self._annotator = annotator
        self._file = file
        self._run = run
        self._replies = 0
        self._nonsense = 0  # the replies that were no class
        self._last_nonsense = ""
        self._outages: list[TemporaryError] = []  # of the calls since the last that succeeded

    def ask(self, errands: Sequence[Errand], on_stored: OnStored) -> None:
        """Ask the questions, and tell `on_stored` of the replies as they are stored.

        A question that fails while others succeed gets no line, so one row cannot stop every run.
        Before an error is raised, the replies that are under way are awaited and stored.
        """
        size = self._annotator.rows_per_call
        waiting = deque(errands[start : start + size] for start in range(0, len(errands), size))
        under_way: list[Sequence[Errand]] = []
        ended: queue.SimpleQueue[_Outcome] = queue.SimpleQueue()
        error: BaseException | None = None
        while True:
            starting = []
            while waiting and error is None and self._has_room(len(under_way)):
                starting.append(waiting.popleft())
                under_way.append(starting[-1])
            self._file.set_under_way([self._lost(each) for call in under_way for each in call])
            if not under_way:
                break
            for call in starting:
                self._start(call, ended)

            outcomes = [ended.get()]
            while not ended.empty():
                outcomes.append(ended.get())
            self._store(outcomes, on_stored)
            for outcome in outcomes:
                under_way.remove(outcome.errands)
                failure = self._judge(outcome)
                error = error or failure

        if error:
            raise error
        if self._outages and not self._replies:
            raise self._outages[-1]
        if self._replies >= FEWEST_JUDGED and 2 * self._nonsense > self._replies:
            raise self._nonsense_error()

    def _has_room(self, calls: int) -> bool:
        """Return whether a call may start. A failed one keeps its place until another succeeds."""
        return calls + len(self._outages) < self._annotator.calls_at_once

    def _start(self, errands: Sequence[Errand], ended: queue.SimpleQueue[_Outcome]) -> None:
        def call() -> None:
            try:
                replies = self._annotator.ask([errand.question for errand in errands])
            except Exception as error:
                ended.put(_Outcome(errands, error=error))
            else:
                ended.put(_Outcome(errands, replies))

        if self._annotator.calls_at_once == 1:
            call()
        else:  # unlike a pool's threads, these let an interrupted job end while a server hangs
            threading.Thread(target=call, name="l1dist-annotator", daemon=True).start()

    def _store(self, outcomes: Sequence[_Outcome], on_stored: OnStored) -> None:
        lines = {}
        for outcome in outcomes:
            if outcome.error is None:
                for errand, reply in zip(outcome.errands, outcome.replies, strict=True):
                    lines[errand.question.row] = self._line(errand, reply)
        self._file.append(list(lines.values()))
        on_stored(lines)

    def _judge(self, outcome: _Outcome) -> BaseException | None:
        """Count an outcome, and return the error with which the job must stop, if any."""
        if isinstance(outcome.error, TemporaryError):
            self._outages.append(outcome.error)
            return None if self._has_room(0) else outcome.error
        if outcome.error:
            return outcome.error
        for errand, reply in zip(outcome.errands, outcome.replies, strict=True):
            self._outages.clear()
            text = errand.question.text
            if text is not None and not text.strip():
                continue  # no annotator can be blamed for this row
            self._replies += 1
            if reply.classes is None:
                self._nonsense += 1
                self._last_nonsense = reply.said
        lead = 2 * self._nonsense - self._replies
        return self._nonsense_error() if lead > ERRORS * math.sqrt(self._replies) else None

    def _nonsense_error(self) -> L1DistError:
        return InputError(
            f"{self._nonsense:,} of the {self._replies:,} replies of the annotator "
            f"{self._annotator.name} are no class, such as {quoted(self._last_nonsense, 200)}; see "
            f"them in {self._file.path}, and check the annotator and the names in --classes"
        )

    def _line(self, errand: Errand, reply: Reply) -> AnswerLine:
        question = errand.question
        return AnswerLine(
            id=str(question.id),
            label=label_cell(reply.classes),
            purpose=errand.purpose,
            text=shown(question.text or ""),
            reply=shown(reply.said),
            annotator=self._annotator.name,
            drawn=errand.drawn,
            run=self._run,
            digest=digest_of(question.text),
        )

    def _lost(self, errand: Errand) -> AnswerLine:
        return replace(self._line(errand, Reply("", None)), purpose=LOST)

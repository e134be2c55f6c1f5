"""How true the time left is, on the recorded events of real jobs.

    python -m benchmarks.time_left DATA_FOLDER [CASE]...

DATA_FOLDER is as for `benchmarks.words`. Each job runs on 2 workers, and its events are saved in
the work folder. They are then replayed, and what a viewer would read is compared with the time
that the step really had left.
"""

import re
import time
from collections import deque
from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks import embeddings, words
from benchmarks.bench import Bench, command
from l1dist import api
from l1dist.events import Event, TasksDone
from l1dist.runtime.live_page import REFRESH_SECONDS
from l1dist.runtime.progress import Progress
from l1dist.settings import make_settings

LOOK_SECONDS = 0.1  # between two looks at the display
UNIT_SECONDS = {"s": 1, "min": 60, "h": 3600}
EMBEDDED_TEXTS = 60_000


@dataclass(frozen=True)
class TimedEvent:
    seconds: float  # since the job began
    event: Event


def record(bench: Bench, name: str, options: dict) -> list[TimedEvent]:
    """Run a job, and save and return its events."""
    settings = make_settings({"workers": 2, "dashboard": "127.0.0.1:0", **options})
    began = time.monotonic()
    recording: list[TimedEvent] = []

    def listener(event: Event) -> None:
        recording.append(TimedEvent(time.monotonic() - began, event))

    api.run_settings(settings, listener)
    lines = [f"{timed.seconds:.3f} {timed.event!r}\n" for timed in recording]
    (bench.work / f"events-{name}.txt").write_text("".join(lines))
    return recording


def sent_to_page(recording: list[TimedEvent]) -> list[TimedEvent]:
    """Return the events that reach the live page, which gets only some counts of a long step."""
    sent = []
    count_sent_at = -np.inf
    for timed in recording:
        event = timed.event
        if isinstance(event, TasksDone) and 0 < event.done < event.total:
            if timed.seconds - count_sent_at < REFRESH_SECONDS:
                continue
            count_sent_at = timed.seconds
        sent.append(timed)
    return sent


def replay(recording: list[TimedEvent]) -> dict:
    """Return for how much of the job a time is shown, and by what factor it is wrong at worst."""
    coming = deque(recording)
    now = 0.0
    progress = Progress(lambda: now)
    factors = []
    looks = np.arange(0, recording[-1].seconds, LOOK_SECONDS)
    for look in looks:
        while coming[0].seconds <= look:
            now = coming[0].seconds
            progress.hear(coming.popleft().event)
        now = look
        shown = re.match(r"about (\S+) (\S+) left", progress.time_left())
        if shown:
            said = float(shown[1]) * UNIT_SECONDS[shown[2]]
            true = next(timed.seconds for timed in coming if ends_step(timed.event)) - now
            factors.append(max(said / true, true / said))
    return {
        "shown": round(len(factors) / len(looks), 2),
        "worst_factor": round(float(max(factors)), 2) if factors else None,
    }


def ends_step(event: Event) -> bool:
    return isinstance(event, TasksDone) and event.done == event.total


def judged(recording: list[TimedEvent]) -> dict:
    return {
        "seconds": round(recording[-1].seconds, 1),
        "terminal": replay(recording),
        "page": replay(sent_to_page(recording)),
    }


def both_jobs(bench: Bench, name: str, labels: str, clusters: int) -> dict:
    """Return the figures of a cluster job and of a label job on a set with its texts."""
    texts = np.array(words.texts_of(bench, name), np.dtypes.StringDType())
    rows = {
        "input": str(bench.stored(name)),
        "text": str(bench.save(f"{name}-texts", texts)),
        "metric": "cosine",
    }
    figures = {}
    for job, options in {"cluster": {"clusters": clusters}, "label": {"labels": labels}}.items():
        output = str(bench.fresh(f"{name}-{job}"))
        values = {"job": job, "output": output, **rows, **options}
        figures[job] = judged(record(bench, f"{name}-{job}", values))
    return figures


def small(bench: Bench) -> dict:
    return both_jobs(bench, "20news", str(bench.labels("20news", per_class=20)), clusters=20)


def million(bench: Bench) -> dict:
    labels = str(embeddings.model_labels(bench, 10)[0])
    return both_jobs(bench, embeddings.NAME, labels, clusters=10)


def embed(bench: Bench) -> dict:
    source = bench.work / "time-left-texts.parquet"
    texts = words.texts_of(bench, embeddings.NAME)[:EMBEDDED_TEXTS]
    pd.DataFrame({"text": texts}).to_parquet(source)
    output = bench.work / "time-left-vectors.parquet"
    output.unlink(missing_ok=True)
    values = {"job": "embed", "input": str(source), "output": str(output), "text": "text"}
    return judged(record(bench, "embed", values))


if __name__ == "__main__":
    command([small, million, embed], __doc__)()

"""Results that the report's tests share, and the fixture that opens a result's page."""

import re
import uuid
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.doors import Jobs
from tests.report.samples import (
    IDS,
    LABELLED,
    NAMES,
    TEXT,
    TOPIC_OPTIONS,
    WRONG,
    X,
    topics_table,
    wrong_labels,
    y,
)

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results") / "it's here"
    folder.mkdir()
    made = SimpleNamespace(jobs=Jobs(folder), rows=folder / "rows.parquet")
    pd.DataFrame({"key": IDS, "words": TEXT.tolist(), "v": list(X)}).to_parquet(made.rows)
    given = pd.DataFrame(
        {"id": IDS[LABELLED], "label": NAMES[y + (np.arange(640) == WRONG)][LABELLED]}
    )
    given.to_parquet(labels := folder / "labels.parquet")
    made.given, made.named = given, {"ids": "key", "text": "words"}
    made.jobs.label(made.rows, labels, neighbors=8, **made.named)
    made.label = made.jobs.output
    made.jobs.cluster(made.rows, 4, **made.named)
    made.cluster = made.jobs.output
    return made


@pytest.fixture(scope="session")
def topics(tmp_path_factory):
    """A label job on 75 topics, a tenth of whose labels are wrong. No test may change its files.

    `table` has the true topics, `given` the labels, and `rows`, `labels` and `label` are the paths
    of the input, the labels and the result. Run further jobs with `jobs` and `**options`.
    """
    folder = tmp_path_factory.mktemp("topics")
    topics = SimpleNamespace(jobs=Jobs(folder), table=topics_table(), options=TOPIC_OPTIONS)
    topics.rows = folder / "messages.parquet"
    topics.table.drop(columns="topic").to_parquet(topics.rows)
    topics.given = wrong_labels(topics.table)
    topics.labels = folder / "labels.csv"
    topics.given.to_csv(topics.labels, index=False)
    topics.label = folder / "topics.zarr"
    topics.jobs.label(topics.rows, topics.labels, output=topics.label, **topics.options)
    return topics


@pytest.fixture(scope="session")
def written():
    """The page that has been written about each result."""
    return {}


@pytest.fixture
def report(page, command, written, tmp_path):
    """Opens a result's report. At the end, nothing has been fetched, run or complained of.

    The tests share each result's page, unless they ask for a `fresh` one, give `flags` of the
    command, or name the `file` to write.
    """
    trouble = []
    page.on("request", lambda request: request.url.startswith("file:") or trouble.append(request))
    page.on("console", lambda line: line.type == "error" and trouble.append(line.text))
    page.on("pageerror", lambda error: trouble.append(error.stack))

    def show(result, *flags, fresh=False, file=None):
        pages = {} if fresh or flags or file else written
        if result not in pages:
            pages[result] = file or tmp_path / f"{uuid.uuid4().hex[:8]}.html"
            command("report", result, pages[result], *flags)
        page.goto(pages[result].as_uri())
        page.wait_for_selector("body[data-ready]")
        assert not re.search(r"\b(undefined|null|NaN|nan|None(?! yet))\b", page.inner_text("body"))
        assert page.locator("img").count() == 0

    yield show
    assert trouble == []

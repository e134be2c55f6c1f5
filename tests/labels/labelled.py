"""Reading labels without running a job."""

import uuid
from dataclasses import replace

import numpy as np

from l1dist.checks.verdicts import Verdicts
from l1dist.io.features import ArrayFeatures
from l1dist.labels.joins import Target
from l1dist.labels.label_columns import Reading
from l1dist.labels.label_sources import read_sources
from l1dist.labels.label_tables import read_label_table
from l1dist.labels.merging import merged
from l1dist.store import files

IDS = np.array(list("abcdef"), np.dtypes.StringDType())


def source(value):
    """Text and bytes become files. Anything else is held in memory."""
    if not isinstance(value, str | bytes):
        return "labels", value
    path = f"memory://{uuid.uuid4().hex}/labels.csv"
    files.write(path, [value.encode() if isinstance(value, str) else value])
    return path, None


def target(ids=IDS, X=None, own=None, skip=False):
    count = len(X) if X is not None else 6 if ids is None else len(ids)
    features = None if X is None else ArrayFeatures.of(X)
    return Target(count, ids, features, lambda: own or {}, skip)


def read(*sources, on=None, allow=(), **reading):
    reading = Reading(several=len(sources) > 1, **reading)
    with Verdicts(allow).judging() as findings:
        on = replace(on or target(), findings=findings)
        found = read_sources(list(map(source, sources)), on, reading)
    return merged(found, multi_label=reading.multi_label)


def said(labels):
    """One letter for each of six rows: its class's first, in upper case if it is verified."""
    letters = ["."] * 6
    for at, (row, code) in enumerate(zip(labels.rows, labels.codes, strict=True)):
        verified = labels.verified is not None and labels.verified[at]
        letters[row] = labels.classes[code][0].upper() if verified else labels.classes[code][0]
    return "".join(letters)


def entries(name, held=None, **reading):
    """The line, the id and the label of each labelled line of a table."""
    table = read_label_table(name, held, Reading(**reading))
    labels = ["|".join(table.answers[code]) for code in table.codes[table.filled]]
    return list(
        zip(table.lines[table.filled].tolist(), table.ids(table.filled), labels, strict=True)
    )

"""Which job some settings describe, and whether it must embed texts first."""

import importlib
from typing import Any

from l1dist.io import text_inputs
from l1dist.io.features import Features, GivenGraph
from l1dist.jobs import reference_data
from l1dist.jobs.caller_data import CallerData
from l1dist.jobs.job import Job
from l1dist.settings import SOLVING, Settings
from l1dist.store import files, results


def open_on_vectors(settings: Settings, data: CallerData) -> Job:
    """Return the opened job, without a step before it. Its class is `JOB` in the file of its name.

    A label job with --answers is the job `annotated`.
    """
    name = "annotated" if settings.answers else settings.job
    module = importlib.import_module(f"l1dist.jobs.{name}")
    return module.JOB.open(settings, data)


def embeds_first(settings: Settings, held: Any) -> bool:
    """Return whether INPUT, or the frame `held` in its place, is a table of texts to embed.

    That is so under --embed, and when a result that knows its model is to predict a table that has
    --text and no vectors.
    """
    if settings.embed:
        return True
    if isinstance(held, Features | GivenGraph):
        return False
    if settings.result is None or settings.text is None or settings.vector_column:
        return False
    output = files.absolute(settings.output)
    path = results.resolved(files.absolute(settings.result), SOLVING, other_than=output)
    made_from = reference_data.open_model(path).input
    assert made_from is not None
    if made_from.embedding_model is None:
        return False
    if held is None:
        return text_inputs.is_table_without_vectors(files.absolute(settings.input), made_from.width)
    return text_inputs.is_frame_without_vectors(held, made_from.width)

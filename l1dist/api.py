"""The jobs as Python functions.

Paths are strings, URLs or path objects. `options` are the command line's flags, with underscores.
In place of a path, `input` takes an array, a DataFrame or a sparse graph, and `labels`, `ids` and
`text` take arrays or pandas Series. With `embed`, `input` may also be a list or Series of texts.
`client` is a `distributed.Client` to run on. Without one, the job uses `scheduler` or `workers` if
given, then the current client or Dask's configured scheduler, and else an embedded cluster.
Each returns the summary, and raises a `l1dist.L1DistError` where the command would exit non-zero.
"""

import numbers
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from scipy import sparse

from l1dist import notebook
from l1dist.errors import SettingsError
from l1dist.events import Listener, ignore
from l1dist.io.frames import held_rows, with_known_model
from l1dist.io.in_memory import held_input
from l1dist.io.text_inputs import held_texts
from l1dist.jobs import job_kinds, jobfile
from l1dist.jobs.caller_data import CallerData
from l1dist.jobs.runner import run_job
from l1dist.runtime.clusters import Site
from l1dist.settings import Settings, make_settings
from l1dist.store import files
from l1dist.store.snapshots import open_result

Path = str | os.PathLike[str]


def cluster(
    input: Any, output: Path, clusters: int | str = 10, client: Any = None, **options: Any
) -> dict[str, Any]:
    """Split the rows of `input` into `clusters` clusters, and store the result at `output`."""
    return _run("cluster", client, options, input=input, output=output, clusters=clusters)


def label(
    input: Any, output: Path, labels: Any = None, client: Any = None, **options: Any
) -> dict[str, Any]:
    """Label every row of `input` from the given `labels`, and store the result at `output`."""
    return _run("label", client, options, input=input, output=output, labels=labels)


def build_graph(input: Any, output: Path, client: Any = None, **options: Any) -> dict[str, Any]:
    """Store the kNN graph of `input` at `output`, which other jobs then take as their input."""
    return _run("graph", client, options, input=input, output=output)


def predict(
    result: Path, input: Any, output: Path, client: Any = None, **options: Any
) -> dict[str, Any]:
    """Label the new rows of `input` from a finished `result`, without solving again."""
    return _run("predict", client, options, result=result, input=input, output=output)


def embed(
    input: Any, output: Path, text: str, client: Any = None, **options: Any
) -> dict[str, Any]:
    """Copy the table `input` to the Parquet file `output`, with a vector for each row's `text`."""
    table = input if _is_data(input) else None
    named = {"input": input if table is None else "input", "output": output, "text": text}
    settings = make_settings({**options, **named, "job": "embed"})
    return _run_watched(settings, client, CallerData(table))


def read_graph(path: Path) -> sparse.csr_array:
    """The symmetric n × n weights of a stored graph or result, in input row order.

    A duplicate row is joined to its first copy with weight 1.
    """
    with files.explained():
        store = open_result(files.absolute(os.fspath(path)), ("graph", "cluster", "label"))
        return store.graph.to_scipy()


def run(path: Path, client: Any = None, **overrides: Any) -> dict[str, Any]:
    """Run the job that a TOML file describes, with `overrides` in place of its keys.

    None removes a key. Relative paths start at the file's folder, also those in `overrides`.
    """
    data = CallerData()
    if callable(overrides.get("annotator")):
        data = CallerData(annotator=overrides["annotator"])
        overrides["annotator"] = "annotator"
    job = jobfile.load(os.fspath(path), keywords=overrides)
    return _run_watched(job.settings, client, data)


def run_settings(
    settings: Settings, listener: Listener = ignore, client: Any = None
) -> dict[str, Any]:
    """Run the job that a command line has described."""
    return run_job(settings, _site(settings, client), listener)


def _site(settings: Settings, client: Any) -> Site:
    if client is not None and not hasattr(client, "submit"):
        raise SettingsError(f"client is a {type(client).__name__}; pass a distributed.Client")
    return Site(settings, client)


def _run(job: str, client: Any, options: dict[str, Any], **named: Any) -> dict[str, Any]:
    values, data = _set_aside(_texts_as_table({**options, **named, "job": job}))
    settings = make_settings(values)
    if data.input is not None:
        with files.explained():
            data = replace(data, input=_opened_input(settings, data))
    return _run_watched(settings, client, data)


def _run_watched(settings: Settings, client: Any, data: CallerData) -> dict[str, Any]:
    """Run a job, and show its progress if this is a notebook."""
    with notebook.progress() as listener:
        return notebook.Summary(run_job(settings, _site(settings, client), listener, data))


def _set_aside(values: dict[str, Any]) -> tuple[dict[str, Any], CallerData]:
    """Return the settings with a name in place of each thing held in memory, and those things."""
    singles = ("input", "ids", "text", "classes", "names", "annotator")
    held = {name: values[name] for name in singles if _is_data(values.get(name))}
    values = values | {name: name for name in held}
    for role in ("labels", "audit"):
        sources = values.get(role)
        if not isinstance(sources, list | tuple) or _by_row(sources, values.get("multi_label")):
            sources = [sources]
        if not any(map(_is_data, sources)):
            continue
        held[role] = tuple(source if _is_data(source) else None for source in sources)
        values[role] = []
        for at, source in enumerate(sources):
            name = role if len(sources) == 1 else f"{role}[{at}]"
            values[role].append(name if _is_data(source) else source)
    return values, CallerData(**held)


def _texts_as_table(values: dict[str, Any]) -> dict[str, Any]:
    """Return the settings with a list or Series of texts to embed as a table of one column."""
    given = values["input"]
    may_embed = values.get("embed") is not None or values["job"] == "predict"
    texts = held_texts(given) if may_embed and _is_data(given) else None
    if not texts:
        return values
    import pandas as pd

    index = given.index if isinstance(given, pd.Series) else None
    return values | {"input": pd.DataFrame({"text": texts}, index=index), "text": "text"}


def _opened_input(settings: Settings, data: CallerData) -> Any:
    """Open the rows that the caller holds. A table of texts is left for the job to embed."""
    held = data.input
    if job_kinds.embeds_first(settings, held):
        return held
    if sparse.issparse(held):
        return held_input(held, "input")
    roles = [settings.id_column, settings.label_column, *(settings.keep or ())]
    roles += [getattr(settings, name) for name in ("ids", "text") if getattr(data, name) is None]
    taken = [name for name in roles if name]
    rows = held_rows(held, "input", settings.vector_column, taken)
    return with_known_model(rows, held) if settings.job == "predict" else rows


def _is_data(value: object) -> bool:
    return not isinstance(value, str | bytes | os.PathLike | numbers.Number | None)


def _by_row(items: Sequence[object], multi_label: bool | None) -> bool:
    """A list names several sources, unless it holds what can only be a row's label."""
    for item in items:
        if isinstance(item, str | os.PathLike):
            if item == "":
                return True
        elif not hasattr(item, "__len__") or (multi_label and isinstance(item, list | tuple | set)):
            return True
    return False

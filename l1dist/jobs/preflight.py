"""Opening and checking all that a job names, before any cluster starts or file is written."""

from dataclasses import replace
from typing import Any

from l1dist.checks import form_checks, lost_labels
from l1dist.checks.verdicts import Checks
from l1dist.errors import InputError, some
from l1dist.io.features import Features
from l1dist.jobs import label_inputs, row_inputs
from l1dist.jobs.inputs import Held, Inputs
from l1dist.jobs.reference_data import open_model
from l1dist.labels import made_labels
from l1dist.labels.forms import Form
from l1dist.models.methods import choose
from l1dist.settings import OPTIONS, SOLVING, Settings
from l1dist.solve import problems
from l1dist.store import containers, files, results
from l1dist.store.results import Result
from l1dist.store.work import Work


def open_inputs(settings: Settings, held: Held | None = None) -> Inputs:
    held = held or Held()
    if settings.method:
        choose(settings.job, settings.method)
    written = {name: settings.as_written(name) for name in ("ids", "text")}
    settings, paths = _absolute(settings, held)
    work = Work(settings.output, settings.scratch)
    work.check_output(paths)
    if settings.scratch and files.is_file(settings.scratch):
        raise InputError(f"--scratch {settings.scratch} is a file; name a folder")
    source = held.input or row_inputs.open_source(settings)
    inputs = Inputs(settings, work, source, Checks(settings.allow or (), lenient=held.estimator))
    inputs.reached = [] if held.input else [containers.outermost(settings.input)]
    row_inputs.check_source(inputs)
    id_column = row_inputs.open_ids(inputs, written["ids"], held.ids)
    row_inputs.open_text(inputs, written["text"], held.text)
    if settings.job == "label":
        forms = label_inputs.open_labels(inputs, held, id_column)
        made_labels.prepare(inputs, held)
    if settings.previous:
        _open_previous(inputs, settings.previous)
    if settings.job == "label":
        _check_answers(inputs, forms)
    if settings.result:
        row_inputs.take_model(inputs, open_model(settings.result))
    if settings.job in ("cluster", "label"):
        points = (
            source.graph.has_points if isinstance(source, Result) else isinstance(source, Features)
        )
        problem = problems.pose(inputs.settings, inputs.given, inputs.classes, has_points=points)
        before = len(inputs.previous.summary["sizes"]) if inputs.previous else None
        keep = held.keep or ("scores",) * settings.scores
        inputs.problem = replace(problem, previous_width=before, keep=keep)
    return inputs


def _check_answers(inputs: Inputs, forms: list[Form]) -> None:
    """Stop if an answer that somebody gave would be lost, or laid on another row."""
    checks = inputs.checks
    if inputs.text:
        has_ids = inputs.ids is not None
        checks.judge("moved-rows", form_checks.moved_rows(forms, inputs.text, has_ids=has_ids))
    earlier = inputs.previous or Result.find(inputs.settings.output)
    try:
        typed_over = form_checks.typed_over(inputs, forms, earlier)
        emptied = lost_labels.emptied_pattern(inputs, earlier) if earlier else None
    except InputError:
        if inputs.previous:
            raise
        # OUTPUT is damaged. The job says so later, or mends it under --overwrite.
        typed_over = form_checks.typed_over(inputs, forms, None)
        emptied = None
    checks.judge("typed-over", typed_over)
    checks.judge("lost-labels", emptied)
    if inputs.previous:
        checks.judge("lost-labels", lost_labels.vanished(inputs, inputs.previous))


def _absolute(settings: Settings, held: Held) -> tuple[Settings, dict[str, str | None]]:
    """The settings with absolute paths, and by role the paths that OUTPUT must not disturb."""
    paths: dict[str, Any] = {
        name: files.absolute(path)
        for name, option in OPTIONS.items()
        if option.path and not option.repeats and getattr(held, name, None) is None
        if (path := getattr(settings, name))
    }
    for name, jobs in (("result", SOLVING), ("from_clusters", ("cluster",))):
        if name in paths:
            paths[name] = results.resolved(paths[name], jobs, other_than=paths["output"])
    roles = {name: path for name, path in paths.items() if name not in ("output", "previous")}
    roles["scratch folder"] = roles.pop("scratch", None)
    settings, tables = label_inputs.absolute(settings.model_copy(update=paths), held)
    return settings, roles | tables


def _open_previous(inputs: Inputs, path: str) -> None:
    settings = inputs.settings
    if pattern := results.as_pattern(path):
        previous = results.newest(pattern, (settings.job,), other_than=settings.output)
    elif files.same(path, settings.output) and not Result.find(path):
        previous = None  # a job that follows its own output has to start somewhere
    else:
        previous = Result.open(path, (settings.job,))
    inputs.previous = previous
    inputs.settings = settings.model_copy(update={"previous": previous and previous.path})
    if previous is None:
        return
    if previous.has("ids") != (inputs.ids is not None):
        state = "was made with --ids" if previous.has("ids") else "has no ids"
        raise InputError(
            f"{previous.path} {state}, so its rows cannot be matched with this job's; use --ids "
            "in both runs or in neither"
        )
    if inputs.given and inputs.classes and (old := previous.classes):
        tonight = set(inputs.given.classes)
        sizes = zip(old, previous.summary["sizes"], strict=False)
        if lost := [repr(name) for name, size in sizes if size and name not in tonight]:
            inputs.checks.fail(
                "lost-class",
                f"no label names {some(lost, 20)} any more, so the rows that have such a class in "
                f"{previous.path} would get another; restore those labels",
            )
        inputs.classes = list(dict.fromkeys([*old, *inputs.classes]))

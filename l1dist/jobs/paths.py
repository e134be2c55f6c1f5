"""The first step in opening a job: absolute paths, and an OUTPUT that disturbs no input."""

from typing import Any

from l1dist.errors import InputError
from l1dist.jobs.caller_data import CallerData
from l1dist.labels import label_patterns
from l1dist.labels.label_sources import Source
from l1dist.settings import OPTIONS, SOLVING, Settings
from l1dist.store import files, results
from l1dist.store.work import Work

# The options that may be patterns of results, with the jobs whose results they take.
_RESULT_OPTIONS = {"result": SOLVING, "from_clusters": ("cluster",)}


def open_work(settings: Settings, data: CallerData) -> tuple[Settings, Work]:
    """Return the settings with absolute paths, and the work folder of their OUTPUT."""
    paths = _single_paths(settings, data)
    by_role = {name: path for name, path in paths.items() if name not in ("output", "previous")}
    by_role["scratch folder"] = by_role.pop("scratch", None)
    for role, sources in label_sources(settings, data).items():
        sources = [_absolute(source) for source in sources]
        names = tuple(source.name for source in sources)
        if names:
            paths[role] = names if len(names) > 1 else names[0]
        stored = [source for source in sources if source.held is None]
        for number, (path, _) in enumerate(label_patterns.matches(stored), start=1):
            by_role[role if number == 1 else f"{role} {number}"] = path

    settings = settings.model_copy(update=paths)
    work = Work(settings.output, settings.scratch)
    work.check_output(by_role)
    if settings.scratch and files.is_file(settings.scratch):
        raise InputError(f"--scratch {settings.scratch} is a file; name a folder")
    return settings, work


def label_sources(settings: Settings, data: CallerData) -> dict[str, list[Source]]:
    """Return the sources of the options `labels` and `audit`, each with what the caller holds."""
    labels = () if data.given else settings.label_sources
    return {
        "labels": _paired(labels, data.labels),
        "audit": _paired(settings.audit_sources, data.audit),
    }


def _paired(names: tuple[str, ...], held: tuple[Any, ...]) -> list[Source]:
    if not held:
        return [Source(name) for name in names]
    return [Source(name, value) for name, value in zip(names, held, strict=True)]


def _absolute(source: Source) -> Source:
    return Source(files.absolute(source.name)) if source.held is None else source


def _single_paths(settings: Settings, data: CallerData) -> dict[str, Any]:
    """Return the absolute path of each option that names one. A pattern is resolved."""
    paths = {}
    for name, option in OPTIONS.items():
        path = getattr(settings, name)
        is_held = getattr(data, name, None) is not None
        if path and option.path and not option.repeats and not is_held:
            paths[name] = files.absolute(path)
    for name, jobs in _RESULT_OPTIONS.items():
        if name in paths:
            paths[name] = results.resolved(paths[name], jobs, other_than=paths["output"])
    return paths

"""A job's summary in words. The command line prints these lines, and a notebook shows a table."""

from dataclasses import dataclass
from typing import Any

from l1dist.errors import some
from l1dist.evaluation.wording import trust


@dataclass(frozen=True)
class SummaryLine:
    topic: str  # the heading of the line in a notebook's table
    text: str


def describe(summary: dict[str, Any]) -> str:
    """Return the summary as a few lines of text, of which the first gives the status and output."""
    lines = [f"{summary['status']}: {summary['output']}"]
    lines += [f"  {line.text}" for line in summary_lines(summary)]
    return "\n".join(lines)


def summary_lines(summary: dict[str, Any]) -> list[SummaryLine]:
    """Return what is worth saying of a summary, apart from its status, output and warnings."""
    if summary["job"] == "embed":
        return [line for line in _embedding_lines(summary) if line.text]
    lines = [
        SummaryLine("result", ", ".join(_counts(summary))),
        SummaryLine("checks", ", ".join(_checks(summary))),
        *(SummaryLine("trust", sentence) for sentence in trust(summary)),
        SummaryLine("news", ", ".join(_news(summary))),
    ]
    return [line for line in lines if line.text]


def _embedding_lines(summary: dict[str, Any]) -> list[SummaryLine]:
    result = (
        f"{summary['rows']:,} rows, {summary['embedded']:,} texts embedded by {summary['model']}, "
        f"{_duration(summary)}"
    )
    meanings = {
        "empty": "rows have no text, and will be unknown",
        "unreadable": "rows have a text that the model cannot read, and will be unknown",
        "cut": "new texts were so long that only parts from all over them were read",
    }
    counts = [f"{summary[key]:,} {words}" for key, words in meanings.items() if summary[key]]
    return [SummaryLine("result", result), SummaryLine("checks", "; ".join(counts))]


def _counts(summary: dict[str, Any]) -> list[str]:
    """Return the phrases that count rows, classes or clusters, and seconds."""
    phrases = [f"{summary['rows']:,} rows"]
    sizes = summary["sizes"]
    if sizes:
        sizes = [size for size in sizes if size] or sizes  # a retired class or id has no rows
        if summary["job"] == "cluster":
            groups = _counted(len(sizes), "cluster")
        else:
            groups = _counted(len(sizes), "class", "classes")
        phrases.append(f"{groups} of {min(sizes):,} to {max(sizes):,} rows each")
        unknown = f"{summary['unknown']:,} unknown"
        if summary.get("novel_rows"):
            unknown += f" ({summary['novel_rows']:,} rejected as novel)"
        phrases.append(unknown)
    if summary.get("asked"):
        phrases.append(f"{_counted(summary['asked'], 'question')} to the annotator")
    if summary.get("embedded"):
        phrases.append(f"{_counted(summary['embedded'], 'text')} embedded")
    phrases.append(_duration(summary))
    return phrases


def _checks(summary: dict[str, Any]) -> list[str]:
    """Return the phrases on the quality of the result."""
    phrases = []
    if summary["recall"] is not None:
        phrases.append(f"graph recall {summary['recall']:.1%}")
    if summary.get("words"):
        phrases.append(f"weight of words {summary['words']:g}")
    if summary.get("f1") is not None:
        whole_sets = f"{summary['agreement']:.1%} of rows with every tag right"
        phrases.append(f"held-out F1 {summary['f1']:.2f} ({whole_sets})")
    elif summary["agreement"] is not None:
        phrases.append(f"held-out agreement {summary['agreement']:.1%}")
    if summary["changed"] is not None:
        phrases.append(_changes(summary))
    if summary.get("suspects"):
        phrases.append(_counted(summary["suspects"], "suspect label"))
    if summary.get("overridden"):
        phrases.append(f"{_counted(summary['overridden'], 'label')} overridden by a later source")
    if summary["converged"] is False:
        phrases.append("not converged")
    if summary["warnings"]:
        phrases.append(_counted(len(summary["warnings"]), "warning"))
    return phrases


def _changes(summary: dict[str, Any]) -> str:
    """Return the phrase on the rows whose label differs from the previous result's."""
    phrase = f"changed {summary['changed']:.1%}"
    if summary.get("compared"):
        phrase += f" of {_counted(summary['compared'], 'row')}"
    return phrase


def _news(summary: dict[str, Any]) -> list[str]:
    """Return the phrases on novel groups, and on clusters that have come or gone."""
    phrases = []
    if summary.get("novel_groups"):
        groups = _counted(summary["novel_groups"], "novel group")
        phrases.append(f"{groups} (export --table novel)")
    for kind in ("new", "retired"):
        ids = summary.get(f"{kind}_clusters")
        if ids:
            clusters = _counted(len(ids), f"{kind} cluster")
            phrases.append(f"{clusters} ({some(ids)})")
    return phrases


def _duration(summary: dict[str, Any]) -> str:
    return f"{summary['seconds']['total']:.1f} s"


def _counted(number: int, singular: str, plural: str | None = None) -> str:
    if number == 1:
        return f"1 {singular}"
    noun = plural or f"{singular}s"
    return f"{number:,} {noun}"

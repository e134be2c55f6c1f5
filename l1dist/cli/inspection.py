"""`l1dist status`, which says what became of the latest run that was aimed at a path."""

from l1dist.cli.console import Printout
from l1dist.errors import InputError
from l1dist.store import claims, files, results
from l1dist.store.results import Result
from l1dist.store.work import RunState, Work
from l1dist.summary_text import describe


def status(path: str) -> Printout:
    """Return the state of the latest run, with the summary of the result at `path` if it has one.

    The state is "running", "rejected", "interrupted" or "finished".
    """
    work = Work(results.resolved(files.absolute(path)))
    # Read in this order, so that a run that ends in the meantime is not missed.
    claim = claims.holder(work.folder)
    unpublished = work.state()
    result = Result.find(work.output)
    latest = _latest_run(claim, unpublished, result)
    if latest is None:
        raise InputError(
            f"{path} is not an l1dist result, and no job is making one; check the path"
        )
    if result is None:
        return Printout({"status": latest.data["state"]} | latest.data, latest.text)
    lines = [latest.text, describe(result.summary)]
    lines += [f"warning: {warning}" for warning in result.summary["warnings"]]
    return Printout(result.summary | latest.data, "\n".join(lines))


def _latest_run(
    claim: claims.Holder | None, unpublished: RunState | None, result: Result | None
) -> Printout | None:
    """Return the state of the latest run, or None if there is no trace of one.

    `claim` is that of a live run, and `unpublished` is what a run without a result has recorded.
    """
    if claim:
        return Printout(
            {"state": "running", "stage": claim.stage, "pid": claim.pid},
            f"running: stage {claim.stage}, process {claim.pid} on {claim.host}",
        )
    if unpublished:
        if unpublished.status == "rejected":
            return Printout(
                {"state": "rejected", "rejected": unpublished.summary},
                f"rejected: {unpublished.reason}",
            )
        if result is None or result.finished <= unpublished.time:
            stage = unpublished.stage
            return Printout(
                {"state": "interrupted", "stage": stage},
                f"interrupted in stage {stage or 'start'}: the same command resumes",
            )
    if result is None:
        return None
    to_the_second = result.finished[:19]
    return Printout({"state": "finished"}, f"finished at {to_the_second} UTC")

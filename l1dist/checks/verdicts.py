"""The checks that rest on a judgement, and the one way past them: `--allow CHECK`."""

from dataclasses import dataclass, field

from l1dist.errors import InputError, L1DistError

# docs/checks.md says what each one sees.
CHECKS = (
    *("lost-chunks", "missing-parts"),
    *("dominant-feature", "id-feature", "mixed-lengths", "raw-counts", "packed-bits", "transposed"),
    *("distances", "mostly-blank", "stand-ins"),
    *("missing-features", "embedding-model", "foreign-rows"),
    *("row-numbers", "id-column", "index", "missing-ids", "unread-form", "audit-sample"),
    *("placeholder", "minus-one", "spelling", "joined-labels", "lost-class", "other-clusters"),
    *("lost-labels", "typed-over", "moved-rows", "blank-answers"),
    *("chance", "components", "collapse"),
)


@dataclass
class Checks:
    """The verdicts of one job. Estimators are `lenient`: they fit on anything, and warn."""

    allowed: tuple[str, ...] = ()
    lenient: bool = False
    warnings: list[str] = field(default_factory=list)  # the failed checks that the job went past

    def fail(self, name: str, message: str, error: type[L1DistError] = InputError) -> None:
        """Stop the job, unless the check is allowed. `message` has the cause and the remedy."""
        if not (self.lenient or name in self.allowed):
            raise error(f"{message}. If it is meant, go on with --allow {name}")
        if message not in self.warnings:
            self.warnings.append(message)

    def judge(self, name: str, message: str | None) -> None:
        """Fail the check `name` if its function returned a message."""
        if message is not None:
            self.fail(name, message)

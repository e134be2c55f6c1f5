"""The one place where a failed check stops a job, and the one way past it: `--allow CHECK`."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from l1dist.checks import catalogue
from l1dist.errors import Finding, InputError, SettingsError
from l1dist.settings import Settings, unknown_key


@dataclass(frozen=True)
class Verdicts:
    """It runs the checks of one job, and collects the failures that the job goes past."""

    allowed: tuple[str, ...] = ()
    lenient: bool = False  # an estimator fits on anything, so every failure is only a warning
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, settings: Settings, *, lenient: bool = False) -> "Verdicts":
        """Return the verdicts of a job. Raises `SettingsError` if it allows an unknown check."""
        allowed = settings.allow or ()
        known = catalogue.names()
        for name in allowed:
            if name not in known:
                raise SettingsError(f"--allow: {unknown_key(name, known, 'check')}")
        return cls(allowed, lenient)

    def run(self, evidence: object) -> None:
        """Run the checks of one stage on its evidence. Raise at the first that stops the job."""
        for check in catalogue.of_stage(evidence):
            message = check.find(evidence)
            if message is not None:
                self._fail(check.name, message, check.error)

    def judge(self, *findings: Finding) -> None:
        """Stop at what a reader, a task or a model has found, unless that is allowed."""
        for finding in findings:
            self._fail(finding.check, finding.message, InputError)

    @contextlib.contextmanager
    def judging(self) -> Iterator[list[Finding]]:
        """Yield a list to which readers add findings, and judge those at the end of the block.

        They are judged even if the block fails on its input, since they may be the cause.
        """
        findings: list[Finding] = []
        try:
            yield findings
        except InputError:
            self.judge(*findings)
            raise
        self.judge(*findings)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def _fail(self, name: str, message: str, error: type[Exception]) -> None:
        if not (self.lenient or name in self.allowed):
            raise error(f"{message}. If it is meant, go on with --allow {name}")
        self.warn(message)

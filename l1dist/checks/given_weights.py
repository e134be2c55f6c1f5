"""The check that the weights of a given graph are larger for closer rows."""

from dataclasses import dataclass

from l1dist.checks.check import Check


@dataclass(frozen=True)
class ImportedWeights:
    path: str
    look_like_distances: bool


def distances(weights: ImportedWeights) -> str | None:
    if not weights.look_like_distances:
        return None
    return (
        f"the weights in {weights.path} look like distances, but closer rows need larger weights; "
        "turn them into similarities, such as exp(−d² / σ²), or set all to 1"
    )


CHECKS = (Check("distances", ImportedWeights, distances),)

"""Checks that new rows are of the kind that a result was made from."""

from dataclasses import dataclass

from l1dist.checks.check import Check
from l1dist.errors import some
from l1dist.store.model_identity import ModelIdentity
from l1dist.store.results import Result

# New rows may lack features that hold this share of the variance. On six sets of images, cells and
# texts, filling in 1% cost at most 1 point of accuracy, 2% up to 5 points, and 5% up to 13.
MOST_LOST = 0.01


@dataclass(frozen=True)
class ComparedModels:
    """Rows that are about to be compared with those of a result."""

    model: ModelIdentity | None  # the embedding model that made the rows, if that is known
    result: Result


@dataclass(frozen=True)
class LackingFeatures:
    """New rows that lack some of a result's named features, which would get their means."""

    path: str
    result: Result
    lacking: list[str]
    total: int  # how many features the result has
    share: float  # of the result's variance that is in the lacking features

    def describe(self) -> str:
        return (
            f"{self.path} lacks {len(self.lacking):,} of the {self.total:,} features of "
            f"{self.result.path} ({some(self.lacking)}), which hold {self.share:.1%} of the "
            "variance"
        )


def other_model(rows: ComparedModels) -> str | None:
    known = rows.result.embedding_model
    if not (rows.model and known) or rows.model.same_as(known):
        return None
    return (
        f"the rows were embedded by {rows.model.described()}, but those of {rows.result.path} by "
        f"{known.described(rows.model)}; embed them with that model, or make a new result without "
        "the old one"
    )


def missing_features(rows: LackingFeatures) -> str | None:
    if rows.share <= MOST_LOST:
        return None
    return (
        f"{rows.describe()}, so filling them with their means would change predictions; add them, "
        "or make the result again from the shared names"
    )


CHECKS = (
    Check("embedding-model", ComparedModels, other_model),
    Check("missing-features", LackingFeatures, missing_features),
)

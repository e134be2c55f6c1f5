"""What the published algorithm's two jobs share."""

from l1dist.models.problem import Stopping

STOPPING = Stopping(max_iter=200, tol=1e-5)
# ε starts near the size of a row of Q and shrinks by this factor each step. Shrinking faster
# freezes edges before they have settled, which costs more steps than it saves.
SHRINK = 0.7
LAST_EPSILON = 1e-7
# On more nodes than this, inner solves are cut short. The later steps make up for it, in a third of
# the time and within about 0.5% of the objective.
LARGE = 100_000
# A class or cluster with less than this part of its expected share has collapsed.
STARVED = 0.1


def epsilon(step: int) -> float:
    """Return ε for a step of IRLS, counted from 0."""
    return max(0.3 * SHRINK**step, LAST_EPSILON)

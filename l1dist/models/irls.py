"""The reweighting loop that both models share.

It lowers F(Q) = Σ_{i<j} Wᵢⱼ √(‖qᵢ − qⱼ‖² + ε²) + penalty(Q). At the current Q the quadratic with
weights W̃ = W / (2 √(‖qᵢ − qⱼ‖² + ε²)) touches F from above, so whatever lowers that quadratic
lowers F, and so does shrinking ε.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from l1dist.errors import L1DistError
from l1dist.events import IrlsStep
from l1dist.linalg.cg import Convergence
from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.problem import History, Nodes, Pause, State, Stopping

Array = np.ndarray

# A rise of the objective by less than this share is rounding: nothing is left to gain.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Model:
    """One ℓ1 problem. `improve` and `decide` act on the state's Q, and communicate."""

    epsilon: Callable[[int], float]  # by step from 0; never growing
    improve: Callable[[ShardGraph], Convergence]  # lower the quadratic with these weights, in place
    decide: Callable[[], Array]  # the labels that Q stands for
    penalty: Callable[[], float] = lambda: 0.0  # this shard's part
    refused: Callable[[], bool] = lambda: False  # whether `decide` last held back what Q wanted
    watch_objective: bool = False  # stop when the objective settles, not the labels
    least_steps: int = 1  # before which ε is too large for settled labels to mean anything


def next_step(state: State) -> str:
    """Return the name of the coming step, for a `Pause`."""
    return f"irls-{len(state.history.objective) + 1}"


def irls(nodes: Nodes, state: State, model: Model, stopping: Stopping) -> Iterator[Pause]:
    """Run the state's last round on its arrays `Q` and `labels`, pausing after each step.

    It stops when |F_before − F| < tol·F if the model watches the objective, and otherwise when a
    step changes the labels of less than a share tol of the rows. Labels that stand still only
    because the model refused the step end the round too, but have not converged.
    """
    graph = nodes.graph
    history = state.history
    Q = state.arrays["Q"]
    if history.converged or history.notes.get("refused") or history.rounds[-1] >= stopping.max_iter:
        return
    rows = nodes.total_rows()
    weights = np.empty_like(graph.weights)
    graph.reweight(Q, model.epsilon(history.rounds[-1]), weights)
    goes_on = True
    while goes_on:
        inner = model.improve(graph.with_weights(weights))
        step = history.rounds[-1] + 1
        value = graph.reweight(Q, model.epsilon(step), weights) + model.penalty()
        labels = model.decide()
        moved = nodes.rows[labels != state.arrays["labels"]].sum()
        objective, moved = graph.comm.allreduce([value, moved]).tolist()
        if not np.isfinite(objective):
            raise L1DistError(
                f"IRLS step {step} gave a non-finite objective; nothing was published"
            )
        state.arrays["labels"] = labels
        gain = np.inf
        if step > 1 and objective:
            gain = (history.objective[-1] - objective) / objective
        if -ROUNDING < gain < 0:
            _end(history, model)
            return
        changing = moved / rows
        change = abs(gain) if model.watch_objective else changing
        settled = change < stopping.tol
        ended = settled and step >= min(model.least_steps, stopping.max_iter)
        if ended:
            _end(history, model)
        history.objective.append(objective)
        history.changing.append(changing)
        history.rounds[-1] = step
        event = IrlsStep(len(history.objective), objective, inner.residual, changing)
        goes_on = not ended and step < stopping.max_iter
        yield Pause(next_step(state) if goes_on else "decide", event)


def _end(history: History, model: Model) -> None:
    history.converged = not model.refused()
    if not history.converged:
        history.notes["refused"] = True
        history.choices.append(
            "IRLS stopped without converging, since its last step would have dissolved a cluster; "
            "more steps would not help"
        )


def schedule(*epsilons: float) -> Callable[[int], float]:
    """Return ε by step: these values, and then a slow decline to a tenth of the last."""

    def epsilon(step: int) -> float:
        extra = max(0, step + 1 - len(epsilons))
        return epsilons[step - extra] * (0.1 + 0.9 / (1 + extra / 4))

    return epsilon

"""The default labelling: experts on the graph and on the features make Y, and ℓ1 has the last word.

The experts are the spread labels, the Gaussians, the Gaussians' view of a node's neighbours, and
logistic regression. Held-out labels weigh them, starting from defaults that take no labels.
"""

from collections.abc import Generator
from dataclasses import dataclass, field, replace

import numpy as np

from l1dist.linalg.blocks import normalise, row_max, scale_rows
from l1dist.linalg.hierarchy import Level
from l1dist.linalg.lobpcg import slices
from l1dist.models.irls import Model, irls, next_step, schedule
from l1dist.models.labelling import calibration, diffusion, gaussians, logistic, shortlists
from l1dist.models.labelling.evidence import behind, softmax, typical_margin
from l1dist.models.labelling.folds import FOLDS, Folds
from l1dist.models.labelling.shares import fitted_offsets
from l1dist.models.labelling.shortlists import Shortlist
from l1dist.models.labelling.trials import Answer, pull_of_labels, surroundings
from l1dist.models.problem import History, Nodes, Pause, Problem, State, Stopping

Array = np.ndarray

STOPPING = Stopping(max_iter=12, tol=2e-3)
# Up to this many classes, blocks are dense. Beyond, experts judge so many of a node's classes,
# and ℓ1 so many.
DENSE_CLASSES, JUDGED, SOLVED = 32, 16, 8
SPREAD_TOL = 1e-3
# The experts' default weights where Gaussians suit the data, and where they do not.
WITH_FEATURES, GRAPH_ONLY = np.array([1.0, 1.0, 1.0, 1.0]), np.array([3.0, 0.0, 0.0, 0.0])
# Logistic regression has half of its weight with this many labels a class.
HALF_TAUGHT = 16
# It counts a label half if the Gaussians give that this share of an even chance.
DOUBTED = 0.3
# They suit it if their borders cut at most the first multiple of what the spread's borders cut,
# and not at all from the second on: curved classes make straight borders dear.
CUT_RATIOS = (2.5, 5.5)
# The same for their borders after averaging over neighbours.
AVERAGED_CUT_RATIOS = (1.3, 1.8)
# Where averaging mends most of their cut, it runs round stray rows and not through a class. Such
# a cut is compared with the spread's plus this share of the graph, as the spread's may be near 0.
STRAYS = 0.005
# Nor do Gaussians suit the data if they miss this many times as many held-out labels as the spread.
MISS_RATIO = 2.5
# U over the degree. ℓ1 mends much where classes are sharp in the graph, but wears away classes
# that overlap in it, so U rises through these values as the features earn these shares of the
# weight. A label, which may be wrong, keeps the first.
FIDELITIES, FEATURE_SHARES = (0.1, 1.0, 1.0, 4.0), (0.1, 0.4, 0.7, 1.0)
# Between these shares, the held-out labels overrule the cuts' doubt about the features.
CONVINCING = (0.6, 0.9)
# A node's previous class gets these log odds more, so that near ties do not flip every night.
LOYALTY = 0.7
EPSILONS = (0.3, 0.1, 0.05, 0.03)
INNER_ITERATIONS = 6
SHARPNESS, FLOOR = 3.0, 0.01
# The method's own probabilities are Y^Y_POWER (Q + FLOOR)^Q_POWER.
Y_POWER, Q_POWER = 0.7, 0.4


@dataclass
class Auto:
    """The method on one shard. `run` is called for the real labels first, and then for trials."""

    nodes: Nodes
    levels: list[Level]
    folds: Folds
    problem: Problem
    before: Array | None = None  # each node's class in the previous result, or −1
    masses: list[tuple[Shortlist, Array]] = field(default_factory=list)  # of each fold's labels
    models: dict[int | None, list[gaussians.Linear]] = field(default_factory=dict)
    sample: gaussians.Sample | None = None
    mass: Array = field(init=False)  # as `Answer.mass`; each run fills in its column
    weights: Array = field(default_factory=GRAPH_ONLY.copy)
    fidelity: float = FIDELITIES[0]

    def __post_init__(self) -> None:
        self.mass = np.zeros((self.nodes.graph.n, len(self.folds.trials) + 1), np.float32)

    def run(self, fold: int | None, state: State) -> Generator[Pause, None, Answer]:
        """Minimise TV(Q) + Tr (Q − Y)ᵀ U (Q − Y) without the labels that `fold` holds out."""
        nodes, arrays, history = self.nodes, state.arrays, state.history
        training, c = self.folds.training(fold), self.folds.c
        if fold is None:
            yield from self._spread(arrays)
            if "weights" not in history.notes:
                yield from self._weigh(history)
            self.weights, self.fidelity = np.array(history.notes["weights"]), history.notes["U"]
            yield Pause("experts")
        shortlist, Y = self._blend(fold)
        prior = shortlist[training.nodes], Y[training.nodes]
        before = self.before if fold is None else None  # it knew the labels that a trial hides
        if before is not None:
            Y[shortlist.holds(before)] *= np.exp(LOYALTY)
        if shortlist.ids is not None:
            # A label's class stays on its node's list, whatever the experts think of it.
            np.add.at(Y, training.nodes, prior[0].holds(training.codes))
            shortlist, Y = shortlists.merged([(shortlist, Y)], SOLVED)
        U = pull_of_labels(
            nodes.graph, self.folds, fold, self.fidelity, self.problem.fidelity or FIDELITIES[0]
        )
        Y[training.nodes] = 0
        np.add.at(Y, training.nodes, shortlist[training.nodes].holds(training.codes))
        normalise(Y)
        if fold is None:
            Q = yield from self._l1(nodes, shortlist, U, Y, state)
        else:
            near, Q = surroundings(nodes.graph, self.folds, fold), Y.copy()
            Q[near] = yield from self._l1(
                nodes.restrict(near), shortlist[near], U[near], Y[near], state
            )

        first = shortlist.best(Y)
        if before is not None:  # loyalty is no evidence
            Y[shortlist.holds(before)] /= np.exp(LOYALTY)
        Y[training.nodes] = shortlist[training.nodes].taken(*prior)
        P = normalise(Y**Y_POWER * (Q.clip(0) + FLOOR) ** Q_POWER)
        labels = shortlist.best(Q)
        if self.problem.shares is not None:  # ℓ1 has shifted the sizes
            labels = shortlist.best(
                self._shared(shortlist, np.log(P * (Q.clip(0) + FLOOR) + 1e-30))
            )
        # ℓ1 can wear a very small class away altogether; such a class keeps what Y gave it.
        labels = np.where((nodes.sizes(labels, c) == 0)[first], first, labels)
        stored = {}
        if self.weights[1:].any():
            of_models = np.array([self.weights[1:3].sum(), self.weights[3]], np.float32)
            A, b = ([getattr(model, name) for model in self.models[fold]] for name in "Ab")
            stored = {"slopes": np.tensordot(of_models, A, 1), "offsets": of_models @ b}
        # Without points this is `spread`, which may stop before every trial has filled in its mass.
        mass = None if nodes.points is None else self.mass
        return Answer(labels, shortlist, Q, P, stored, self.sample, mass)

    def _l1(
        self, nodes: Nodes, shortlist: Shortlist, U: Array, Y: Array, state: State
    ) -> Generator[Pause, None, Array]:
        if "Q" not in state.arrays:
            state.arrays |= {"Q": Y.copy(), "labels": shortlist.best(Y)}
            state.history.rounds.append(0)
            yield Pause(next_step(state))
        Q, graph = state.arrays["Q"], shortlist.on(nodes.graph)
        model = Model(
            schedule(*EPSILONS),
            improve=lambda weighted: shortlists.solve(weighted, U, Y, Q, INNER_ITERATIONS),
            decide=lambda: shortlist.best(Q),
            penalty=lambda: sum(
                (U[r] @ np.square(Q[r] - Y[r])).sum(dtype=float) for r in slices(graph, Q.shape[1])
            ),
            least_steps=len(EPSILONS),
        )
        yield from irls(replace(nodes, graph=graph), state, model, self.problem.stopping)
        return Q

    def _spread(self, arrays: dict[str, Array]) -> Generator[Pause, None, None]:
        """Spread each fold's labels. Any set of folds then has the sum of their masses."""
        graph, folds, c = self.nodes.graph, self.folds, self.folds.c
        tau = diffusion.fading(graph, folds.training_counts(None))
        for fold in range(FOLDS):
            part, mass, listed = folds.given.where(folds.fold == fold), f"S{fold}", f"ids{fold}"
            if mass not in arrays:
                yield Pause("spread")
                if c > DENSE_CLASSES:
                    shortlist, S = yield from diffusion.listed_mass(
                        graph, self.levels, part, c, tau
                    )
                    arrays[listed] = shortlist.classes(graph.n)
                else:
                    B = part.votes(graph.n, c, np.float32)
                    S = diffusion.mass(graph, self.levels, B, np.ones(c), tau, SPREAD_TOL)
                arrays[mass] = S
            self.masses.append((Shortlist(c, arrays.get(listed)), arrays[mass]))

    def _weigh(self, history: History) -> Generator[Pause, None, None]:
        """Note the experts' weights and U, and say why."""
        nodes, folds, comm = self.nodes, self.folds, self.nodes.graph.comm
        if nodes.points is None:
            history.notes |= {"weights": GRAPH_ONLY.tolist(), "U": FIDELITIES[0]}
            return
        cuts, found = np.full(3, 1e-9), []
        for fold in folds.trials or [None]:
            yield Pause("experts")
            shortlist, experts = self._experts(fold)
            cuts += [nodes.graph.cut(shortlist.best(Z)) for Z in experts[:3]]
            held = folds.given.where(folds.held(fold) & folds.scored)
            listed = shortlist[held.nodes]
            prior = listed.by_slot(np.log(folds.training_counts(fold)))
            right = listed.holds(held.codes)
            values = np.stack([Z[held.nodes] for Z in experts], axis=2)
            found.append((held.rows, values, np.broadcast_to(prior, right.shape), right))
            del experts
        rows, *held_out = (
            comm.concatenate(np.concatenate(part)) for part in zip(*found, strict=True)
        )
        values, prior, right = (part[np.argsort(rows)] for part in held_out)
        misses = (~np.take_along_axis(right, values.argmax(axis=1), axis=1)).sum(axis=0)
        volume = comm.allreduce(nodes.graph.degree.sum(dtype=float)) * len(found)
        ratio, averaged = cuts[1:] / (cuts[0] + STRAYS * volume * (2 * cuts[2] < cuts[1]))
        suit = min(
            np.interp(ratio, CUT_RATIOS, (1, 0)), np.interp(averaged, AVERAGED_CUT_RATIOS, (1, 0))
        )
        suit *= misses[1] <= MISS_RATIO * (misses[0] + 1)
        taught = folds.training_counts(None).mean()
        with_features = WITH_FEATURES * [1, 1, 1, taught / (taught + HALF_TAUGHT)]
        weights = default = suit * with_features + (1 - suit) * GRAPH_ONLY
        if len(rows):
            weights = comm.from_root(
                lambda: calibration.fit_weights(values, prior, right, default, folds.c)
            )
        # Rounded, so that sums taken in another order give the same. The spread breaks ties.
        weights = np.maximum(np.round(weights, 2), [0.01, 0, 0, 0])
        share = weights[1:].sum() / weights.sum()
        belief = max(suit, np.interp(share, CONVINCING, (0, 1)))
        rises = np.log(FIDELITIES) - np.log(FIDELITIES[0])
        rise = belief * np.interp(share, FEATURE_SHARES, rises)
        fidelity = round(float(FIDELITIES[0] * np.exp(rise)), 2)
        history.notes |= {"weights": weights.tolist(), "U": fidelity}
        basis = f"{len(rows):,} held-out labels" if len(rows) else "no held-out labels"
        history.choices.append(
            f"auto gives the features {share:.0%} of the weight, the spread labels the rest, and "
            f"takes U = {fidelity:g} D: the features' borders cut {min(ratio, 999):.1f} times as "
            f"much of the graph as the spread's, and there were {basis} to fit on"
        )

    def _experts(self, fold: int | None) -> tuple[Shortlist, list[Array]]:
        """Each expert's evidence for every node."""
        nodes, folds, comm = self.nodes, self.folds, self.nodes.graph.comm
        factors = (folds.used(fold) / folds.training_counts(fold)).astype(np.float32)
        parts = [(s, S * s.by_slot(f)) for (s, S), f in zip(self.masses, factors, strict=True)]
        shortlist, S = shortlists.merged(parts, JUDGED)
        del parts
        self.mass[:, -1 if fold is None else fold] = row_max(S)
        if shortlist.ids is None:
            diffusion.to_shares(nodes.graph, S, folds.training(fold).nodes)
        # A step of averaging takes the peak off each label, which may be wrong.
        graph = shortlist.on(nodes.graph)
        S = graph.walk(normalise(S), 1)
        scale_rows(1 / np.maximum(row_max(S), 1e-30), S, S)
        np.log(S.clip(1e-6, out=S), out=S)
        S /= min(typical_margin(comm, S[folds.sample]), SHARPNESS)
        behind(S)
        if nodes.points is None:
            return shortlist, [S]

        if fold not in self.models:
            self.models[fold] = self._fit(fold, shortlist[folds.sample], S[folds.sample])
        G, L = np.empty_like(S), np.empty_like(S)
        for rows, X in nodes.points.blocks():
            G[rows], L[rows] = (model(X, shortlist[rows]) for model in self.models[fold])
        around = graph.walk(softmax(SHARPNESS * behind(G)), 1)
        np.log(around.clip(0, out=around) + FLOOR, out=around)
        around /= SHARPNESS
        return shortlist, [S, G, around, behind(L)]

    def _fit(self, fold: int | None, listed: Shortlist, spread: Array) -> list[gaussians.Linear]:
        """The Gaussians and the regression, given the sample's shortlist and spread."""
        nodes, folds = self.nodes, self.folds
        assert nodes.points is not None
        self.sample = self.sample or gaussians.Sample.of(
            nodes.graph.comm, nodes.points, folds.sample
        )
        training = folds.given.where(folds.sampled & ~folds.held(fold))
        clouds = gaussians.fit(self.sample, listed, spread, training)
        own = listed[np.searchsorted(folds.sample, training.nodes)]
        chance = own.at(
            softmax(behind(clouds(nodes.points.take(training.nodes), own))), training.codes
        )
        trust = chance / (chance + DOUBTED / folds.c)
        return [clouds, logistic.fit(self.sample, listed, training, trust)]

    def _blend(self, fold: int | None) -> tuple[Shortlist, Array]:
        """The experts' joint probabilities, with the classes' sizes taken into account."""
        shortlist, experts = self._experts(fold)
        Z = np.zeros_like(experts[0])
        for weight in self.weights.tolist()[: len(experts)]:
            Z += weight * experts.pop(0)
        if self.problem.shares is not None:
            return shortlist, softmax(self._shared(shortlist, Z))
        # A class is made rarer only as far as both its labels and its region say that it is.
        counts = self.folds.training_counts(fold)
        sizes = self.nodes.sizes(shortlist.best(Z), self.folds.c) + 1
        rarity = np.maximum(counts / counts.max(), sizes / sizes[counts == counts.max()].mean())
        Z += shortlist.by_slot(np.log(rarity).clip(max=0).astype(np.float32))
        return shortlist, softmax(Z)

    def _shared(self, shortlist: Shortlist, Z: Array) -> Array:
        """Log odds shifted to fit the class shares."""
        shares = np.array(self.problem.shares)
        offsets = fitted_offsets(self.nodes, shortlist, Z / SHARPNESS, shares)
        return Z + shortlist.by_slot(SHARPNESS * offsets)

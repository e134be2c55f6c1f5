"""The likelihood of held-out labels: it gives the experts' weights and each label's trust.

A label is taken to be honest, or else to name a class at random. The chance of the second is
called the noise. Nothing here communicates.
"""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.optimize import minimize

from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling.evidence import softmax

Array = np.ndarray

# Moving log(weight + ½) by 1 from its default must gain half this much log likelihood.
PULL = 6.0
# Weights are fitted to log(probability + this), which follows accuracy, not the worst misses.
LENIENCE = 0.2
# Weights from that lenient fit usually give calibrated probabilities at this multiple.
USUAL_SCALE = 0.7
# A weak model looks like noise, so the noise has a prior, which peaks at its usual value.
USUAL_NOISE = 0.1
MOST_NOISE = 0.6
# The experts hardly tell unlikely classes apart, and such a flat tail would explain the noise away.
# So beyond the first few ranks, log odds are expected to fall by this much over all the classes.
TOP_RANKS = 3
TAIL_FALL = 3.0
# When a label teaches, its odds count this many times: the hard labels teach the most.
STANDING = 2.5
# A label is overruled by a class that is so many times as likely. That bar starts low, and rises
# until at most this share of the right labels is expected to be overruled.
LOWEST_BAR = 0.5
HIGHEST_BAR = 4.0
MOST_OVERRULED = 0.04
# For that count, this share of what looks like noise is taken to be right labels on odd rows.
ODD_ROWS = 0.06
# Besides a node's listed classes, a held-out label is compared with this many unlisted ones.
UNLISTED = 22


@dataclass(frozen=True)
class Comparison:
    """Held-out labels, each beside the classes that it is compared with, one class a slot.

    With few classes those are all of them. With many, they are the node's listed classes, the
    label's own, and a sample of the others, each of which stands for several.
    """

    evidence: Array  # label × slot × kind of evidence
    is_label: Array  # label × slot: the mask of the slot that has the label's class
    classes: Array  # label × slot: how many classes the slot stands for

    @classmethod
    def joined(cls, parts: list["Comparison"]) -> "Comparison":
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    @classmethod
    def of(cls, slots: Shortlist, listed: int, evidence: Array, codes: Array) -> "Comparison":
        """The first `listed` of the `slots` are the nodes' own, and the rest are sampled."""
        is_label = slots.holds(codes)
        classes = np.ones(is_label.shape)
        if listed < slots.width:
            is_unlisted = is_label[:, listed:].any(axis=1, keepdims=True)
            others = slots.c - listed - is_unlisted
            sampled = slots.width - listed - is_unlisted
            classes[:, listed:] = others / np.maximum(sampled, 1)
            classes[is_label] = 1
        return cls(evidence.astype(float), is_label, classes)

    def where(self, mask: Array) -> "Comparison":
        return Comparison(self.evidence[mask], self.is_label[mask], self.classes[mask])

    def probabilities(self, weights: Array) -> Array:
        """The probability of each slot, when the kinds of evidence have these weights."""
        return softmax(self.evidence @ weights + np.log(self.classes))

    def ranks(self, Z: Array) -> Array:
        """For each slot, how many classes score higher in Z. A tie counts as a half."""
        ranks = np.full(Z.shape, -0.5)
        for slot in range(Z.shape[1]):
            is_ahead = (np.sign(Z[:, [slot]] - Z) + 1) / 2
            ranks += self.classes[:, [slot]] * is_ahead
        return ranks


def unlisted_sample(listed: Shortlist, codes: Array) -> Shortlist:
    """For each node, classes that it does not list: its label's if that is one, then any."""
    assert listed.ids is not None
    count = min(UNLISTED, listed.c - listed.width)
    steps = 1 + np.random.default_rng(0).permutation(listed.c - 1)[: listed.width + count]
    candidates = (codes[:, None] + np.append(0, steps)) % listed.c
    is_listed = (candidates[:, :, None] == listed.ids[:, None, :]).any(axis=2)
    chosen = np.argsort(is_listed, axis=1, kind="stable")[:, :count]
    return Shortlist(listed.c, np.take_along_axis(candidates, chosen, axis=1).astype(np.int32))


@dataclass(frozen=True)
class LikeliestBlend:
    """What the held-out labels say of the experts, and of themselves."""

    weights: Array  # by kind of evidence; their blend gives calibrated probabilities
    noise: float
    evident_noise: float  # one standard error less, for figures that must not flatter
    support: Array  # by held-out label: the probability that the model gave its class
    bar: float  # how many times as likely as a given label another class must be to overrule it


def fit(held: Comparison, c: int, default: Array, unchosen: Array) -> LikeliestBlend:
    """Fit the weights, which are drawn toward `default`, and the noise. There are c classes.

    The noise is that of the labels in the mask `unchosen`. Those that a run chose come from
    another annotator and from harder rows. They show well which expert to believe, though.
    """
    # A lenient fit finds the experts' proportions.
    proportions, _ = _maximise(held, c, default, lenience=LENIENCE)
    Z = held.evidence @ proportions

    # A strict one, in which the unlikely classes may fall away, finds the noise.
    tail = -TAIL_FALL / c * np.maximum(held.ranks(Z) - TOP_RANKS, 0)
    with_tail = replace(held, evidence=np.stack([Z, tail], axis=2))
    shape, noise = _maximise(with_tail.where(unchosen), c, np.array([USUAL_SCALE, 1]))
    P = with_tail.probabilities(shape)
    support = P[held.is_label]
    score = ((1 / c - support) / ((1 - noise) * support + noise / c))[unchosen]
    error = (score @ score + MOST_NOISE**-2) ** -0.5

    # A last one scales the blend as the nodes will have it, without that tail.
    blended = replace(held, evidence=Z[..., None]).where(unchosen)
    scale, _ = _maximise(blended, c, np.array([USUAL_SCALE]), least_noise=noise)
    rival = (P / held.classes * ~held.is_label).max(axis=1)
    # Where few labels leave the noise in doubt, they get the benefit of it.
    bar = _bar(rival, support, noise, c) * noise / max(noise - error, noise / 4)
    return LikeliestBlend(scale * proportions, noise, max(noise - error, 0), support, bar)


def _maximise(
    held: Comparison, c: int, default: Array, *, lenience: float = 0, least_noise: float = 1e-3
) -> tuple[Array, float]:
    """The likeliest weights ≥ 0, and the likeliest noise."""
    flat_evidence = held.evidence.reshape(-1, len(default))

    def loss_and_gradient(values: Array) -> tuple[float, Array]:
        weights = values[:-1]
        noise = values[-1]
        P = held.probabilities(weights)
        support = P[held.is_label]
        likelihood = (1 - noise) * support + noise / c + lenience
        shift = np.log((weights + 0.5) / (default + 0.5))
        prior = PULL * shift @ shift / 2 + noise / USUAL_NOISE - np.log(noise)

        honest = (1 - noise) * support / likelihood
        by_weights = (honest[:, None] * (P - held.is_label)).ravel() @ flat_evidence
        by_weights += PULL * shift / (weights + 0.5)
        by_noise = ((support - 1 / c) / likelihood).sum() + 1 / USUAL_NOISE - 1 / noise
        return prior - np.log(likelihood).sum(), np.append(by_weights, by_noise)

    start = np.append(default, max(USUAL_NOISE, least_noise))
    bounds = [(0, None)] * len(default) + [(least_noise, MOST_NOISE)]
    found = minimize(loss_and_gradient, start, jac=True, bounds=bounds, tol=1e-7).x
    return found[:-1], float(found[-1])


def _bar(rival: Array, support: Array, noise: float, c: int) -> float:
    """The lowest bar that overrules few right labels. `rival` is the best other class's chance."""
    if not len(support):
        return 1
    right = trust(support, noise, c).astype(float)
    right += ODD_ROWS * (1 - right)
    challenge = rival * noise / c / ((1 - noise + noise / c) * support.clip(1e-30))
    bar = np.quantile(challenge, 1 - MOST_OVERRULED, weights=right, method="inverted_cdf")
    return float(np.clip(bar, LOWEST_BAR, HIGHEST_BAR))


def trust(support: Array, noise: float, c: int, standing: float = 1) -> Array:
    """The chance that each label is right, if its odds count `standing` times.

    `support` is the probability that the model gave the label's class without seeing the label.
    """
    support = np.clip(support, 0, 1, dtype=float)
    right = standing * (1 - noise + noise / c) * support
    wrong = noise / c * (1 - support)
    return (right / (right + wrong)).astype(np.float32)

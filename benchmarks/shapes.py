"""Made-up shapes for `benchmarks.clustering`. Scattered outliers have the class −1."""

from functools import partial

import numpy as np
from sklearn.datasets import make_circles, make_moons

Random = np.random.Generator
Shape = tuple[np.ndarray, np.ndarray]


def gaussians(random: Random, sizes: list[int], dimensions: int, apart: float) -> Shape:
    """Return round Gaussians, each `apart` standard deviations from its nearest."""
    centres = [np.zeros(dimensions)]
    while len(centres) < len(sizes):
        step = random.normal(size=dimensions)
        centre = centres[random.integers(len(centres))] + apart * step / np.linalg.norm(step)
        if np.linalg.norm(np.array(centres) - centre, axis=1).min() > 0.999 * apart:
            centres.append(centre)
    y = np.repeat(np.arange(len(sizes)), sizes)
    return np.array(centres)[y] + random.normal(size=(len(y), dimensions)), y


def with_outliers(random: Random, X: np.ndarray, y: np.ndarray) -> Shape:
    """Return the rows with a tenth more, scattered evenly over their bounding box."""
    count = len(X) // 10
    scattered = random.uniform(X.min(axis=0), X.max(axis=0), (count, X.shape[1]))
    return np.vstack([X, scattered]), np.append(y, np.full(count, -1))


def circles(random: Random) -> Shape:
    seed = random.integers(2**31)
    return with_outliers(random, *make_circles(1000, noise=0.075, factor=0.5, random_state=seed))


def moons(random: Random) -> Shape:
    seed = random.integers(2**31)
    return with_outliers(random, *make_moons(2000, noise=0.08, random_state=seed))


def spirals(random: Random) -> Shape:
    y = np.arange(3000) % 3
    radius = np.sqrt(random.uniform(0.05, 1, len(y)))
    angle = 2.5 * np.pi * radius + 2 * np.pi * y / 3
    X = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    return with_outliers(random, X + 0.015 * random.normal(size=X.shape), y)


SHAPES = {
    "15 Gaussians in the plane": partial(gaussians, sizes=[330] * 15, dimensions=2, apart=3.6),
    "8 Gaussians in 8 dimensions": partial(gaussians, sizes=[400] * 8, dimensions=8, apart=3.6),
    "circles with outliers": circles,
    "moons with outliers": moons,
    "spirals with outliers": spirals,
    "unequal in the plane": partial(gaussians, sizes=[4000, 800, 200, 50], dimensions=2, apart=6),
    "unequal in 20 dimensions": partial(
        gaussians, sizes=[4000] + [100] * 3, dimensions=20, apart=6
    ),
}

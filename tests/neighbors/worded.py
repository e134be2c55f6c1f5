"""Made-up rows whose vectors tell their topic only roughly, and whose texts tell it well."""

import numpy as np

TOPICS = 4
LATIN = "abcdefghijklmnopqrstuvwxyz"
CHINESE = "".join(map(chr, range(0x4E00, 0x4F00)))
THAI = "".join(map(chr, range(0x0E01, 0x0E2F)))


def worded(rows, seed=0, letters=LATIN, space=" ", word_length=6):
    """Return unit vectors of 96 features, their texts, and their topics."""
    fixed = np.random.default_rng(7)
    vocabulary = np.array(["".join(fixed.choice(list(letters), word_length)) for _ in range(100)])
    means = fixed.standard_normal((TOPICS, 20))
    turn = fixed.standard_normal((20, 96))

    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(rows) % TOPICS)
    X = (0.45 * means[y] + random.standard_normal((rows, 20))) @ turn
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    own_words = 5 * y[:, None] + random.integers(0, 5, (rows, 5))
    common_words = random.integers(5 * TOPICS, len(vocabulary), (rows, 3))
    chosen = random.permuted(np.hstack([own_words, common_words]), axis=1)
    texts = [space.join(words) for words in vocabulary[chosen]]
    return X.astype(np.float32), texts, y

import numpy as np
import pyarrow as pa
import pytest
from sklearn.neighbors import NearestCentroid

from l1dist.neighbors import terms
from l1dist.neighbors.words import fit_words
from tests.neighbors.worded import CHINESE, THAI, worded

X, TEXTS, y = worded(800)


def column(texts):
    return pa.array(texts, pa.large_string())


def hashes(text):
    return terms.hashed_terms(column([text])).indices.tolist()


def fitted(texts, weight=None, points=X):
    return fit_words(column(texts), points, column(texts), weight, seed=0)


def test_the_hashes_that_results_store_never_change():
    assert hashes("Why 猫?") == [2499204, 653289, 888393, 2858013, 3261719, 1780356]


def test_terms_ignore_case_and_the_kind_of_space():
    assert hashes("Ärger  im\u00a0BÜRO\n") == hashes("ärger im büro")


def test_terms_tell_the_order_of_words_and_share_their_stems():
    assert set(hashes("dog bites man")) != set(hashes("man bites dog"))
    assert len(set(hashes("payment")) & set(hashes("payments"))) == 1


def test_only_the_start_of_a_huge_text_is_read():
    assert hashes("word " * 1_000_000) == hashes("word " * (terms.MOST_CHARACTERS // 5))


@pytest.mark.parametrize("text", ["!" * 99, "a" * 99, "a!" * 99, "abcd!" * 99, "İ" * 99, "\0"])
def test_no_text_has_more_terms_than_there_is_room_for(text):
    assert len(hashes(text)) <= 2 * len(text.encode())


@pytest.mark.parametrize(
    "script",
    [{}, {"letters": CHINESE, "space": "", "word_length": 2}, {"letters": THAI, "space": ""}],
    ids=["latin", "chinese", "thai"],
)
def test_word_coordinates_tell_the_topics_of_new_texts(script):
    lexicon = fitted(worded(800, **script)[1]).lexicon
    _, texts, topics = worded(400, seed=1, **script)
    coordinates = lexicon(column(texts))
    model = NearestCentroid().fit(coordinates[:100], topics[:100])
    assert model.score(coordinates[100:], topics[100:]) > 0.98


USELESS = {
    "shuffled": np.random.default_rng(0).permutation(TEXTS).tolist(),
    "file names": [f"photos/{row % 7}/IMG_{row:05d}.jpg" for row in range(len(X))],
    "ids": [f"{row * 2654435761:x}" for row in range(len(X))],
    "all alike": ["no title"] * len(X),
    "empty": [""] * len(X),
}


@pytest.mark.parametrize("kind", USELESS)
def test_texts_that_say_nothing_of_their_rows_are_left_out(kind):
    assert fitted(USELESS[kind]) is None


def test_copied_rows_do_not_vouch_for_their_own_texts():
    copies = np.arange(len(X)) % 40
    assert fitted([USELESS["shuffled"][row] for row in copies], points=X[copies]) is None


def test_a_part_of_the_texts_that_says_nothing_counts_for_little():
    folder = np.arange(len(X)) % 2
    banners = np.array([" sent from my phone today", " best regards and thank you"])[folder]
    texts = [text + banner for text, banner in zip(TEXTS, banners, strict=True)]
    coordinates = fitted(texts).lexicon(column(texts))

    def apart(groups):
        return np.linalg.norm(coordinates[groups == 0].mean(0) - coordinates[groups == 1].mean(0))

    assert apart(folder) < apart(y) / 4


def test_the_weight_is_the_spread_of_the_words_beside_that_of_the_vectors():
    coordinates = fitted(TEXTS, 0.3, points=1000 * X).lexicon(column(TEXTS))
    assert np.sqrt(coordinates.var(0).sum() / X.var(0).sum()) == pytest.approx(300, rel=0.01)


def test_a_text_has_the_same_coordinates_alone_and_none_without_known_words():
    lexicon = fitted(TEXTS).lexicon
    together = lexicon(column([*TEXTS, "", "ñ"]))
    assert (together[5] == lexicon(column(TEXTS)[5:6])).all()
    assert np.isnan(together[-2:]).all()

"""Rows that mean nothing, and features that would drown the others."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import normalize

import l1dist
from l1dist.checks import feature_checks, stand_ins
from l1dist.io.features import Features
from l1dist.neighbors.rows import is_among
from l1dist.settings import make_settings
from tests.samples import blobs, embeddings, few_labels, read

X, y = blobs(300, features=16)
DIGITS, TEXTS = load_digits().data[:600], embeddings(600)[0]
RANDOM = np.random.default_rng(0)
COLOURS = RANDOM.beta(0.5, 1, (2000, 3)) * 255 // 1
COUNTS = RANDOM.poisson(np.exp(RANDOM.normal(size=100) + 0.5 * RANDOM.normal(size=(400, 1))))


def blank_share(rows, vector, copies=8):
    rows = np.vstack([rows, np.tile(vector, (copies, 1))])
    levels = np.unique(rows[np.ptp(rows, axis=1) == 0, 0], return_counts=True)
    found = stand_ins.find(rows, dict(zip(*levels, strict=True)), rows[:0], cosine=False)
    return is_among(rows, found).sum() / copies


@pytest.mark.parametrize(
    ("rows", "vector"),
    [
        (TEXTS, np.zeros(128)),
        (DIGITS, np.zeros(64)),
        (RANDOM.normal(size=(500, 2)), np.zeros(2)),
        (TEXTS, np.full(128, 128**-0.5)),
        (DIGITS, np.full(64, -999)),
        (TEXTS, normalize(RANDOM.normal(size=(1, 128)))[0]),
        (DIGITS, DIGITS.mean(axis=0)),
    ],
    ids=["unit", "pixels", "plane", "constant", "code", "far", "mean"],
)
def test_a_vector_where_no_real_row_lies_is_a_stand_in(rows, vector):
    assert blank_share(rows, vector) == 1


@pytest.mark.parametrize(
    ("rows", "vector"),
    [
        (COLOURS, np.zeros(3)),
        (COLOURS, np.full(3, 128)),
        (RANDOM.random((500, 12)) < 0.2, np.zeros(12)),
        (np.eye(5)[np.arange(100) % 5], np.zeros(5)),
        (RANDOM.exponential(size=(500, 2)), np.zeros(2)),
        (TEXTS, TEXTS[3]),
    ],
    ids=["black", "grey", "flags", "baseline category", "amounts", "a common text"],
)
def test_a_repeated_vector_among_the_others_is_ordinary(rows, vector):
    assert blank_share(rows, vector, 40) == 0


def fault(rows, **options):
    settings = make_settings({"job": "graph", "input": "X", "output": "-", **options})
    about = Features("X", rows.shape, rows.dtype, 1)
    found = feature_checks.first_fault(
        feature_checks.FeatureSample(rows.astype(float), about, settings)
    )
    return found and found.check


FAULTY = [
    ("dominant-feature", load_wine().data, {"scale": True}),
    ("dominant-feature", X * np.r_[1e3, 1e3, np.ones(14)], {"scale": True}),
    ("dominant-feature", np.c_[X, RANDOM.integers(0, 2, 300) * 1e4], {"scale": True}),
    ("id-feature", np.c_[RANDOM.permutation(600), DIGITS], None),
    ("id-feature", np.c_[X, 10**9 + np.cumsum(RANDOM.integers(1, 99, 300))], None),
    ("mixed-lengths", np.vstack([normalize(DIGITS[:20]), DIGITS[20:]]), {"metric": "cosine"}),
    ("raw-counts", COUNTS, {"metric": "cosine"}),
    ("packed-bits", np.packbits(TEXTS > 0, axis=1), None),
    ("packed-bits", np.packbits(TEXTS > 0, axis=1).view(np.int8), None),
    ("transposed", DIGITS.T, None),
    ("transposed", TEXTS.T, None),
    ("transposed", PCA(20).fit_transform(DIGITS).T, None),
]


@pytest.mark.parametrize(("name", "rows", "remedy"), FAULTY)
def test_features_that_drown_the_others_fail_their_check(name, rows, remedy):
    assert fault(rows) == name
    assert not remedy or fault(rows, **remedy) is None


def test_ordinary_features_pass():
    bytes_ = np.rint(TEXTS * 127 / np.abs(TEXTS).max())
    apart = np.outer(np.arange(300) % 10, [30, 0, 0]) + RANDOM.normal(size=(300, 3))
    logs = np.log1p(100 * normalize(COUNTS, "l1"))
    for rows in (
        X,
        DIGITS,
        DIGITS * 15,
        TEXTS,
        COLOURS,
        bytes_,
        apart,
        logs,
        np.tile(TEXTS[:20], 4),
    ):
        assert fault(rows) is None


def test_a_failed_check_stops_the_job_unless_it_is_allowed(jobs):
    frame = pd.DataFrame(X).add_prefix("f").assign(number=np.arange(300))
    with jobs.refused("'number'", "--allow id-feature"):
        jobs.cluster(frame)
    jobs.cluster(frame, allow=["id-feature"])
    assert "numbers the rows" in jobs.warnings
    with pytest.warns(UserWarning, match="numbers the rows"):
        l1dist.L1SpectralClustering(3).fit(frame)


def test_distances_given_as_weights_stop_the_job(jobs):
    with jobs.refused("look like distances", "--allow distances"):
        jobs.cluster(sparse.csr_array(pairwise_distances(X[:90])))


@pytest.mark.parametrize("options", [{}, {"metric": "cosine", "pca": 4, "lean": True}])
def test_zero_rows_are_unknown_in_jobs_and_predictions(jobs, monkeypatch, options):
    monkeypatch.setattr("l1dist.io.features.BLOCK_ROWS", 50)
    monkeypatch.setattr("l1dist.solve.driver.CHUNK_ROWS", 50)
    blank = (np.arange(300) >= 250) | (np.arange(300) == 5)
    rows = np.where(blank[:, None], -0.0, X)
    assert (jobs.label(rows, few_labels(y), **options) == np.where(blank, -1, y)).all()
    assert jobs.summary["unknown"] == 51
    assert "51 rows are unknown" in jobs.warnings
    assert (read(jobs.output, "novelty")[blank] == 1).all()
    assert not read(jobs.output, "confidence")[blank].any()
    assert ((l1dist.read_graph(jobs.output).sum(axis=1) == 0) == blank).all()
    assert (jobs.predict(jobs.output, rows[:9]) == np.where(blank, -1, y)[:9]).all()
    assert read(jobs.output, "nearest").tolist() == [0, 1, 2, 3, 4, -1, 6, 7, 8]


def test_stand_ins_count_as_rows_if_that_is_allowed(jobs):
    rows = np.vstack([X, np.zeros((400, 16))])
    with jobs.refused("57% of the rows", "--allow mostly-blank"):
        jobs.cluster(rows)
    assert (jobs.cluster(rows, 4, allow=["stand-ins"]) >= 0).all()
    with jobs.refused("are zeros"):
        jobs.cluster(pd.DataFrame(rows[300:]), metric="cosine")


def test_a_class_whose_labelled_rows_are_all_blank_stops_the_job(jobs):
    given = few_labels(y)
    with pytest.raises(l1dist.L1DistError, match="all rows labelled '2' are zeros"):
        jobs.label(np.where((given == 2)[:, None], 0, X), given)


def test_an_update_leaves_new_stand_ins_unknown(jobs, approximate):
    rows = embeddings(3000)[0]
    jobs.cluster(rows, 6, metric="cosine")
    for night, value in enumerate((0, -1)):
        rows[night::100] = value
        labels = jobs.cluster(rows, 6, metric="cosine", previous=jobs.output)
        assert jobs.summary["graph"]["update"]["removed"] == 30
        assert ((labels < 0) == (np.arange(3000) % 100 <= night)).all()

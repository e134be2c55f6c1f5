import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import normalized_mutual_info_score, pairwise_distances

import l1dist
from tests.doors import Jobs, contents
from tests.neighbors.worded import TOPICS, worded
from tests.samples import few_labels, read

X, TEXTS, y = worded(1000)
NEW, NEW_TEXTS, NEW_Y = worded(400, seed=1)
GIVEN = few_labels(y)
FILE_NAMES = [f"IMG_{row:05d}.jpg" for row in range(len(X))]


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """The paths of two label results: one that reads the words, and one that does not."""
    jobs = Jobs(tmp_path_factory.mktemp("words"))
    paths = []
    for words in (None, 0):
        jobs.label(X, GIVEN, text=TEXTS, words=words, metric="cosine")
        paths.append(jobs.output)
    return paths


def accuracy(prediction):
    return (prediction["label"].astype(int) == NEW_Y).mean()


def test_words_improve_the_labels(labelled):
    with_words, without = labelled
    assert (read(with_words) == y).mean() > (read(without) == y).mean() + 0.1
    assert l1dist.load(with_words).summary["words"] > 0
    assert l1dist.load(without).summary["words"] == 0


def test_words_improve_the_clusters_also_through_a_graph_store(jobs):
    plain = normalized_mutual_info_score(y, jobs.cluster(X, TOPICS))
    jobs.graph(X, text=TEXTS, words=0.5)
    clusters = jobs.cluster(jobs.output, TOPICS)
    assert normalized_mutual_info_score(y, clusters) > plain + 0.1
    assert jobs.summary["words"] == 0.5


@pytest.mark.parametrize("options", [{"text": TEXTS, "words": 0}, {"text": FILE_NAMES}])
def test_words_that_are_left_out_leave_the_graph_of_the_vectors(jobs, options):
    assert (jobs.graph(X) != jobs.graph(X, **options)).nnz == 0
    assert jobs.summary["words"] == 0


def test_words_need_texts(jobs):
    with jobs.refused("add text", exit_code=2):
        jobs.graph(X, words=0.5)


def test_empty_and_huge_texts_do_no_harm(jobs, labelled):
    texts = [None if row % 3 == 0 else text for row, text in enumerate(TEXTS)]
    texts[1] = "lorem ipsum " * 100_000
    is_right = jobs.label(X, GIVEN, text=texts, metric="cosine") == y
    was_right = read(labelled[1]) == y
    assert is_right.mean() > was_right.mean() + 0.05
    assert is_right[::3].mean() > was_right[::3].mean() - 0.01


def test_predict_uses_texts_and_does_without_them(jobs, labelled):
    result, plain = map(l1dist.load, labelled)
    with_texts = result.predict(NEW, text=NEW_TEXTS)
    assert accuracy(with_texts) > accuracy(result.predict(NEW)) + 0.05
    assert accuracy(result.predict(NEW)) > accuracy(plain.predict(NEW)) - 0.01
    assert (jobs.predict(labelled[0], NEW, text=NEW_TEXTS) == with_texts["label"].astype(int)).all()
    assert result.predict(NEW[:1], text=NEW_TEXTS[:1])["label"][0] == with_texts["label"][0]
    with pytest.raises(l1dist.L1DistError, match="3 entries but the input has 400 rows"):
        result.predict(NEW, text=NEW_TEXTS[:3])


def test_reject_loses_about_its_share_of_rows_that_come_without_texts(jobs):
    given = np.where(np.arange(len(y)) < 400, y, -1)
    jobs.label(X, given, text=TEXTS, words=1, metric="cosine")
    rejected = l1dist.load(jobs.output).predict(NEW, reject=0.2)["label"].isna()
    assert rejected.mean() > 0.1


def test_predict_ignores_texts_that_belong_to_other_rows(labelled):
    result = l1dist.load(labelled[0])
    with pytest.warns(UserWarning, match="400 of the new rows .* texts do not match"):
        prediction = result.predict(NEW, text=NEW_TEXTS[::-1])
    assert prediction.equals(result.predict(NEW))


@pytest.mark.parametrize("text", [None, TEXTS], ids=["vectors", "texts"])
def test_a_stored_row_keeps_its_answer(labelled, text):
    prediction = l1dist.load(labelled[0]).predict(X, text=text)
    assert (prediction["label"].astype(int) == read(labelled[0])).all()
    assert (prediction["distance"] == 0).all()


def test_stand_ins_and_foreign_rows_stay_unknown_whatever_their_texts(labelled):
    rows = np.random.default_rng(0).standard_normal((20, X.shape[1]))
    rows[0] = 0
    with pytest.warns(UserWarning, match="another embedding model"):
        prediction, plain = (l1dist.load(path).predict(rows, text=TEXTS[:20]) for path in labelled)
    assert prediction["label"].isna().tolist() == plain["label"].isna().tolist()
    assert prediction["label"].isna().mean() > 0.8


def test_distances_are_between_the_vectors_alone(labelled):
    result = l1dist.load(labelled[0])
    distances = pairwise_distances(NEW, X, metric="cosine")
    prediction = result.predict(NEW, text=NEW_TEXTS)
    assert (prediction["nearest"] == distances.argmin(axis=1)).all()
    assert np.allclose(prediction["distance"], distances.min(axis=1), atol=1e-5)
    assert np.allclose(result.neighbors(NEW, 3)["distance"], np.sort(distances)[:, :3].ravel())
    explained, plain = (l1dist.load(path).explain(5) for path in labelled)
    for key in ("nearest", "nearest_labelled"):
        expected = [line["distance"] for line in plain[key]]
        assert [line["distance"] for line in explained[key]] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("metric", "near"), [("cosine", {"similarity": 0.99}), ("euclidean", {"distance": 0})]
)
def test_duplicates_are_of_the_vectors_however_their_texts_differ(jobs, metric, near):
    rows = X.copy()
    rows[1:30] = rows[0]
    rows[500] = rows[499]
    jobs.graph(rows, text=TEXTS, words=2, metric=metric)
    table = l1dist.load(jobs.output).table("duplicates", **near)
    assert table["id"].tolist() == [*range(30), 499, 500]
    assert table["group"].tolist() == [0] * 30 + [1, 1]


def test_class_vectors_label_rows_that_have_words(jobs):
    classes = {str(topic): X[y == topic].mean(axis=0) for topic in range(TOPICS)}
    plain = jobs.label(X, None, classes=classes, metric="cosine")
    labels = jobs.label(X, None, classes=classes, metric="cosine", text=TEXTS)
    assert (labels == y).mean() > (plain == y).mean()


def test_a_lean_result_holds_no_trace_of_a_word_and_still_predicts(jobs, labelled):
    labels = jobs.label(X, GIVEN, text=TEXTS, metric="cosine", lean=True)
    assert (labels == read(labelled[0])).all()
    assert not [*jobs.output.rglob("lexicon"), *jobs.output.rglob("text")]
    stored = b"".join(content for content in contents(jobs.output).values() if content)
    assert not [word for word in " ".join(TEXTS[:20]).split() if word.encode() in stored]
    expected = l1dist.load(labelled[0]).predict(NEW)["label"].astype(int)
    assert (jobs.predict(jobs.output, NEW, text=NEW_TEXTS) == expected).all()
    assert "lean" in jobs.warnings


def test_a_changed_text_or_a_lost_lexicon_is_not_up_to_date(jobs):
    rows = jobs.stored(X)
    jobs.graph(rows, text=TEXTS)
    output = jobs.output
    jobs.graph(rows, text=TEXTS, output=output)
    assert jobs.summary["status"] == "up-to-date"
    with pytest.raises(l1dist.L1DistError, match=r"\(text\)"):
        jobs.graph(rows, text=[TEXTS[1], *TEXTS[1:]], output=output)
    shutil.rmtree(output / "model/graph/lexicon/hashes")
    with pytest.raises(l1dist.L1DistError, match="damaged"):
        jobs.graph(rows, text=TEXTS, output=output)


@pytest.mark.parametrize("words", [None, 0])
def test_a_result_from_before_words_stays_up_to_date(jobs, words):
    rows = jobs.stored(X)
    jobs.graph(rows, text=TEXTS, words=0)
    root = json.loads((jobs.output / "zarr.json").read_text())
    record = root["attributes"]["l1dist"]
    record["format"] = 3
    del record["settings"]["words"], record["summary"]["words"]
    (jobs.output / "zarr.json").write_text(json.dumps(root))
    jobs.graph(rows, text=TEXTS, words=words, output=jobs.output)
    assert (jobs.summary["status"], jobs.summary["words"]) == ("up-to-date", 0)


@pytest.mark.usefixtures("approximate")
def test_the_next_night_keeps_the_words_and_notices_a_changed_text(jobs):
    rows, texts, _ = worded(3050)

    def night(count, previous, **options):
        jobs.cluster(rows[:count], TOPICS, previous=previous, method="multilevel", **options)
        return jobs.summary["graph"]

    night(3000, None)
    plain = jobs.output
    assert night(3010, plain, text=[f"{row}.jpg" for row in range(3010)])["update"]["added"] == 10
    assert "words" in night(3000, plain, text=texts[:3000])["rebuilt"]
    first = jobs.output
    weight = jobs.summary["words"]
    assert np.dtype("int8") == read(first / "model/graph/points/00000", "points").dtype

    texts[7] = texts[8]
    update = night(3000, first, text=texts[:3000])["update"]
    assert (update["added"], update["removed"]) == (1, 1)
    assert night(3050, jobs.output, text=texts)["update"]["added"] == 50
    assert jobs.summary["words"] == weight
    assert "words" in night(3000, first)["rebuilt"]
    assert "--words" in night(3000, first, text=texts[:3000], words=0.2)["rebuilt"]

"""Labels from named clusters, and from the vectors of class names."""

import numpy as np
import pandas as pd
import pytest

import l1dist
from tests.samples import embeddings

X, TOPIC = embeddings(900, topics=3)
NAMES = np.array(["bee", "cat", "dog"])


def answers(jobs):
    return l1dist.load(jobs.output).table()["label"].to_numpy()


@pytest.fixture
def prompts():
    """As with CLIP, they lie far from all rows, and each leans a little toward its class."""
    random = np.random.default_rng(0)
    means = np.array([X[k == TOPIC].mean(axis=0) for k in range(3)])
    noise, gap = random.normal(size=means.shape), random.normal(size=X.shape[1])
    vectors = means + means.std() * (noise + 3 * gap)
    return pd.DataFrame({"name": NAMES, "embedding": list(vectors)})


@pytest.fixture
def clusters(jobs):
    """A result with the three topics as clusters, and its form with their true names."""
    found = jobs.cluster(X, 3, metric="cosine", ids=np.arange(900) + 5000)
    form = l1dist.load(jobs.output).table("classes", for_review=True)
    form["name"] = [NAMES[np.bincount(TOPIC[found == k]).argmax()] for k in form["cluster"]]
    return jobs.output, form


def named(jobs, result, form, rows=slice(None), labels=None, **options):
    form.to_csv(path := jobs.path(".csv"), index=False)
    options |= {"metric": "cosine", "ids": (np.arange(900) + 5000)[rows]}
    jobs.label(X[rows], labels, from_clusters=result, names=path, **options)
    return answers(jobs)


def test_names_alone_label_every_row_and_promise_nothing(jobs, prompts):
    jobs.label(X, None, classes=prompts[::-1], metric="cosine")
    assert (answers(jobs) == NAMES[TOPIC]).mean() > 0.97
    assert (jobs.summary["representative"], jobs.summary["agreement"]) == (False, None)
    assert not any(jobs.summary["thresholds"].values())


def test_a_few_labelled_rows_outweigh_names_that_mislead(jobs, prompts):
    swapped = prompts.assign(name=["cat", "bee", "dog"])
    rows = np.concatenate([np.flatnonzero(k == TOPIC)[:5] for k in (0, 1)])
    given = pd.DataFrame({"id": rows, "label": NAMES[TOPIC[rows]]})
    jobs.label(X, given, classes=swapped, metric="cosine")
    assert (answers(jobs) == NAMES[TOPIC]).mean() > 0.95


def test_vectors_of_another_width_and_descriptions_without_a_model_are_refused(jobs, prompts):
    with jobs.refused("has vectors of 2 dimensions"):
        jobs.label(X, None, classes={"a": [0.0, 1.0], "b": [1.0, 0.0]})
    with jobs.refused("`l1dist embed`", "--labels"):
        jobs.label(X, None, classes={"a": "one thing", "b": "another"})


def test_named_clusters_label_rows_by_their_ids(jobs, clusters):
    rows = np.arange(900)[:50:-1]
    assert (named(jobs, *clusters, rows) == NAMES[TOPIC[rows]]).mean() > 0.97
    assert not any(jobs.summary["thresholds"].values())


def test_one_name_merges_two_clusters(jobs, clusters):
    result, form = clusters
    found = named(jobs, result, form.replace({"name": {"cat": "bee"}}))
    assert (found == np.array(["bee", "bee", "dog"])[TOPIC]).mean() > 0.97


def test_a_cluster_without_a_name_is_left_to_the_others_and_is_novel(jobs, clusters):
    result, form = clusters
    assert set(named(jobs, result, form.replace({"name": {"dog": ""}}))) == {"bee", "cat"}
    novelty = l1dist.load(jobs.output).table()["novelty"]
    assert (TOPIC[np.argsort(-novelty)[: (TOPIC == 2).sum()]] == 2).mean() > 0.9


def test_other_names_make_another_result(jobs, clusters):
    result, form = clusters
    named(jobs, result, form)
    named(jobs, result, form, output=jobs.output)
    assert jobs.summary["status"] == "up-to-date"
    with pytest.raises(l1dist.L1DistError, match=r"other inputs or settings \(.*names"):
        named(jobs, result, form.replace({"name": {"cat": "cow"}}), output=jobs.output)


@pytest.mark.parametrize(
    ("change", "phrases"),
    [
        ({"cluster": [0, 1, 7]}, ["line 4", "has no cluster 7"]),
        ({"cluster": [0, 1, 1]}, ["line 4", "named both"]),
        ({"cluster": [0, "cat", 2]}, ["line 3", "not the number"]),
        ({"name": ""}, ["type a name"]),
        ({"size": 17}, ["another result or level", "--allow other-clusters"]),
        ({"level": 1}, ["has no levels", "--clusters auto"]),
    ],
)
def test_a_form_that_does_not_fit_the_clusters_is_refused(jobs, clusters, change, phrases):
    with jobs.refused(*phrases):
        named(jobs, clusters[0], clusters[1].assign(**change))


def test_the_examples_of_a_form_must_lie_in_its_clusters(jobs, clusters):
    result, form = clusters
    with jobs.refused("examples", "--allow other-clusters"):
        named(jobs, result, form.assign(examples=np.roll(form["examples"], 1)))


def test_a_name_does_not_pass_to_the_topic_that_took_its_cluster_s_number(jobs):
    ids = np.arange(len(X))
    jobs.cluster(X, 3, ids=ids, metric="cosine")
    form = l1dist.load(jobs.output).table("classes", for_review=True).assign(name=NAMES)
    stays = TOPIC != 2
    tonight = np.vstack([X[stays], -X[~stays][:-5]])
    ids = np.append(ids[stays], len(X) + np.arange(len(tonight) - stays.sum()))
    jobs.cluster(tonight, 3, ids=ids, metric="cosine", previous=jobs.output)
    options = {"from_clusters": jobs.output, "names": form, "ids": ids, "metric": "cosine"}
    with jobs.refused("have left the data", "--allow other-clusters"):
        jobs.label(tonight, None, **options)


def test_names_are_not_laid_on_rows_that_have_moved(jobs):
    jobs.cluster(X, 3, metric="cosine")
    options = {"from_clusters": jobs.output, "names": dict(enumerate(NAMES)), "metric": "cosine"}
    with jobs.refused("have moved", "--allow moved-rows"):
        jobs.label(np.vstack([X[:600], X[:599:-1]]), None, **options)
    jobs.label(np.vstack([X, X[:9] + 0.01]), None, **options)


def test_shares_by_labels_need_a_label_of_each_class(jobs, prompts):
    with jobs.refused("--class-shares labels", "'dog'"):
        jobs.label(X, {0: "bee", 1: "cat"}, classes=prompts, class_shares="labels")

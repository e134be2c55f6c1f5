"""`previous` and the quality gates."""

import json

import numpy as np
import pytest

import l1dist
from tests.doors import contents, table
from tests.samples import blobs, few_labels, read

X, y = blobs(630, centres=5, spread=2)
IDS = np.array([f"r{row}" for row in range(len(X))], np.dtypes.StringDType())
ORDER = np.random.default_rng(1).permutation(len(X))
GIVEN = few_labels(y, 20)


@pytest.mark.parametrize("method", ["multilevel", "paper"])
def test_cluster_ids_survive_reshuffled_and_added_rows(jobs, method):
    before = jobs.cluster(X[:600], 5, ids=IDS[:600], method=method)
    after = jobs.cluster(X[ORDER], 5, ids=IDS[ORDER], method=method, previous=jobs.output)
    changed = (after[np.argsort(ORDER)][:600] != before).mean()
    assert changed <= 0.01
    assert jobs.summary["changed"] == pytest.approx(changed)
    assert (jobs.cluster(X[ORDER], 5, method=method) != after).mean() > 0.2


def test_without_ids_rows_match_by_position(jobs):
    before = jobs.cluster(X[:600], 5)
    after = jobs.cluster(X, 5, previous=jobs.output)
    assert jobs.summary["changed"] == pytest.approx((after[:600] != before).mean())
    assert jobs.summary["changed"] <= 0.01


@pytest.mark.parametrize("clusters", [4, 6])
def test_another_number_of_clusters_keeps_most_ids(jobs, clusters):
    jobs.cluster(X, 5)
    after = jobs.cluster(X, clusters, previous=jobs.output)
    assert set(after) == set(range(clusters))
    assert jobs.summary["changed"] < 0.45


def test_a_previous_result_that_cannot_be_matched_is_refused(jobs):
    jobs.cluster(X, 5, ids=IDS)
    previous = jobs.output
    with jobs.refused("was made with --ids"):
        jobs.cluster(X, 5, previous=previous)
    with jobs.refused("none of this input's ids"):
        jobs.cluster(X, 5, ids=np.arange(len(X)), previous=previous)
    with jobs.refused("cluster job"):
        jobs.label(X, GIVEN, ids=IDS, previous=previous)


def test_old_classes_keep_their_places_and_new_ones_are_appended(jobs):
    rows = np.flatnonzero(GIVEN >= 0)
    first, second = np.array(list("mnopq")), np.array(list("mnoza"))
    before = jobs.label(X, table(rows, first[y[rows]]))
    after = jobs.label(
        X, table(rows, second[y[rows]]), previous=jobs.output, scores=True, allow="lost-class"
    )
    assert jobs.classes == list("mnopqaz")
    assert (np.array(jobs.classes)[after] == second[before]).all()
    assert jobs.summary["sizes"] == np.bincount(after).tolist()
    assert jobs.summary["changed"] == pytest.approx((before >= 3).mean())
    assert jobs.summary["graph"]["reused"]
    assert not read(jobs.output, "scores")[:, 3:5].any()
    assert (jobs.predict(jobs.output, X) == after).all()
    assert jobs.classes == list("mnopqaz")


@pytest.mark.parametrize("in_place", [False, True], ids=["new output", "same output"])
@pytest.mark.parametrize("gate", ["--min-agreement=0.8", "--max-changed=0.1"])
def test_a_gate_refuses_a_bad_night_and_keeps_the_last_good_result(jobs, command, gate, in_place):
    misaligned = X.copy()
    misaligned[::2] = np.roll(X[::2], 1, axis=0)
    good = jobs.path()
    output = good if in_place else jobs.path()
    flags = ["--labels", jobs.stored(GIVEN), "--workers=0", "--overwrite", "--json"]
    command("label", rows := jobs.stored(X), good, *flags)
    before, flags = contents(good), [*flags, "--previous", good, gate]
    shown = command("label", jobs.stored(misaligned), output, *flags, exits=4)
    assert json.loads(shown.out)["status"] == "rejected"
    assert gate.split("=")[0] in shown.err
    assert contents(good) == before
    assert output.exists() == in_place
    assert command("status", output).out.startswith("rejected")
    assert json.loads(command("label", rows, output, *flags).out)["agreement"] > 0.9
    assert command("status", output).out.startswith("finished")


def test_a_gate_raises_in_python_even_for_a_result_that_is_up_to_date(jobs):
    noisy = np.where(GIVEN < 0, -1, (y + (np.arange(len(X)) % 3 == 0)) % 5)
    jobs.label(X, noisy)
    with pytest.raises(l1dist.L1DistError, match="not published") as caught:
        jobs.label(X, noisy, output=jobs.output, min_agreement=0.8)
    assert caught.value.exit_code == 4


def test_too_few_labels_give_no_agreement_and_cannot_be_gated(jobs):
    nine = few_labels(y, 2)
    nine[nine.argmax()] = -1
    jobs.label(X, nine)
    assert jobs.summary["agreement"] is None
    with jobs.refused("9 labels", "--min-agreement"):
        jobs.label(X, nine, min_agreement=0.5)


def test_a_gate_that_can_compare_few_rows_refuses(jobs):
    jobs.cluster(X[:303], 5, ids=IDS[:303])
    with pytest.raises(l1dist.L1DistError, match="only 3 of the 330 rows") as caught:
        jobs.cluster(X[300:], 5, ids=IDS[300:], previous=jobs.output, max_changed=1)
    assert caught.value.exit_code == 4


def test_a_job_can_follow_its_own_output_from_the_first_night(jobs):
    options = {"output": (output := jobs.path()), "previous": output, "overwrite": True}
    before = jobs.cluster(X[:600], 5, ids=IDS[:600], **options)
    assert jobs.summary["changed"] is None
    after = jobs.cluster(X[ORDER], 5, ids=IDS[ORDER], **options)
    assert (after[np.argsort(ORDER)][:600] != before).mean() <= 0.01
    jobs.cluster(X[ORDER], 5, ids=IDS[ORDER], **options)
    assert jobs.summary["status"] == "up-to-date"

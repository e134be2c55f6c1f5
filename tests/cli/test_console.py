import logging

from l1dist.cli import progress_display
from l1dist.events import RoundStarted, StageStarted, TasksDone
from l1dist.summary_text import describe
from tests.processes import until

SUMMARY = {
    **{
        "status": "done",
        "output": "out.zarr",
        "rows": 1200,
        "unknown": 200,
        "sizes": [600, 0, 400],
    },
    **{"recall": None, "agreement": None, "changed": 0.25, "compared": 1000, "converged": True},
    **{"seconds": {"total": 2}, "warnings": []},
}


def test_a_silent_stage_says_where_it_is(monkeypatch, caplog):
    monkeypatch.setattr(progress_display, "LONGEST_SILENCE", 0.02)
    caplog.set_level(logging.INFO, "l1dist")
    with progress_display.showing_progress() as listener:
        listener(StageStarted("search"))
        listener(TasksDone("probe", 3, 7))
        counted = "so far; searching nearby groups, 3 of 7 done"
        until(lambda: counted in caplog.text, "a count of tasks")
        listener(RoundStarted("folds"))
        until(lambda: "testing on held-out labels" in caplog.text, "the round")


def test_the_summary_of_a_label_job_gives_thresholds_and_novel_groups():
    thresholds = {"0.9": {"confidence": 0.41, "share": 0.8}, "0.99": None}
    news = {"job": "label", "thresholds": thresholds, "novel_rows": 150, "novel_groups": 2}
    news |= {"representative": True, "overridden": 1}
    assert describe(SUMMARY | news).splitlines()[1:] == [
        "  1,200 rows, 2 classes of 400 to 600 rows each, 200 unknown (150 rejected as novel), "
        "2.0 s",
        "  changed 25.0% of 1,000 rows, 1 label overridden by a later source",
        "  the labels pass for a random sample, so agreement and confidence describe all rows",
        "  90% precision from confidence 0.41 (80% of rows)",
        "  2 novel groups (export --table novel)",
    ]
    assert "no confidence is" in describe(SUMMARY | news | {"thresholds": {"0.9": None}})


def test_the_summary_says_what_the_figures_describe_and_how_to_get_true_ones():
    biased = SUMMARY | {"job": "label", "thresholds": {"0.9": None}, "representative": False}
    assert "only rows like the labelled ones" in describe(biased)
    assert "--table audit" in describe(biased)
    audit = {"rows": 400, "accuracy": 0.26, "interval": [0.22, 0.31]}
    text = describe(biased | {"audit": audit})
    assert "accuracy 26.0% on 400 audited rows (95% interval 22.0% to 31.0%)" in text
    assert "only rows like" not in text


def test_the_summary_of_a_cluster_job_names_new_and_retired_ids():
    news = {"job": "cluster", "new_clusters": [2], "retired_clusters": [1]}
    text = describe(SUMMARY | news)
    assert "2 clusters of 400 to 600 rows each" in text
    assert text.endswith("1 new cluster (2), 1 retired cluster (1)")

"""The checks that let the rows decide whether labels make sense."""

import numpy as np
import pytest

import l1dist
from l1dist.checks import chance
from l1dist.checks import class_names as classes
from l1dist.checks.placeholders import find
from l1dist.evaluation import survey
from l1dist.labels import spellings
from l1dist.labels.given import GivenLabels
from tests.doors import table
from tests.labels import labelled
from tests.samples import blobs, knn_weights

X, y = blobs(600, centres=4, features=8)
NAMES = np.array(["bee", "cat", "dog", "eel"], object)


def surveyed(labels, X=X):
    """A survey of the labels of the first rows, their classes, and those classes' counts."""
    names, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    given = GivenLabels(np.arange(len(codes)), codes, names.tolist())
    tags = survey.tags_of(given, given.rows)
    return survey.Survey(np.arange(len(X)), tags, X, np.zeros(len(X))), given.classes, counts


def placeholders(labels, X=X):
    found, names, counts = surveyed(labels, X)
    return [names[code] for code in find(found, names, counts, len(X))]


def twins(labels, **options):
    found, names, counts = surveyed(labels)
    return [(names[a], names[b]) for a, b in classes.twins(found, names, counts, **options)]


@pytest.mark.parametrize(
    ("word", "rows"),
    [("nan", 1), ("None", 2), ("-100", 4), ("255", 560), ("later", 12), ("later", 560)],
)
def test_a_placeholder_shows_whatever_it_is_called(word, rows):
    assert placeholders([*NAMES[y[:40]], *[word] * rows]) == [word]


@pytest.mark.parametrize("rows", [4, 12, 600])
def test_classes_that_the_rows_bear_out_may_have_any_name(rows):
    order = np.argsort(np.argsort(np.argsort(y, kind="stable")) % 150, kind="stable")
    labels = np.array(["none", "NA", "Unknown", "255"])[y[order[:rows]]]
    assert placeholders(labels, X[order]) == []


def test_a_majority_called_none_is_real_if_it_lies_apart():
    assert placeholders(np.array(["none", "none", "mild", "severe"])[np.where(y == 3, 3, y)]) == []
    rare = np.flatnonzero((y == 0) | (np.arange(600) < 60))
    assert placeholders(np.array(["none", "a", "b", "c"])[y[rare]], X[rare]) == []


def test_a_batch_of_its_own_that_is_called_unknown_is_no_class():
    query = np.arange(600) >= 300
    shifted = X + 12 * query[:, None] * np.eye(8)[7]
    assert placeholders(np.where(query, "Unknown", NAMES[y]), shifted) == ["Unknown"]


def test_a_number_is_suspect_only_if_it_is_far_from_the_others():
    assert spellings.missing(["0", "1", "2", "99", "-100"]) == [False, False, False, True, True]
    assert not any(spellings.missing([str(number) for number in range(256)]))


def test_wrong_labels_do_not_make_a_placeholder_of_a_rare_class():
    random = np.random.default_rng(0)
    labels = np.where(random.random(200) < 0.3, random.integers(0, 5, 200), y[:200])
    assert placeholders(labels.astype(str)) == []


@pytest.mark.parametrize("other", ["Dog", "dog.", "DOG", "dgo", "dg", "dogg", "dig"])
def test_one_cell_spelt_otherwise_is_no_class(other):
    labels = NAMES[y[:40]]
    labels[(y == 2).argmax()] = other
    assert twins(labels) == [(other, "dog")]
    assert bool(twins(labels, multi=True)) == (other.lower().rstrip(".") == "dog")


@pytest.mark.parametrize(
    "pair",
    [
        *(("cat", wrapped) for wrapped in ("**cat**", "'cat'", "`cat`", "“cat”", "_cat_", "- cat")),
        ("cat", "[cat]"),
        ("C++", "**C++**"),
        ("card_arrival", "card arrival"),
        ("card_arrival", "card\\_arrival"),
    ],
    ids=str,
)
@pytest.mark.parametrize("multi", [False, True])
def test_markup_and_gaps_make_no_second_class_even_on_other_rows(pair, multi):
    labels = np.array([*pair, "dog", "eel"])[y[:40]]
    assert [set(found) for found in twins(labels, multi=multi)] == [set(pair)]


@pytest.mark.parametrize(
    "pair", [("01", "1"), ("1.10", "1.1"), ("1E3", "1.00E+03"), ("true", "TRUE"), ("a", "Label: a")]
)
def test_a_rewritten_name_is_a_class_only_on_rows_of_its_own(pair):
    assert twins(np.array([*pair, "dog", "eel"])[y[:80]]) == []
    labels = np.array([pair[0], "cat", "dog", "eel"], object)[y[:160]]
    labels[np.flatnonzero(y[:160] == 0)[::2]] = pair[1]
    assert [set(found) for found in twins(labels)] == [set(pair)]


def test_a_few_rows_of_a_near_class_are_no_typos():
    random = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], [30, 30, 3])
    centres = 10 * np.eye(30)[[0, 1, 1]]
    noise = random.normal(size=(63, 30))
    labels = np.array(["Monocytes", "Pro-B cells", "Pre-B cells"])[truth]
    assert len(classes.twins(*surveyed(labels, centres[truth] + noise))) == 1
    centres[2, 2] = 4
    assert classes.twins(*surveyed(labels, centres[truth] + noise)) == []


@pytest.mark.parametrize("name", ["other", "none"])
def test_scattered_rows_far_from_every_class_are_a_class(name):
    random = np.random.default_rng(0)
    truth = random.choice(9, 300, p=[0.09] * 8 + [0.28])
    centres = np.vstack([1.2 * random.normal(size=(8, 128)), np.zeros(128)])
    points = centres[truth] + random.normal(size=(300, 128))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    assert placeholders(np.array([*"abcdefgh", name])[truth[:100]], points) == []


def tagged(cells):
    return labelled.read(dict(zip("abcdef", cells, strict=False)), multi_label=True)


@pytest.mark.parametrize(
    "joined", ["x#y", "x, y", "x;y", "x/y", "x + y", "x and y", "x y", "(x, y)"]
)
def test_tags_with_another_separator_are_not_read_as_one(joined):
    assert "a|b" in joined_tags(tagged(["x", "y", joined]))


def test_joined_tags_show_without_single_ones_and_beside_bars():
    assert joined_tags(tagged(["x, y", "y, z"]))
    assert joined_tags(tagged(["x|y", "x;y"]))


@pytest.mark.parametrize(
    "cells", [["pop|rock", "pop rock"], ["c#", "c", "r&b"], ["arts/film", "arts/music"]], ids=str
)
def test_a_tag_may_hold_a_separator(cells):
    assert joined_tags(tagged(cells)) is None


def test_two_common_spellings_are_one_class_only_if_their_rows_mix():
    labels = np.array(["color", "colour", "a", "A"], object)[y[:120]]
    assert twins(labels) == []
    labels[(y[:120] == 0) & (np.arange(120) % 2 == 0)], labels[y[:120] == 1] = "colour", "shape"
    assert [set(pair) for pair in twins(labels)] == [{"color", "colour"}]


def test_a_rare_class_that_lies_apart_is_no_typo():
    rows = np.append(np.flatnonzero(y[:40] > 0), (y == 0).argmax())
    order = np.append(rows, np.setdiff1d(np.arange(600), rows))
    found = surveyed(np.array(["bat", "cat", "dog", "eel"])[y[rows]], X[order])
    assert classes.twins(*found) == []


@pytest.mark.parametrize(
    "pair",
    [
        ("CD4 T", "CD8 T"),
        ("B cell", "T cell"),
        ("class 1", "class 11"),
        ("1.0", "10"),
        ("A", "A*"),
        ("<5%", ">5%"),
        ("> 5", "5"),
        ("(0, 1]", "(1, 2]"),
        ("1", "-1"),
        ("L5-1", "L51"),
        ("C", "C#"),
        ("CD4+", "CD4-"),
        ("stage II", "stage III"),
        ("type_a", "type_b"),
    ],
    ids=str,
)
def test_names_that_differ_by_design_are_never_twins(pair):
    assert not [*spellings.slips(list(pair)), *spellings.variants(list(pair))]


def test_a_list_of_classes_is_a_class_only_if_it_lies_apart():
    labels = np.array(["bee", "cat", "dog", "bee, cat"], object)[y[:40]]
    assert classes.joined(*surveyed(labels)[:2]) == []
    labels[(y == 2).argmax()] = "dog;cat"
    found, names, _ = surveyed(labels)
    assert [names[code] for code in classes.joined(found, names)] == ["dog;cat"]


@pytest.mark.parametrize(
    ("check", "labels", "phrases"),
    [
        ("placeholder", ["not yet"] * 100, ['"not yet" (100)', "--unlabelled='not yet'"]),
        (
            "spelling",
            [NAMES[y[40]].title()],
            [f'"{NAMES[y[40]].title()}" (1) and "{NAMES[y[40]]}"'],
        ),
        ("joined-labels", [f"{NAMES[y[40]]}; {NAMES[y[40] - 1]}"], ["--multi-label"]),
    ],
)
def test_a_job_stops_with_the_remedy_and_goes_on_when_allowed(jobs, check, labels, phrases):
    given = table(range(40 + len(labels)), [*NAMES[y[:40]], *labels])
    with pytest.raises(l1dist.L1DistError, match=f"--allow {check}") as caught:
        jobs.label(X, given)
    assert caught.value.exit_code == 3
    assert all(phrase in str(caught.value) for phrase in phrases)
    jobs.label(X, given, output=jobs.output, allow=check)
    assert labels[0] in jobs.classes
    assert jobs.summary["resumed"]


def test_a_placeholder_shows_on_a_given_graph(tmp_path):
    labels = np.where(np.arange(600) < 100, NAMES[y], "nan").astype(str)
    with pytest.raises(l1dist.L1DistError, match="--unlabelled=nan"):
        l1dist.label(knn_weights(X), tmp_path / "out.zarr", labels, workers=0)


def test_labels_on_the_wrong_rows_are_rejected_and_the_solve_is_kept(jobs):
    given = table(range(1, 201), NAMES[y[:200]])
    with pytest.raises(l1dist.L1DistError, match="no better than chance") as caught:
        jobs.label(X, given)
    assert caught.value.exit_code == 4
    assert caught.value.summary["status"] == "rejected"
    assert not jobs.output.exists()
    jobs.label(X, given, output=jobs.output, allow="chance")
    assert "solve" not in jobs.summary["seconds"]
    assert "no better than chance" in jobs.warnings


@pytest.mark.parametrize(
    ("seen", "expected", "count", "blind"),
    [
        (0.45, 0.5, 40, False),
        (0.12, 0.1, 30, False),
        (0.62, 0.5, 200, False),
        (0.9, 0.9, 200, False),
        (0.03, 0.001, 2000, False),
        (0.13, 0.1, 100, True),
        (0.51, 0.5, 400, True),
        (0.13, 0.1, 100_000, True),
    ],
)
def test_only_enough_labels_can_be_shown_to_be_chance(seen, expected, count, blind):
    assert chance.is_chance(seen, expected, count) == blind


def joined_tags(given):
    labels = classes.SurveyedLabels(None, given, len(given.rows), multi_label=True)
    return classes.joined_tags(labels)

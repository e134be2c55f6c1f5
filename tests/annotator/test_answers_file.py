import stat
from dataclasses import replace

import pandas as pd
import pytest

from l1dist.annotator.answers_file import LOST, SAMPLE, AnswerLine, AnswersFile, digest_of, shown
from l1dist.errors import InputError, TemporaryError


def line(id, text='é, "b"\nc', purpose=SAMPLE):
    return AnswerLine(
        id, "cat", purpose, shown(text), "cat", "m", "of-9-rows", "r", digest_of(text)
    )


def write(path, lines, sources=()):
    file = AnswersFile(str(path))
    with file.appending(sources):
        file.append(lines)


@pytest.fixture(params=["disk", "object store"])
def path(request, tmp_path):
    prefix = "" if request.param == "disk" else "memory://"
    return f"{prefix}{tmp_path}/answers.csv"


def test_lines_come_back_as_they_were_added(path):
    lines = [line("=1+1", "=cmd()"), line(" padded "), line("007"), line("a\nb")]
    write(path, lines[:2])
    write(path, lines[2:])
    assert AnswersFile(path).lines == lines


def test_a_spreadsheet_finds_no_formula(tmp_path):
    write(tmp_path / "a.csv", [replace(line("1", "=cmd()"), reply="@x")])
    assert pd.read_csv(tmp_path / "a.csv").loc[0, ["text", "reply"]].tolist() == ["'=cmd()", "'@x"]


def test_a_last_line_torn_anywhere_is_dropped_and_the_file_goes_on(tmp_path):
    path = tmp_path / "a.csv"
    write(path, [line("1")])
    start = path.stat().st_size
    write(path, [line("2")])
    whole = path.read_bytes()
    for end in range(start, len(whole) + 1):
        path.write_bytes(whole[:end])
        is_whole = end >= len(whole.rstrip())
        assert len(AnswersFile(str(path)).lines) == (2 if is_whole else 1)
    path.write_bytes(whole[: start + 18])
    write(path, [line("3")])
    assert pd.read_csv(path)["id"].tolist() == [1, 3]


def test_questions_under_way_at_the_end_become_lines_once(path):
    file = AnswersFile(path)
    with file.appending([]):
        file.set_under_way([line("1", purpose=LOST), line("2", purpose=LOST)])
        file.append([line("1")])
    expected = [line("1"), line("2", purpose=LOST)]
    assert AnswersFile(path).lines == expected
    write(path, [])
    assert AnswersFile(path).lines == expected
    assert not AnswersFile(path).needs_mending


@pytest.mark.parametrize("content", [b"id,label\n1,cat\n", b"id,label", b"\xff\xfe\n"])
def test_another_file_is_never_added_to(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match="give --answers another name"):
        write(tmp_path / "a.csv", [line("1")])
    assert (tmp_path / "a.csv").read_bytes() == content


def test_two_jobs_cannot_spend_on_one_file(tmp_path):
    first = AnswersFile(str(tmp_path / "a.csv"))
    second = AnswersFile(first.path)
    with first.appending([]):
        first.append([line("1")])
        with pytest.raises(InputError, match="another run is writing"):
            write(first.path, [])
    with pytest.raises(TemporaryError, match="changed"), second.appending([]):
        pass


def test_the_file_is_as_private_as_the_input(tmp_path):
    source = tmp_path / "texts.csv"
    source.touch(mode=0o600)
    file = AnswersFile(str(tmp_path / "a.csv"))
    with file.appending([str(source)]):
        modes = [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("a.csv*")]
    assert sorted(modes) == [0o600, 0o700]

import csv
import gzip
import io
from types import SimpleNamespace

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from l1dist.errors import InputError
from tests.labels import labelled

CLEAN = "id,label\na1,cat\n007,NA\nc3,café\n"


def read(data, **columns):
    found = labelled.entries(*labelled.source(data), **columns)
    lines, ids, labels = ([entry[at] for entry in found] for at in range(3))
    return SimpleNamespace(lines=lines, ids=ids, labels=labels)


def workbook(*sheets):
    book, file = openpyxl.Workbook(write_only=True), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file)
    return file.getvalue()


FORMS = {
    "clean": CLEAN,
    **{code: CLEAN.encode(code) for code in ("utf-8-sig", "utf-16", "utf-32")},
    "big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "decomposed, with invisible padding": CLEAN.replace("é", "e\u0301\u200b"),
    "prose over lines": 'id,label,text\na1,cat,"Hi,\nwell, then, bye"\n007,NA,\nc3,café,\n',
    "workbook": workbook(
        [["How to label"], ["Pick one"]],
        [["Batch 2"], [], ["id", "label"], ["a1", "cat"], ["007", "NA"], ["x"], ["c3", "café "]],
    ),
    "gzip": gzip.compress(CLEAN.encode()),
    "empty columns without names": CLEAN.replace("\n", ",,\n"),
    "R's write.table": '"id" "label"\n"1" "a1" "cat"\n"2" "007" "NA"\n"3" "c3" "café"\n',
    "JSON Lines": '{"id": "a1", "label": "cat"}\n\n{"label": "NA", "id": "007"}\n{"id": "x"}\n'
    '{"id": "c3", "label": "café", "meta": {"by": "ann"}}',
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "sep line": "sep=:\n" + CLEAN.replace(",", ":"),
    "title": 'Labels, "final\nid\n\n' + CLEAN.replace(",", ";"),
    "blank rows": "\n,\n" + CLEAN.replace("\n", "\n\n , \n"),
    "padded": ' ID , Label\u00a0\n a1 , "cat"\n007\t,NA \nc3, café\n',
    "extra columns": ',label,"a\nnote",id,class\n0,cat,"x,\ny",a1,z\n1,NA,,007,z\n2,café,,c3,z\n',
    "fixed width": CLEAN.replace("cat", "cat\0\0"),
    "ragged": "id,label,note\na1,cat\n007,NA,x,,\nc3,café\n",
    "unlabelled": CLEAN + "d4,\ne5, \n",
    "synonyms": CLEAN.replace("id,label", "Sample ID,Class"),
    "parquet": parquet(ID=["a1", "007", "x", "c3"], label=["cat", "NA", None, "café"]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_table(form):
    table = read(FORMS[form])
    assert (table.ids, table.labels) == (["a1", "007", "c3"], ["cat", "NA", "café"])


def test_lines_are_those_of_the_file():
    assert read('title\n\nid,label,note\n1,a,"x\ny"\n\n2,,\n3,b,\n').lines == [4, 8]
    assert read(parquet(id=[5, 6, 7], label=["a", None, "b"])).lines == [1, 3]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("NA null nan 猫 Cat cat 'tis", "NA null nan 猫 Cat cat 'tis"),
        ("007 7 900", "007 7 900"),
        ("3.0 17.0 5", "3 17 5"),
        ("3.0 3.5", "3.0 3.5"),
        ("-1 cat", "-1 cat"),
        ("-1 -2 0", "-1 -2 0"),
        ("'-1 1", "-1 1"),
        ("'=1+1 ''=x", "=1+1 '=x"),
    ],
)
def test_class_names_come_back_as_meant(written, meant):
    table = read("id,label\n" + "".join(f"0,{label}\n" for label in written.split()))
    assert table.labels == meant.split()


def test_a_workbook_gives_numbers_as_they_were_typed():
    table = read(workbook([["id", "label"], [12.0, 3], [], [1234567890123451, 2.5]]))
    assert (table.lines, table.labels) == ([2, 4], ["3", "2.5"])
    assert table.ids == ["12", "1234567890123451"]


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (pa.array([5, None, 2**60 + 1]), ["5", str(2**60 + 1)]),
        (pa.array([3.0, float("nan"), 17.0]), ["3", "17"]),
        (pa.array([0.1, None, 2.5], pa.float32()), ["0.1", "2.5"]),
        (pa.array([True, None, False]), ["True", "False"]),
        (pa.array(["'=x", None, " b"]).dictionary_encode(), ["'=x", "b"]),
        (pa.array([b"a", b"", "猫".encode()]), ["a", "猫"]),
    ],
)
def test_parquet_column_types(column, labels):
    table = read(parquet(id=[10.0, 11.0, 12.0], label=column))
    assert (table.ids, table.labels) == (["10", "12"], labels)


def test_columns_can_be_named():
    table = read("note\nfile;Tag;id;label\nx.png;cat;1;no\n", id_column="file", label_column="tag")
    assert (table.ids, table.labels) == (["x.png"], ["cat"])


REFUSED = {
    "is empty": " \n",
    'no column "id".*"file", "tag".*--id-column and --label-column': "Title\nfile;tag\nx;y\n",
    'no column "label".*"id", "kind"': parquet(id=[1], kind=["a"]),
    'its columns on line 1 are "0", "cat"': "0,cat\n1,dog\n",
    '"class", "category".*--label-column': "id,class,category\n1,a,b\n",
    "2 columns that could hold the id": "id,ID,label\n1,2,a\n",
    "line 4 is not UTF-8.*save it as": CLEAN.encode("cp1252"),
    "line 1 is not UTF-8": CLEAN.encode("utf-16-le"),
    "line 5002 is not UTF-8": ("id,label\n" + "1,a\n" * 5000 + "2,кот\n").encode("cp1251"),
    "line 3 has 1 cell .*separate": "id,label\n1,a\n2;b\n",
    "line 3 has 2 cells .*separate": "id,text,label\n1,x,a\n2;well, no;b\n",
    "line 2 has a stray quote .*lines 2 to 4": 'id\tlabel\tt\n1\ta\t"no\n2\tb\tx\n3\tb\t15"\n',
    "line 2 has a stray quote .*lines 2 to 3": 'id,label,t\n1,a,"no way\n2,b,size 15"\n',
    "line 2: .*runs over several lines": 'id,label\n1,"a\n2,b"\n',
    "line 2: .* is JSON": 'id,label\n1,"[{""labels"": [""a""]}]"\n',
    r'line 2: the label "x{60}…" \(20,000 characters\) is too long': "id,label\n1," + "x" * 20_000,
    "in 2 sheets": workbook(*[[["id", "label"], [1, "a"]]] * 2),
    "row 2 has a formula": workbook([["id", "label"], [1, "=A1"]]),
    "line 2 has 3 cells and the header has 2": "id,label\n1,cat, large\n",
    "line 2 has 3 cells .*row names": "id,label\n1,cat, large\n2,dog, small\n",
    'line 3 has the spreadsheet error #REF! in column "label"': "id,label\n1,a\n2,#REF!\n",
    "is cut short": gzip.compress(CLEAN.encode())[:-9],
    "line 3 has a stray quote": 'id,label\n1,a\n2,"b\n3,c\n',
    "line 2 has a stray quote": 'id,label\n1,"a\n2,"b"\n',
    "cannot be read as a workbook": b"PK\x03\x04\x14\x00",
    "line 4 is not UTF-16": CLEAN.encode("utf-16")[:-1],
    "cannot be read as a Parquet table": parquet(id=[1], label=["a"])[:-9],
    "too large to be exact": parquet(id=[2.0**60], label=["a"]),
    "holds lists.*--multi-label": parquet(id=[1], label=[["a", "b"]]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_cause(message):
    with pytest.raises(InputError, match=f"^memory://.*/labels.csv.*{message}"):
        read(REFUSED[message])


words = st.text('ab猫é ,;|\t"07', max_size=6).map(lambda middle: f"x{middle}y")


@settings(derandomize=True, deadline=None, database=None)
@given(
    entries=st.lists(st.tuples(words, words | st.just("")), max_size=8),
    columns=st.permutations(["ID", " label ", "note"]),
    delimiter=st.sampled_from(",;\t|"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    above=st.lists(st.sampled_from(["", "Labels, batch 3; final", "id"]), max_size=3),
)
def test_any_mix_of_forms_gives_the_same_entries(
    entries, columns, delimiter, newline, quoting, encoding, above
):
    file = io.StringIO()
    file.writelines(line + newline for line in above)
    writer = csv.DictWriter(
        file, columns, delimiter=delimiter, lineterminator=newline, quoting=quoting
    )
    writer.writeheader()
    writer.writerows({"ID": key, " label ": label, "note": key} for key, label in entries)
    table = read(file.getvalue().encode(encoding))
    assert list(zip(table.lines, table.ids, table.labels, strict=True)) == [
        (line, key, label) for line, (key, label) in enumerate(entries, len(above) + 2) if label
    ]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.sampled_from([b"", b"id,label\n", b"sep=", b"PAR1", b"\xff\xfe"]), st.binary(max_size=40))
def test_any_bytes_are_read_or_refused_as_input(start, rest):
    try:
        table = read(start + rest)
    except InputError:
        return
    assert len(table.ids) == len(table.labels) == len(table.lines)

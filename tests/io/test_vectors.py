"""The vectors of a CSV or Parquet table are found in any usual form, and nothing else is taken."""

import csv
import decimal
import http.server
import json
import threading

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from l1dist.errors import InputError
from l1dist.io.formats import open_features
from l1dist.jobs.runner import open_job
from l1dist.settings import make_settings
from tests.io.readers import whole

random = np.random.default_rng(0)
X = random.normal(size=(120, 9)).round(3)
IDS, WORDS = random.permutation(120), [f"some words, {row}" for row in range(120)]
WIDE = pd.DataFrame(X).add_prefix("e")
TEXTS = [json.dumps(row) for row in X.tolist()]
BOXES = random.integers(0, 500, (120, 4)).tolist()


def beside(frame=WIDE, **columns):
    return pd.concat([pd.DataFrame(columns), frame], axis=1)


CSVS = {
    "a header": lambda path: WIDE.to_csv(path, index=False),
    "no header": lambda path: np.savetxt(path, X, delimiter=","),
    "NumPy's header": lambda path: np.savetxt(path, X, delimiter=",", header=",".join(WIDE)),
    "lists without quotes": lambda path: path.write_text("\n".join(TEXTS)),
    "spaces": lambda path: np.savetxt(path, X),
    "pandas' own header and index": pd.DataFrame(X).to_csv,
    "pandas' own header": lambda path: pd.DataFrame(X).to_csv(path, index=False),
    "wavelengths": lambda path: pd.DataFrame(X, columns=range(400, 490, 10)).to_csv(
        path, index=False
    ),
    "a shuffled index": WIDE.set_axis(IDS).to_csv,
    "ids, text and labels": beside(doc_id=IDS, text=WORDS, label=IDS % 3, year=IDS % 7).to_csv,
    "ids and no header": lambda path: beside(a=IDS, b=WORDS).to_csv(
        path, header=False, index=False
    ),
    "decimal commas": lambda path: WIDE.to_csv(path, sep=";", decimal=",", encoding="utf-16"),
    "R's write.table": lambda path: WIDE.set_axis(WORDS).to_csv(
        path, sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC
    ),
    "R's row names, with tabs": lambda path: WIDE.to_csv(path, sep="\t", index_label=False),
    "R's row names, without quotes": lambda path: WIDE.to_csv(path, sep=" ", index_label=False),
    "empty columns without names": lambda path: path.write_text(
        WIDE.to_csv(index=False, lineterminator=",,\n")
    ),
    "JSON Lines of lists": lambda path: pd.DataFrame({"id": IDS, "v": X.tolist()}).to_json(
        path, orient="records", lines=True
    ),
    "JSON Lines of numbers": lambda path: beside(text=WORDS).to_json(
        path, orient="records", lines=True
    ),
    "lists": pd.DataFrame({"id": IDS, "v": X.tolist(), "text": WORDS}).to_csv,
    "lists and no header": lambda path: pd.Series(TEXTS).to_csv(path, header=False),
    "arrays": pd.DataFrame({"v": list(X), "box": BOXES}).to_csv,
    "NumPy's numbers": pd.DataFrame({"v": [list(row) for row in X]}).to_csv,
}


@pytest.mark.parametrize("form", CSVS)
def test_a_csv_of_vectors_is_read(tmp_path, form):
    CSVS[form](tmp_path / "v.csv")
    np.testing.assert_allclose(whole(tmp_path / "v.csv"), X)


def test_a_single_line_is_a_row_unless_it_is_a_header(tmp_path):
    np.savetxt(path := tmp_path / "v.csv", X[:1], delimiter=",")
    assert (whole(path) == X[:1]).all()
    WIDE[:0].to_csv(path)
    with pytest.raises(InputError, match="has no rows"):
        whole(path)


def test_a_first_line_that_could_be_a_row_or_a_header_is_refused(tmp_path):
    (tmp_path / "v.csv").write_text("0,1\n1,1\n0,0\n")
    with pytest.raises(InputError, match="a header or a row"):
        whole(tmp_path / "v.csv")


def spark(row, *, sparse):
    kept = np.flatnonzero(row)
    if sparse:
        return {"type": 0, "size": len(row), "indices": kept.tolist(), "values": row[kept].tolist()}
    return {"type": 1, "size": None, "indices": None, "values": row.tolist()}


def test_spark_s_vectors_are_read_dense_or_sparse(tmp_path):
    rows = X * (X > 1)
    for every in (1, 3):
        column = [spark(row, sparse=at % every == 0) for at, row in enumerate(rows)]
        pq.write_table(pa.table({"features": column}), tmp_path / "a.parquet", row_group_size=50)
        assert (whole(tmp_path / "a.parquet") == rows).all()
        assert (open_features(str(tmp_path / "a.parquet")).read(7, 61) == rows[7:61]).all()


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"embedding": TEXTS, "box": BOXES}),
        pd.DataFrame({"v": [text.replace("[", "{").replace("]", "}") for text in TEXTS]}),
        pd.DataFrame(
            {"e": list(X), "input_ids": BOXES, "place": "[51.5, 0.1]", "embedding_model": "m"}
        ),
        pd.DataFrame(
            {"cls_tokens": list(X), "attack_vector": "network", "features": [["a"]] * 120}
        ),
        beside(id=IDS, text=WORDS, bbox=BOXES).set_axis(IDS + 5),
    ],
)
def test_the_vectors_of_a_parquet_table_are_found(tmp_path, frame):
    frame.to_parquet(tmp_path / "a.parquet")
    assert (whole(tmp_path / "a.parquet") == X).all()


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"embedding": TEXTS, "size": BOXES}), "'embedding', 'size'"),
        (pd.DataFrame({"embedding": [row.tobytes() for row in X], "a": BOXES}), "holds binary"),
        (pd.DataFrame({"embedding": X[:, None].tolist(), "a": BOXES}), '"embedding" holds list'),
        (pd.DataFrame({"text": WORDS, "input_ids": BOXES}), "--embed"),
        (pd.DataFrame({"text": WORDS, "year": IDS % 7, "stars": IDS % 5}), "--embed"),
        (WIDE.assign(e4=None), 'no numbers in "e4"'),
        (beside(size=BOXES), r"'size', 'e\*'"),
        (pd.DataFrame({"v": [str(np.arange(2000.0))] * 3}), "NumPy printed"),
    ],
)
def test_no_other_column_is_taken_for_the_vectors(tmp_path, frame, message):
    frame.to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match=message):
        whole(tmp_path / "a.parquet")


def test_a_pattern_names_the_features_and_they_keep_their_names(tmp_path):
    beside(id=IDS, year=IDS % 7).to_csv(path := tmp_path / "v.csv", index=False)
    assert "'*' adds 'year'" in open_features(str(path)).warnings()[0]
    assert open_features(str(path), "*").names == ("year", *WIDE)
    assert (whole(path, "e[12]") == X[:, 1:3]).all()


@pytest.mark.parametrize("row", [0, 110])
def test_a_cell_that_is_no_number_is_named(tmp_path, row):
    WIDE.mask(X[row, 2] == X).to_csv(tmp_path / "v.csv", header=False, index=False)
    with pytest.raises(InputError, match=f"line {row + 1} has .* in column 3"):
        whole(tmp_path / "v.csv")


MEASURES = pd.DataFrame(X[:, :2], columns=["height", "age"])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "cell", ["12,500", "1,250,000", "1.250,5", "12 500", "$12.50", "12%", "7 kg", "#DIV/0!"]
)
def test_a_feature_that_is_written_as_text_is_not_left_out(tmp_path, suffix, cell):
    path = tmp_path / f"v.{suffix}"
    getattr(MEASURES.assign(income=cell), f"to_{suffix}")(path)
    with pytest.raises(InputError, match='column "income" holds numbers as text'):
        whole(path)
    assert (whole(path, "[ha]*") == X[:, :2]).all()


@pytest.mark.parametrize(
    "cell", ["2026-01-02", "02.01.2026", "1.2.3", "10.0.0.1", "12:30", "01234"]
)
def test_dates_and_codes_beside_the_features_are_left_out(tmp_path, cell):
    MEASURES.assign(other=cell).to_parquet(tmp_path / "v.parquet")
    assert (whole(tmp_path / "v.parquet") == X[:, :2]).all()


def test_a_feature_that_starts_late_is_not_left_out(tmp_path):
    table = pd.concat([MEASURES, MEASURES.assign(pay=1.5), MEASURES.assign(pay=2.5)])
    table.to_csv(tmp_path / "v.csv", index=False)
    with pytest.raises(InputError, match=r'line 2 has "" in column 3 \("pay"\)'):
        whole(tmp_path / "v.csv")


def test_decimals_are_features_and_empty_unnamed_columns_are_not(tmp_path):
    more = {"pay": decimal.Decimal("1.25"), "Unnamed: 3": np.nan}
    MEASURES.assign(**more).to_parquet(tmp_path / "v.parquet")
    assert (whole(tmp_path / "v.parquet") == MEASURES.assign(pay=1.25).to_numpy()).all()


def opened(path, **options):
    return open_job(make_settings({"job": "graph", "input": path, "output": "out", **options}))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_s_own_ids_and_text_are_found(tmp_path, suffix):
    frame = beside(id=IDS, user_id=IDS % 2, doc=IDS + 9, text=WORDS).set_axis(IDS[::-1])
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"v.{suffix}")
    found = {name: ids.tolist() for name, ids in opened(path).rows.possible_ids().items()}
    assert found == {"id": IDS.tolist(), "": IDS[::-1].tolist()}
    rows = opened(path, ids="doc", text="text").rows
    assert (rows.names.ids.tolist(), rows.text.read(0, 120).tolist()) == ((IDS + 9).tolist(), WORDS)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_presigned_url_is_read(tmp_path):
    query = "X-Amz-Credential=key%2F20260101%2Fs3&X-Amz-Signature=a%2Bb%3D"

    class Signed(http.server.BaseHTTPRequestHandler):
        """As S3 does, it takes only GET, with the query as it was signed."""

        def do_GET(self):
            name, _, given = self.path.partition("?")
            if given != query or not (path := tmp_path / name[1:]).is_file():
                return self.send_error(403)
            data = path.read_bytes()
            first, _, last = self.headers.get("Range", "=0-").split("=")[1].partition("-")
            part = data[int(first) : int(last or len(data)) + 1]
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Length", str(len(part)))
            self.end_headers()
            return self.wfile.write(part)

        def do_HEAD(self):
            self.send_error(403)

        def log_message(self, *_):
            pass

    WIDE.to_csv(tmp_path / "v.csv"), WIDE.to_parquet(tmp_path / "v.parquet")
    np.save(tmp_path / "v.npy", X), anndata.AnnData(X).write_h5ad(tmp_path / "v.h5ad")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Signed) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            for name in ("csv?{}", "parquet?{}", "npy?{}", "h5ad/X?{}", "h5ad?{}/X"):
                url = f"http://127.0.0.1:{server.server_port}/v.{name.format(query)}"
                assert (opened(url).rows.source.features.read(0, 120) == X).all(), name
        finally:
            server.shutdown()

"""`embed` beside its library, on DATA/phrases.csv: 202,000 distinct texts in a column `text`."""

import time

import pandas as pd

from benchmarks.bench import Bench, command
from l1dist.io import encoder

ROWS, PEER_ROWS = 200_000, 30_000


def embed(bench: Bench) -> dict:
    """Whole processes on 2 workers. The library has both cores, and its start is not counted."""
    from sentence_transformers import SentenceTransformer

    texts = pd.read_csv(bench.data / "phrases.csv", keep_default_na=False)
    source, output, runs = bench.work / "texts.csv", bench.work / "texts.parquet", []
    output.unlink(missing_ok=True)
    for rows in (ROWS, ROWS + ROWS // 100):
        texts[:rows].to_csv(source, index=False)
        runs.append(bench.run("embed", source, output, "--text", "text", "--workers", 2))
    model = SentenceTransformer(encoder.DEFAULT_MODEL, device="cpu")
    began = time.perf_counter()
    model.encode(texts["text"][:PEER_ROWS].tolist())
    peer, ours = PEER_ROWS / (time.perf_counter() - began), ROWS / runs[0].seconds
    return {
        "runs": [run.figures() for run in runs],
        "texts_a_second": {"l1dist": round(ours), "library": round(peer)},
        "over_library": round(ours / peer, 2),
        "rerun_over_fresh": round(runs[1].seconds / runs[0].seconds, 3),
    }


if __name__ == "__main__":
    command([embed], __doc__)()

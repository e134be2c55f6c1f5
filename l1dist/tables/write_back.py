"""`export --obs`: a result's labels, added to the `obs` of an AnnData."""

import numpy as np

from l1dist.io import anndata_writer
from l1dist.store import files, snapshots
from l1dist.store.results import Result
from l1dist.tables.columns import LABELLING_JOBS, named
from l1dist.tables.obs_rows import match_obs


def export_obs(
    path: str, target: str, name: str, *, level: int | None = None, overwrite: bool = False
) -> tuple[int, int]:
    """Add the columns `name`, `name_confidence` and any `name_novelty` to the AnnData at `target`.

    Returns how many of the result's rows were found there, and how many the result has.
    """
    import pandas as pd

    result = snapshots.open_result(files.absolute(path), LABELLING_JOBS)
    target = files.absolute(target)
    measures = ["confidence", "novelty"] if result.has("novelty") else ["confidence"]
    names = [name, *(f"{name}_{measure}" for measure in measures)]
    adding = anndata_writer.adding(target, names, overwrite=overwrite)
    with adding as (obs_columns, added):
        with snapshots.unchanged(result):
            rows = match_obs(result, target, obs_columns)
            by_measure = {measure: result.read(measure) for measure in measures}
            codes, categories = _categories(result, level)
        is_found = rows >= 0
        codes = np.where(is_found, codes[rows], -1)
        labels = pd.Categorical.from_codes(codes, pd.Index(categories, dtype=object))
        if categories != result.classes:  # clusters and sets of labels are listed only if used
            labels = labels.remove_unused_categories()
        added[name] = labels
        for measure, values in by_measure.items():
            added[f"{name}_{measure}"] = np.where(is_found, values[rows], np.nan).astype(np.float32)
    return int(is_found.sum()), result.rows


def _categories(result: Result, level: int | None) -> tuple[np.ndarray, list[str]]:
    """Return each row's code, and the codes' names. Several labels make one name, as in `a|b`."""
    if result.has("tags") and level is None:
        sets, codes = np.unique(np.sort(result.read("tags")), axis=0, return_inverse=True)
        names = ["|".join(tags) for tags in named(sets, result.classes)]
        has_no_label = np.array(names)[codes] == ""
        return np.where(has_no_label, -1, codes), names
    codes = result.codes(level)
    names = result.classes or [str(code) for code in range(codes.max() + 1)]
    return codes, names

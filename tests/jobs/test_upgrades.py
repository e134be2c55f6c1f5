"""The first night after an upgrade."""

import json

import numpy as np
import pytest

import l1dist
from tests.samples import blobs, few_labels

X, y = blobs(900, centres=3, features=6, spread=3.3)


@pytest.mark.parametrize("night", ["same", "scrambled rows", "swapped labels"])
def test_the_first_night_after_an_upgrade_is_gated_on_what_the_input_changed(jobs, night):
    given = few_labels(y, 10)
    jobs.label(X, given, class_shares="0=0.45,1=0.35,2=0.2")  # stands for another model
    options = {"previous": jobs.output, "max_changed": 0.03}
    if night == "same":
        with pytest.raises(l1dist.L1DistError, match="--max-changed"):
            jobs.label(X, given, **options)
    root = json.loads((path := options["previous"] / "zarr.json").read_text())
    root["attributes"]["l1dist"]["format"] = 2
    path.write_text(json.dumps(root))
    if night == "same":
        for status in ("done", "up-to-date"):
            jobs.label(X, given, output=None if status == "done" else jobs.output, **options)
            assert jobs.summary["status"] == status
            assert jobs.summary["changed"] > 0.03 > jobs.summary["changed_by_input"]
        return
    rows = X.copy()
    if night == "scrambled rows":
        rows[700:] = np.roll(X[700:], 1, axis=0)
    else:
        given = np.array([0, 2, 1, -1])[given]
    with pytest.raises(l1dist.L1DistError, match="--max-changed"):
        jobs.label(rows, given, **options)

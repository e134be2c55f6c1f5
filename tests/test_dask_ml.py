"""The estimators beside dask-ml's own."""

import dask.array as da
import pytest
from dask_ml.decomposition import PCA
from dask_ml.preprocessing import StandardScaler
from dask_ml.wrappers import ParallelPostFit
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

from l1dist import L1LabelPropagation, L1SpectralClustering
from tests.samples import blobs, few_labels

X, Y = blobs(600)
ROWS = da.from_array(X, chunks=(200, -1))


def test_parallel_post_fit_predicts_block_by_block_as_the_estimator_does():
    wrapped = ParallelPostFit(L1LabelPropagation()).fit(X, few_labels(Y))
    found = wrapped.predict(ROWS + 0.01)
    assert found.numblocks == (3,)
    assert (found.compute() == Y).all()
    expected = wrapped.estimator.predict_proba(X + 0.01)
    assert wrapped.predict_proba(ROWS + 0.01).compute() == pytest.approx(expected, abs=1e-5)


def test_the_estimators_end_a_pipeline_of_its_transformers():
    def after(estimator):
        return make_pipeline(StandardScaler(), PCA(3, svd_solver="tsqr"), estimator)

    assert (after(L1LabelPropagation()).fit(ROWS, few_labels(Y)).predict(ROWS) == Y).all()
    assert adjusted_rand_score(Y, after(L1SpectralClustering(3)).fit_predict(ROWS)) == 1

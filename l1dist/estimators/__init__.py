"""The cluster and label jobs as scikit-learn estimators."""

from l1dist.estimators.clustering import L1SpectralClustering
from l1dist.estimators.labelling import L1LabelPropagation

__all__ = ["L1LabelPropagation", "L1SpectralClustering"]

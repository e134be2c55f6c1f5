import numpy as np
from scipy import sparse

from l1dist.linalg.hierarchy import coarsen
from l1dist.models.labelling import core, folds
from tests.models.labelling.solving import Data, clouds
from tests.samples import few_labels
from tests.shards import labels_of, nodes_of, on_shards, sharded

X, Y = clouds()
DATA = Data(X)


@on_shards
def test_a_contracted_core_has_the_summed_edges_between_its_groups(shards, monkeypatch):
    monkeypatch.setattr(folds, "SAMPLE", 300)
    monkeypatch.setattr(core, "FAINT", 0)

    def program(graph, rows):
        nodes = nodes_of(DATA.W, graph, rows)
        given = labels_of(few_labels(Y, 50), rows)
        none = np.zeros(len(given.rows), bool)
        labels = folds.Labels.gather(nodes, given, none, none, 4, 0)
        return core.Core.of(nodes, coarsen(graph, graph.degree.astype(float), 100, 0), labels, 0)

    cores = sharded(DATA.W, shards, program, np.float32)
    place = np.concatenate([each.place for each in cores])
    assert (np.bincount(place)[place[few_labels(Y, 50) >= 0]] == 1).all()
    assert place.max() < 500
    members = sparse.csr_array((np.ones(len(X)), (np.arange(len(X)), place)))
    expected = (members.T @ DATA.W @ members).toarray()
    assert np.allclose(cores[0].nodes.graph.gather().toarray(), expected, atol=1e-3)

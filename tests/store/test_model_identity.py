"""An embedding model is known by what it computes."""

import json

from l1dist.store.model_identity import ModelIdentity

MODEL = ModelIdentity("small", "", ((1.0, 0.0), (0.0, 1.0)))


def test_the_vectors_decide_and_not_the_name():
    assert MODEL.same_as(ModelIdentity("/a/copy", "", ((1.003, 0.001), (0.0, 0.997))))
    assert not MODEL.same_as(ModelIdentity("small", "", ((1.0, 0.0), (0.1, 1.0))))
    assert not MODEL.same_as(ModelIdentity("small", "", ((1.0, 0.0, 0.0),)))


def test_a_record_gives_back_its_identity():
    assert ModelIdentity.from_record(json.loads(json.dumps(MODEL.to_record()))) == MODEL
    assert ModelIdentity.from_record({"model": None}) is None


def test_records_of_1_2_are_compared_by_their_one_vector_or_else_by_name():
    assert MODEL.same_as(ModelIdentity.from_record({"model": "other", "probe": [1, 0]}))
    assert not MODEL.same_as(ModelIdentity.from_record({"model": "small", "probe": [0, 1]}))
    assert MODEL.same_as(ModelIdentity.from_record({"model": "small"}))
    assert not MODEL.same_as(ModelIdentity.from_record({"model": "large"}))

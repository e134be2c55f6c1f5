"""Models that sentence-transformers runs. Only these tests load PyTorch."""

import numpy as np
import pandas as pd
import pytest

import l1dist
from l1dist.embedding.loading import DEFAULT_MODEL, load_encoder
from l1dist.errors import InputError

TEXTS = ["my cat sleeps", "Größe: 3 m², café 🙂", "refund my payment, please", "word " * 250]


@pytest.fixture
def model():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(DEFAULT_MODEL, device="cpu")


@pytest.fixture
def folder(tmp_path):
    return str(tmp_path / "model")


def test_the_default_encoder_and_a_folder_both_give_the_librarys_vectors(model, folder):
    model.save(folder)
    long = ["One sentence of many. " * 100]
    for encoder in (load_encoder(), load_encoder(folder)):
        assert encoder.encode(TEXTS).vectors == pytest.approx(model.encode(TEXTS), abs=1e-5)
    expected = load_encoder().encode(long).vectors
    assert load_encoder(folder).encode(long).vectors == pytest.approx(expected, abs=1e-5)


def test_weights_in_half_precision_are_the_same_model(model, folder):
    model.bfloat16().save(folder)
    encoder = load_encoder(folder)
    assert encoder.identity.same_as(load_encoder().identity)
    assert np.linalg.norm(encoder.encode(TEXTS).vectors, axis=1) == pytest.approx(1)


def test_a_models_own_prompt_is_the_default(model, folder):
    model.prompts = {"query": "query: "}
    model.default_prompt_name = "query"
    model.save(folder)
    identity = load_encoder(folder).identity
    assert identity.prompt == "query: "
    assert identity.same_as(load_encoder(prompt="query: ").identity)


def test_a_folder_without_its_tokenizer_is_refused(model, folder, tmp_path):
    model.save(folder)
    for path in (tmp_path / "model").glob("tokenizer*"):
        path.unlink()
    with pytest.raises(InputError, match="tokenizer"):
        load_encoder(folder)


def test_a_model_that_is_not_there_comes_with_the_way_to_get_one(folder):
    with pytest.raises(InputError, match="hf download"):
        load_encoder(folder)


def test_an_output_goes_on_under_a_copy_of_its_model_but_not_a_retrained_one(
    model, folder, tmp_path
):
    output = tmp_path / "out.parquet"

    def embed(count, **options):
        frame = pd.DataFrame({"t": TEXTS[:count]})
        return l1dist.embed(frame, output, "t", workers=0, **options)["embedded"]

    model.save(folder)
    assert embed(2) == 2
    assert embed(3, model=folder) == 1
    stored = output.read_bytes()
    next(model.parameters()).data *= -1
    model.save(folder)
    with pytest.raises(InputError, match="has changed since"):
        embed(3, model=folder)
    assert output.read_bytes() == stored
    assert embed(3, model=folder, overwrite=True) == 3

"""The default model's encoder. These tests download that model, and do not load PyTorch."""

import subprocess
import sys

import numpy as np
import pytest

from l1dist.embedding import windows
from l1dist.embedding.loading import DEFAULT_MODEL, encoder_of, load_encoder
from l1dist.embedding.readability import MULTILINGUAL_MODEL, too_many_unreadable
from l1dist.errors import InputError, SettingsError
from l1dist.store.model_identity import ModelIdentity

TEXTS = ["my cat sleeps", "refund my payment, please", "the dog barks", "a bank transfer is late"]
NOTICE = " ".join(f"Notice {n}: do not open links from senders outside." for n in range(30))


def test_a_vector_does_not_depend_on_the_other_texts_or_on_threads():
    encoder = load_encoder()
    alone = np.vstack([encoder.encode([text]).vectors for text in TEXTS])
    assert encoder.encode(TEXTS, threads=2).vectors == pytest.approx(alone, abs=1e-5)
    assert np.linalg.norm(alone, axis=1) == pytest.approx(1)
    assert encoder.encode([]).vectors.shape == (0, 384)


def test_the_default_model_runs_without_pytorch():
    program = (
        "import sys; from l1dist.embedding.loading import load_encoder;"
        "load_encoder().encode(['a cat']); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_eight_bits_give_nearly_the_same_vectors_under_the_same_identity():
    exact = load_encoder()
    rough = load_encoder(int8=True)
    cosines = (exact.encode(TEXTS).vectors * rough.encode(TEXTS).vectors).sum(axis=1)
    assert 0.97 < cosines.min() <= cosines.max() < 0.9999
    assert rough.identity == exact.identity
    with pytest.raises(SettingsError, match="only the default model"):
        load_encoder("other", int8=True)


def test_a_prompt_stands_before_each_text_and_belongs_to_the_identity():
    plain = load_encoder()
    prompted = load_encoder(prompt="query: ")
    expected = plain.encode(["query: my cat"]).vectors
    assert prompted.encode(["my cat"]).vectors == pytest.approx(expected, abs=1e-5)
    assert not prompted.encode([""]).vectors.any()
    assert not prompted.identity.same_as(plain.identity)
    assert encoder_of(prompted.identity) is prompted
    with pytest.raises(SettingsError, match="shorten it"):
        load_encoder(prompt="word " * 200)


def test_stored_vectors_are_not_joined_by_a_model_that_has_changed():
    probes = load_encoder().identity.probes
    with pytest.raises(InputError, match="has changed since"):
        encoder_of(ModelIdentity(DEFAULT_MODEL, "", probes[::-1]))


def test_a_topic_after_the_models_length_decides_the_nearest_text():
    texts = [f"Ticket {4000 + row}. {NOTICE} {text}" for row, text in enumerate(TEXTS)]
    encoder = load_encoder()
    assert not encoder.fits_one_window([NOTICE]).any()
    encoded = encoder.encode(texts)
    similarity = encoded.vectors @ encoded.vectors.T - np.eye(4)
    assert similarity.argmax(axis=1).tolist() == [2, 3, 0, 1]
    assert encoded.cut == 0


@pytest.mark.parametrize("text", [NOTICE * 3, "unbelievably " * 700, "a" + "!" * 900])
def test_the_windows_of_a_text_hold_all_of_it_and_fit_the_model(text):
    network = load_encoder(prompt="query: ")._network
    split = windows.split(network, *windows.whole_texts(network, [text]))
    assert "".join(window.text for window in split.windows) == text
    again = windows.whole_texts(network, [window.text for window in split.windows])
    assert max(len(window.tokens) for window in again) <= network.max_tokens


def test_a_text_beyond_the_limit_is_read_in_parts_from_start_to_end(monkeypatch):
    monkeypatch.setattr(windows, "MOST_TOKENS", 400)
    encoder = load_encoder()
    encoded = encoder.encode([f"{NOTICE * 4} {ending}" for ending in TEXTS[:2]])
    assert encoded.cut == 2
    assert encoded.vectors[0] @ encoded.vectors[1] < 0.9999


@pytest.mark.parametrize(
    "text",
    [
        "บัตรของฉันหมดอายุ #4000",
        "我的iPhone坏了怎么办",
        "カードをなくしました",
        "카드를 잃어버렸어요",
        "Я потерял карту Visa",
        "فقدت بطاقتي",
        "मेरा कार्ड खो गया",
        "👍👍!",
        "\u200b",
    ],
)
def test_a_text_outside_the_vocabulary_gets_no_vector(text):
    vectors = load_encoder().encode([text, "a cat"]).vectors
    assert vectors.any(axis=1).tolist() == [False, True]


@pytest.mark.parametrize(
    "text",
    [
        "thanks 🙏🙏🙏🙏",
        "Please forward to Александр Константинович",
        "ask 田中 about it",
        "Größe, café, Łódź",
        "μ = 3",
        "12345",
    ],
)
def test_emoji_names_and_accents_leave_a_text_readable(text):
    assert load_encoder().can_read([text]).all()


@pytest.mark.parametrize(
    ("texts", "unreadable", "stops"),
    [(100, 15, False), (100, 30, True), (5, 2, False), (2, 2, True)],
)
def test_only_more_than_a_few_unreadable_texts_are_too_many(texts, unreadable, stops):
    message = too_many_unreadable(["ก"] * texts, np.arange(texts) >= unreadable, DEFAULT_MODEL)
    assert (MULTILINGUAL_MODEL in (message or "")) == stops

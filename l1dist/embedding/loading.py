"""Encoders by their model's name or identity. A process loads each model once."""

import functools
import importlib.util
import os
import threading
from pathlib import Path

from l1dist.embedding.encoder import Encoder, identify
from l1dist.errors import InputError, SettingsError
from l1dist.store.model_identity import ModelIdentity

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

_lock = threading.Lock()


def model_name(name: str | None) -> str:
    """Return the one spelling of a model: a folder's absolute path, or its name on the hub."""
    if name is None:
        return DEFAULT_MODEL
    folder = os.path.expanduser(name)
    if os.path.isdir(folder):
        return os.path.realpath(folder)
    return DEFAULT_MODEL if DEFAULT_MODEL.endswith(f"/{name}") else name


def require_extra(name: str) -> None:
    """Raise a `SettingsError` unless the libraries that run this model are installed."""
    if name == DEFAULT_MODEL:
        extra = "text"
        modules = ["onnxruntime", "tokenizers", "huggingface_hub"]
    else:
        extra = "models"
        modules = ["sentence_transformers"]
    if not all(map(importlib.util.find_spec, modules)):
        raise SettingsError(
            f"embedding texts with {name} needs the extra `{extra}`; install it with: "
            f"pip install 'l1dist[{extra}]'"
        )


def load_encoder(
    name: str = DEFAULT_MODEL, prompt: str | None = None, *, int8: bool = False
) -> Encoder:
    """Return the encoder of a model as it is now. A prompt of None stands for the model's own."""
    if int8 and name != DEFAULT_MODEL:
        raise SettingsError(f"--int8 runs only the default model, not {name}; remove one of them")
    if name == DEFAULT_MODEL:
        prompt = prompt or ""
    with _lock:
        return _load(name, prompt, int8, _folder_state(name))


def encoder_of(identity: ModelIdentity, *, int8: bool = False) -> Encoder:
    """Return the encoder that made some stored vectors, so that new vectors can join them.

    Raises an `InputError` if the model of that name now computes other vectors.
    """
    encoder = load_encoder(identity.name, identity.prompt, int8=int8)
    if not encoder.identity.same_as(identity):
        _load.cache_clear()  # a worker may have outlived an update of the model on the hub
        raise InputError(
            f"the model {identity.name} has changed since it embedded the other texts; restore "
            "it, or embed all texts again with --overwrite"
        )
    return encoder


def _folder_state(name: str) -> tuple[tuple[str, int, int], ...]:
    """Return a value that changes whenever a file in the model's folder does."""
    if not os.path.isdir(name):
        return ()
    found = {str(path): path.stat() for path in Path(name).rglob("*") if path.is_file()}
    return tuple(sorted((path, stat.st_size, stat.st_ctime_ns) for path, stat in found.items()))


@functools.lru_cache(maxsize=2)
def _load(name: str, prompt: str | None, int8: bool, folder_state: object) -> Encoder:
    """Load a model. `folder_state` is only a part of the cache's key."""
    require_extra(name)
    if name != DEFAULT_MODEL:
        from l1dist.embedding.torch_network import TorchNetwork

        network = TorchNetwork(name, prompt)
        return Encoder(network, identify(network, name))

    from l1dist.embedding.onnx_network import OnnxNetwork

    exact = OnnxNetwork(prompt or "", int8=False)
    # Vectors in 8 bits count as the same model's, so the exact weights give the identity.
    identity = identify(exact, name)
    if int8:
        return Encoder(OnnxNetwork(prompt or "", int8=True), identity)
    return Encoder(exact, identity)

"""Chooses a device, and loads a network with its tokenizer onto it."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers

from sidecar.domain.errors import SettingsError
from sidecar.providers.local.batching import interrupt_on
from sidecar.providers.local.deberta import skip_unused_work
from sidecar.providers.local.int8 import convert_to_int8, has_int8_kernels
from sidecar.providers.local.probes import label_logits, next_token_logits
from sidecar.providers.local.resources import fit_threads_to_quota
from sidecar.providers.local.tree import TREE_FAMILIES

logger = logging.getLogger(__name__)

# What a tokenizer reports as its limit when it has none.
_UNLIMITED = 10**9
_NO_DEVICE = 'check that the GPU\'s driver is new enough for this torch, or set device = "auto"'
# They call their linear layers, and never compute with the weights themselves.
INT8_FAMILIES = TREE_FAMILIES | {"deberta-v2"}
# In nats. A network whose distributions move further than this in 8 bits stays in float32.
_MOST_DIVERGENCE = 0.02


class Loaded(NamedTuple):
    network: Any
    tokenizer: Any


def choose_device(name: str) -> torch.device:
    """`auto` is CUDA, else MPS, else the CPU. A named device must be there."""
    if name == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or not (name == kind or index.isdecimal()):
        raise SettingsError(f"device {name!r} is not one of auto, cpu, mps, cuda or cuda:N")
    present = {
        "cpu": 1,
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
    }
    if int(index or 0) >= present[kind]:
        raise SettingsError(f"torch finds no device {name!r} here; {_NO_DEVICE}")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def generator_precision(device: torch.device) -> torch.dtype:
    """Half precision on CUDA. On most CPUs it is emulated, and several times slower."""
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


def load_generator(name: str, device: str, dtype: str = "auto") -> Loaded:
    def kind(config: Any) -> Any:
        if config.is_encoder_decoder:
            return transformers.AutoModelForSeq2SeqLM
        return transformers.AutoModelForCausalLM

    chosen = choose_device(device)
    if dtype != "auto":
        return _load(name, kind, chosen, getattr(torch, dtype))
    load = partial(_load, name, kind, chosen, generator_precision(chosen))
    return _in_int8_if_faithful(name, load, next_token_logits)


def load_classifier(name: str, device: str, dtype: str = "auto") -> Loaded:
    # Never half precision: these models are small, and DeBERTa overflows in it.
    kind = transformers.AutoModelForSequenceClassification
    load = partial(_load, name, lambda _: kind, choose_device(device), torch.float32)
    loaded = load() if dtype == "float32" else _in_int8_if_faithful(name, load, label_logits)
    skip_unused_work(loaded.network)
    return loaded


def load_encoder(name: str, device: str) -> Loaded:
    return _load(name, lambda _: transformers.AutoModel, choose_device(device), torch.float32)


def _in_int8_if_faithful(
    name: str, load: Callable[[], Loaded], probe: Callable[[Any, Any], torch.Tensor]
) -> Loaded:
    network, tokenizer = load()
    suits = network.device.type == "cpu" and network.config.model_type in INT8_FAMILIES
    if not (suits and has_int8_kernels()):
        return Loaded(network, tokenizer)
    divergence = convert_to_int8(network, partial(probe, network, tokenizer))
    if divergence <= _MOST_DIVERGENCE:
        logger.info("%s runs in 8 bits, %.4f nats from float32", name, divergence)
        return Loaded(network, tokenizer)
    logger.info("%s runs in float32, since 8 bits move it by %.4f nats", name, divergence)
    del network  # Or both would be in memory at once.
    return load()


def _load(
    name: str, kind: Callable[[Any], Any], device: torch.device, dtype: torch.dtype
) -> Loaded:
    fit_threads_to_quota()
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        network, report = kind(config).from_pretrained(
            name, dtype=dtype, trust_remote_code=False, output_loading_info=True
        )
        # The library would fill them with random numbers.
        if missing := report["missing_keys"]:
            raise ValueError(
                f"it has no weights for {min(missing)}; is it the right kind of model?"
            )
        network = network.to(device).eval().requires_grad_(False)
    except Exception as error:  # Each file format and hub client has errors of its own.
        cause = str(error).strip().partition("\n")[0]
        raise SettingsError(f"cannot load the model {name!r}: {cause}") from error
    return Loaded(network, tokenizer)


def context_length(loaded: Loaded) -> int:
    """How many tokens the network can read."""
    config = loaded.network.config.get_text_config()
    for name in ("max_position_embeddings", "n_positions", "max_seq_len"):
        if (length := getattr(config, name, None)) and length > 0:
            return int(length)
    return min(int(loaded.tokenizer.model_max_length), _UNLIMITED)


class InProcessModel:
    """`name` is a model on the Hugging Face Hub, or a folder. Calls from threads take turns."""

    def __init__(self, name: str, loaded: Loaded, stop: threading.Event | None) -> None:
        self.name = name
        self.loaded = loaded
        self._lock = threading.Lock()
        interrupt_on(stop, loaded.network)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock, torch.inference_mode():
            yield

"""Chooses a device, and loads a network with its tokenizer onto it."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from sidecar.domain.errors import SettingsError
from sidecar.providers.local.batching import interrupt_on

# What a tokenizer reports as its limit when it has none.
_UNLIMITED = 10**9
_NO_DEVICE = 'check that the GPU\'s driver is new enough for this torch, or set device = "auto"'
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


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
    precision = generator_precision(chosen) if dtype == "auto" else getattr(torch, dtype)
    return _load(name, kind, chosen, precision)


def load_classifier(name: str, device: str) -> Loaded:
    # Full precision everywhere: these models are small, and DeBERTa overflows in half.
    kind = transformers.AutoModelForSequenceClassification
    return _load(name, lambda _: kind, choose_device(device), torch.float32)


def load_encoder(name: str, device: str) -> Loaded:
    return _load(name, lambda _: transformers.AutoModel, choose_device(device), torch.float32)


def _load(
    name: str, kind: Callable[[Any], Any], device: torch.device, dtype: torch.dtype
) -> Loaded:
    _fit_threads_to_quota()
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


def _fit_threads_to_quota() -> None:
    """Torch counts the host's cores, and a container's limit would then throttle it to a crawl."""
    try:
        quota, period = map(int, _CPU_QUOTA.read_text().split())
    except (OSError, ValueError):
        return
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(min(torch.get_num_threads(), math.ceil(quota / period)))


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

"""Runs a network's large linear layers in 8-bit integers, which x86 CPUs multiply faster."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from scipy.linalg import hadamard
from torch import Tensor

# A narrower layer gains nothing, and may be a router or a classifier's head.
_NARROWEST = 256
_ROTATED_FEATURES = 32
_TINY = 1e-12


class FeatureMoments(NamedTuple):
    mean: Tensor
    variance: Tensor


def has_int8_kernels() -> bool:
    """Torch has deprecated these kernels, and a release without them runs in float32."""
    return (
        torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and hasattr(torch, "quantize_per_channel")
        and "x86" in torch.backends.quantized.supported_engines
    )


class Int8Product:
    """The outputs of linear layers that read the same inputs, computed together.

    A few features of a language model are so large that plain rounding loses all the others.

    So inputs are centred, balanced against the weights (as in SmoothQuant) and rotated (as in
    QuaRot). The weights and the bias undo all three. Each token then gets a scale of its own.
    """

    def __init__(self, layers: Sequence[torch.nn.Linear], inputs: FeatureMoments) -> None:
        weight = torch.cat([layer.weight for layer in layers])
        self._widths = [layer.out_features for layer in layers]
        size = math.gcd(weight.shape[1], _ROTATED_FEATURES)
        self._rotation = torch.tensor(hadamard(size) / math.sqrt(size), dtype=weight.dtype)
        self._gain = (_floored(weight.square().mean(0)) / _floored(inputs.variance)) ** 0.25
        self._shift = -inputs.mean * self._gain
        self._bias = torch.cat([layer(inputs.mean) for layer in layers])
        self._product = _integer_product(self._rotated(weight / self._gain))

    def __call__(self, inputs: Tensor) -> list[Tensor]:
        even = self._rotated(torch.addcmul(self._shift, inputs, self._gain))
        scales = even.abs().amax(-1, keepdim=True).clamp_(min=_TINY)
        outputs = self._product(even.div_(scales))
        torch.addcmul(self._bias, outputs, scales, out=outputs)
        return list(torch.split(outputs.view(*inputs.shape[:-1], -1), self._widths, dim=-1))

    def _rotated(self, rows: Tensor) -> Tensor:
        return (rows.reshape(-1, len(self._rotation)) @ self._rotation).view(-1, rows.shape[-1])


class Int8Linear(torch.nn.Module):
    """One layer of a product. The first to be called leaves the others' outputs in `waiting`."""

    def __init__(
        self, product: Int8Product, index: int, waiting: dict[int, tuple[Tensor, Tensor]]
    ) -> None:
        super().__init__()
        self._product, self._index, self._waiting = product, index, waiting

    def forward(self, inputs: Tensor) -> Tensor:
        if self._index not in self._waiting or self._waiting[self._index][0] is not inputs:
            self._waiting.update(enumerate((inputs, each) for each in self._product(inputs)))
        return self._waiting.pop(self._index)[1]


def convert_to_int8(network: Any, probe: Callable[[], Tensor]) -> float:
    """Converts the layers that `probe` runs through. `probe` gives the network's logits.

    Returns how far that moved its distributions: their mean KL divergence, in nats.
    """
    groups: list[tuple[list[str], FeatureMoments]] = []
    latest = None

    def note(name: str, _module: torch.nn.Module, arguments: tuple[Tensor]) -> None:
        nonlocal latest
        # DeBERTa sends its positions through the same layers, after the text.
        if any(name in names for names, _ in groups):
            return
        if arguments[0] is not latest:
            latest = arguments[0]
            groups.append(([], _moments(latest)))
        groups[-1][0].append(name)

    hooks = [
        module.register_forward_pre_hook(partial(note, name))
        for name, module in network.named_modules()
        if type(module) is torch.nn.Linear and min(module.weight.shape) >= _NARROWEST
    ]
    if not hooks:
        return 0.0
    before = probe().log_softmax(-1)
    for hook in hooks:
        hook.remove()
    if before.isnan().any():
        return math.inf
    for names, inputs in groups:
        product = Int8Product([network.get_submodule(name) for name in names], inputs)
        waiting: dict[int, tuple[Tensor, Tensor]] = {}
        for index, name in enumerate(names):
            network.set_submodule(name, Int8Linear(product, index, waiting))
    return float((before.exp() * (before - probe().log_softmax(-1))).sum(-1).mean())


def _moments(inputs: Tensor) -> FeatureMoments:
    rows = inputs.reshape(-1, inputs.shape[-1])
    # A token that soaks up attention, such as the first, is huge and unlike any other.
    norms = rows.norm(dim=-1)
    usual = rows[~(norms > 5 * norms.median())]
    return FeatureMoments(usual.mean(0), usual.var(0, correction=0))


def _floored(squares: Tensor) -> Tensor:
    """A feature that was idle in the probe may not be so in other text."""
    return squares + 0.1 * squares.median() + _TINY


def _integer_product(weight: Tensor) -> Callable[[Tensor], Tensor]:
    from torch.ao.nn.quantized.dynamic import Linear

    steps = weight.abs().amax(-1).clamp(min=_TINY) / 127
    zeros = torch.zeros(len(weight), dtype=torch.long)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*quantized tensor creation")
        # Its size comes from the weights, and a full-sized blank would take as long to pack.
        product = Linear(1, 1, bias_=False)  # type: ignore[no-untyped-call]
        rounded = torch.quantize_per_channel(weight, steps, zeros, 0, torch.qint8)
    product.set_weight_bias(rounded, None)
    return product

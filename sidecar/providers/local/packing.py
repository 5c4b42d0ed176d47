"""Lays out weights once for oneDNN, where a plain product would lay them out on every call."""

import ctypes
import platform
from typing import Any

import torch

from sidecar.providers.local.families import PACKED_FAMILIES

# The batch size that the layout is chosen for. Any other size works too.
_TYPICAL_ROWS = 64


class PackedLinear(torch.nn.Module):
    """The same arithmetic as `Linear`, in the same precision."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), _TYPICAL_ROWS)
        self.bias = None if linear.bias is None else linear.bias.detach()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = torch.ops.mkldnn._linear_pointwise(
            inputs, self.weight, self.bias, "none", [], ""
        )
        return outputs


def pack_linear_layers(network: Any) -> None:
    if network.device.type != "cpu" or network.config.model_type not in PACKED_FAMILIES:
        return
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return
    if not hasattr(torch.ops.mkldnn, "_reorder_linear_weight"):
        return
    # By name, so that each plain weight is freed as soon as it has been replaced.
    names = [name for name, module in network.named_modules() if type(module) is torch.nn.Linear]
    for name in names:
        network.set_submodule(name, PackedLinear(network.get_submodule(name)))
    if platform.libc_ver()[0] == "glibc":
        # The freed weights lie between live ones, where the allocator would keep them.
        ctypes.CDLL(None).malloc_trim(0)

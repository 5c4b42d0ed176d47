"""Lays out weights once for oneDNN, where a plain product would lay them out on every call."""

import platform

import torch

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


def pack_linear_layers(network: torch.nn.Module) -> None:
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return
    if not hasattr(torch.ops.mkldnn, "_reorder_linear_weight"):
        return
    # By name, so that each plain weight is freed as soon as it has been replaced.
    names = [name for name, module in network.named_modules() if type(module) is torch.nn.Linear]
    for name in names:
        linear = network.get_submodule(name)
        assert isinstance(linear, torch.nn.Linear)
        network.set_submodule(name, PackedLinear(linear))

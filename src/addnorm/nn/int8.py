"""Running an encoder's layers in int8, for passes that need no gradient.

Each token's activations have a scale of their own, and sums of whole numbers are exact, so a text's result does not
depend on the rest of its batch. BERT has a few input columns that are far larger than the others. As in SmoothQuant
(Xiao et al. 2023), part of each column's size is moved into the weights before either is quantised.

A quantised module keeps its fp32 weights, and gains the attribute `int8`. `in_int8` makes the copy that uses it.
"""

# T tokens, I inputs, O outputs, D width

import copy
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from addnorm.core.onednn import using_onednn
from addnorm.core.shapes import BertConfig
from addnorm.nn.backbones.base import Backbone
from addnorm.nn.layouts import Layout
from addnorm.nn.linear import LARGE
from addnorm.nn.packed import Packed
from addnorm.nn.transformer import Encoder, Queries
from addnorm.nn.unpadded import Unpadded

Network = TypeVar("Network", bound=nn.Module)

_WEIGHT_PEAK = 63  # 7 bits: with 8, sums saturate on an x86 CPU without VNNI.
_PEAK = 127
_ZERO = 128  # Activations are unsigned. With signed ones, oneDNN is a thousand times slower on most CPUs.
_ROW_MULTIPLE = 32  # oneDNN compiles and keeps a kernel for each shape, so the number of rows is rounded up.


@cache
def has_int8_kernel() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx2") and torch.backends.mkldnn.is_available())


def is_wide_enough(config: BertConfig) -> bool:
    """Return whether an encoder's matrices are so large that quantising its activations pays."""
    return config.width**2 >= LARGE


def _peaks(x: Tensor) -> Tensor:
    return torch.maximum(x.amax(dim=1), -x.amin(dim=1)).clamp_min_(1e-20)


def _padded(x: Tensor) -> Tensor:
    filler = -len(x) % _ROW_MULTIPLE
    return F.pad(x, (0, 0, 0, filler)) if filler else x


@dataclass(frozen=True)
class Quantised:
    """A matrix as int8 `values`. It stands for `values * scales[:, None] * factors`."""

    values: Tensor  # (O, I)
    scales: Tensor  # (O,)
    factors: Tensor  # (I,): the smoothing of the input columns.
    bias: Tensor  # (O,): a linear layer's, corrected for the rounding. An embedding table's is empty.

    def write_weight(self, weight_OI: Tensor) -> None:
        weight_OI.copy_(self.values).mul_(self.scales[:, None]).mul_(self.factors)

    @cached_property
    def packed(self) -> Tensor:
        return torch.ops.onednn.qlinear_prepack(self.values, None)


def quantised_modules(network: nn.Module) -> dict[str, Quantised]:
    return {name: vars(module)["int8"] for name, module in network.named_modules() if "int8" in vars(module)}


def set_quantised(module: nn.Module, weights: Quantised | None) -> None:
    vars(module).pop("int8", None)
    vars(module).update({"int8": weights} if weights else {})


def _quantised_linear(linear: nn.Linear, inputs_TI: Tensor) -> Quantised:
    """Quantise a layer, given some of its inputs. The bias is corrected so that their mean has the exact output."""
    weight_OI, usual_I = linear.weight, inputs_TI.mean(dim=0)
    sizes_I = inputs_TI.square().square_().mean(dim=0) ** 0.25  # Rare large values count, but less than in a maximum.
    spreads_I = weight_OI.square().mean(dim=0).sqrt()
    sizes_I, spreads_I = (one.clamp_min(1e-3 * one.max() + 1e-12) for one in (sizes_I, spreads_I))
    smoothed_OI = weight_OI / (factors_I := (spreads_I / sizes_I).sqrt())
    scales_O = _peaks(smoothed_OI) / _WEIGHT_PEAK
    values_OI = smoothed_OI.mul_(1 / scales_O[:, None]).round_()
    bias_O = F.linear(usual_I, weight_OI, linear.bias) - scales_O * (values_OI @ (usual_I * factors_I))
    return Quantised(values_OI.to(torch.int8), scales_O, factors_I, bias_O)


@torch.no_grad()
def quantise_layers(bert: Backbone, sample: Packed) -> list[nn.Linear]:
    """Quantise the linear layers of the encoder that are not yet, by their inputs on `sample`. Return those layers."""
    linears = [one for one in bert.encoder.modules() if isinstance(one, nn.Linear) and "int8" not in vars(one)]

    def quantise(linear: Any, inputs: tuple[Tensor], _: Tensor) -> None:
        set_quantised(linear, _quantised_linear(linear, inputs[0]))

    with ExitStack() as hooks:
        for linear in linears:
            hooks.enter_context(linear.register_forward_hook(quantise))
        bert.eval()(sample)
    return linears


@torch.no_grad()
def quantise_for_good(bert: Backbone, sample: Packed) -> None:
    """Quantise the layers and the token embeddings, and overwrite their fp32 weights, which then need no storing."""
    table_VD = bert.embeddings.tokens.weight
    scales_V = _peaks(table_VD) / _PEAK
    values_VD = table_VD.mul_(1 / scales_V[:, None]).round_().to(torch.int8)
    table = Quantised(values_VD, scales_V, torch.ones(table_VD.shape[1]), torch.empty(0))
    table.write_weight(table_VD)
    set_quantised(bert.embeddings.tokens, table)
    for linear in quantise_layers(bert, sample):
        (weights := vars(linear)["int8"]).write_weight(linear.weight)
        if linear.bias is not None:
            linear.bias.copy_(weights.bias)


class Int8Linear(nn.Module):
    """A linear layer that multiplies in int8. It takes and returns fp32."""

    def __init__(self, weights: Quantised) -> None:
        super().__init__()
        self.weights, self._zeros_O = weights, torch.zeros(len(weights.scales), dtype=torch.int64)

    def forward(self, x_TI: Tensor) -> Tensor:
        weights, x_TI = self.weights, x_TI * self.weights.factors
        steps_T1 = _peaks(x_TI)[:, None] / _PEAK
        signed_TI = x_TI.mul_(1 / steps_T1).round_().to(torch.int8)  # A cast to uint8 would take three times as long.
        inputs = _padded(signed_TI.view(torch.uint8).add_(_ZERO)), 1.0, _ZERO
        plain_output: Any = None, 1.0, 0, torch.float32, "none", [], ""
        y_TO = torch.ops.onednn.qlinear_pointwise(*inputs, weights.packed, weights.scales, self._zeros_O, *plain_output)
        return torch.addcmul(weights.bias, y_TO := y_TO[: len(x_TI)], steps_T1, out=y_TO)


class Int8Embedding(nn.Module):
    """An embedding table that turns only the rows that are looked up into fp32."""

    def __init__(self, weights: Quantised) -> None:
        super().__init__()
        self.weights = weights

    def forward(self, ids_T: Tensor) -> Tensor:
        return self.weights.values[ids_T] * self.weights.scales[ids_T, None] * self.weights.factors


class Int8Encoder(nn.Module):
    """An encoder whose results for a sequence are the same, to the last bit, in any batch.

    Anything less would not do: the smallest difference can change a rounding, and every later layer then rounds anew.
    So oneDNN computes GELU, as PyTorch's own rounds the last values of each thread's share differently.
    """

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder, self.output = encoder, encoder.output

    def through(self, x_TD: Tensor, layout: Layout, start: int, stop: int) -> Tensor:
        with using_onednn(True):
            return self.encoder.through(_padded(x_TD), Unpadded.of(layout.lengths), start, stop)[: len(x_TD)]

    def run(self, x_TD: Tensor, layout: Layout, only: Queries | None = None, start: int = 0) -> Tensor:
        """Do as `Encoder.run`. `only` must be the first token of each sequence."""
        unpadded = Unpadded.of(layout.lengths)
        with using_onednn(True):
            return self.encoder.run(_padded(x_TD), unpadded, only and Queries(*unpadded.firsts()), start)[: len(x_TD)]


def in_int8(network: Network) -> Network:
    """Return a copy for inference that runs the quantised layers in int8, or with no kernel the network itself.

    The copy shares its weights with the network.
    """
    modules = {network.get_submodule(name): weights for name, weights in quantised_modules(network).items()}
    if not (modules and has_int8_kernel() and next(network.parameters()).is_cpu):
        return network
    shared: dict[int, Any] = {id(one): one for one in (*network.parameters(), *network.buffers(), *modules.values())}
    shared |= {id(one): Int8Linear(weights) for one, weights in modules.items() if isinstance(one, nn.Linear)}
    fast = copy.deepcopy(network, shared)
    for bert in [one for one in fast.modules() if isinstance(one, Backbone)]:
        bert.add_module("encoder", Int8Encoder(bert.encoder))
    return fast.eval()

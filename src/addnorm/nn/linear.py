"""The linear layer of the Transformer blocks, which picks the faster of PyTorch's two CPU libraries for fp32.

PyTorch multiplies fp32 matrices with MKL, which does not use AVX-512 on AMD processors. oneDNN does, and there it is
about twice as fast at the same precision.
"""

# T rows, I inputs, O outputs

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LARGE = 100_000  # The fewest weights for which oneDNN's copies of the input and the output pay off.
_ROW_MULTIPLE = 64  # oneDNN compiles and keeps a kernel for each shape, so the number of rows is rounded up.


@cache
def prefers_onednn() -> bool:
    cpu = torch.cpu.get_capabilities()
    return bool("AMD" in cpu.get("cpu_name", "") and cpu.get("avx512_f") and torch.backends.mkldnn.is_available())


def linear(x_TI: Tensor, weight_OI: Tensor, bias_O: Tensor | None) -> Tensor:
    """Return `F.linear` of the arguments, up to rounding."""
    if (
        torch.compiler.is_compiling()
        or not (x_TI.is_cpu and prefers_onednn() and weight_OI.numel() >= LARGE)
        or not (x_TI.dtype == torch.float32 and x_TI.ndim == 2 and len(x_TI) >= _ROW_MULTIPLE)
        or torch.is_autocast_enabled("cpu")
    ):
        return F.linear(x_TI, weight_OI, bias_O)
    padded = F.pad(x_TI, (0, 0, 0, -len(x_TI) % _ROW_MULTIPLE))
    return F.linear(padded.to_mkldnn(), weight_OI, bias_O).to_dense()[: len(x_TI)]


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)

"""Running a mixed model's head apart from its encoder, for explaining its other columns."""

from collections.abc import Callable

import numpy as np
import torch

from addnorm.core.arrays import Floats
from addnorm.data.io.table import Rows, Table
from addnorm.methods.neural.runtime import device_of, run_network
from addnorm.methods.neural.spec import RowSpec
from addnorm.methods.predictor import Arrays
from addnorm.nn.mixed import TextAndTable

_HEAD_ROWS = 2048


def with_fixed_text(network: TextAndTable, spec: RowSpec, table: Table) -> Callable[[Arrays, Rows], Floats]:
    """Return a function that gives the outputs for variants of the other columns, each with the text of its row."""
    device, encoded = device_of(network), spec.preprocessor.encode(table)
    pooled = run_network(
        lambda batch, *_: network.bert.pooled(batch), spec, encoded, np.arange(len(table)), device, lambda _: None
    )

    @torch.inference_mode()
    def run(variants: Arrays, rows: Rows) -> Floats:
        arrays = [torch.from_numpy(part).to(device) for part in (pooled[rows].astype(np.float32), *variants)]
        parts = zip(*(array.split(_HEAD_ROWS) for array in arrays), strict=True)
        return torch.cat([network.from_pooled(*part) for part in parts]).cpu().double().numpy()

    return run

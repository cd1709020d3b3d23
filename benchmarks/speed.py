"""How near a training step with every layer trained comes to this machine's matmul rate.

    python benchmarks/speed.py DATA/waimai_10k/train.csv --target label --precision fp32

The step is `--quality best`'s: dropout, clipping and AdamW included. Only the multiplications that real tokens need are
counted. After each step, a layer's matmuls run bare at the same token count, so a machine that drifts affects both.
"""

import argparse
import json
import time

import numpy as np
import torch

from addnorm.core.config import Settings
from addnorm.core.shapes import BertConfig
from addnorm.data.io.read import read_table
from addnorm.methods.neural.sizing import layer_parameters
from addnorm.methods.neural.timing import training_module
from addnorm.methods.profiles import profile_data
from addnorm.pipeline.source import Source
from addnorm.train.batching import BatchSampler
from addnorm.train.hardware import Hardware, training_scope
from addnorm.train.schedule import full_recipe
from addnorm.train.step import Stepper

WARM_UP = 6


def step_operations(config: BertConfig, lengths: np.ndarray) -> float:
    """Forward and backward. The last layer has keys and values for every token, and the rest for [CLS] alone."""
    tokens, width, layer = float(lengths.sum()), config.width, layer_parameters(config)
    lower = (config.layers - 1) * (tokens * layer + 2 * width * float((lengths**2).sum()))
    return 6 * (lower + tokens * 2 * width**2 + len(lengths) * (layer - 2 * width**2))


def bare_layer_seconds(config: BertConfig, tokens: int, hardware: Hardware) -> float:
    """The twelve matmuls of one layer's forward and backward pass, into memory that is ready. The best of three."""
    kind = {"dtype": torch.bfloat16 if hardware.precision == "bf16" else torch.float32, "device": hardware.device}
    width, inner, seconds = config.width, config.inner_width, np.zeros(3)
    for before, after in ((width, 3 * width), (width, width), (width, inner), (inner, width)):
        x, weight, y = (torch.randn(shape, **kind) for shape in ((tokens, before), (after, before), (tokens, after)))
        x_grad, weight_grad = torch.zeros_like(x), torch.zeros_like(weight)
        for attempt in range(3):
            start = time.perf_counter()
            torch.mm(x, weight.T, out=y)
            torch.mm(y, weight, out=x_grad)
            torch.mm(y.T, x, out=weight_grad)
            hardware.wait()
            seconds[attempt] += time.perf_counter() - start
    return float(seconds.min())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--target", required=True)
    parser.add_argument("--steps", type=int, default=12)
    for name in ("base", "device", "precision", "batch-size"):
        parser.add_argument(f"--{name}")
    given = vars(parser.parse_args())
    data, steps = given.pop("data"), given.pop("steps")
    settings = Settings.of({**given, "quality": "best"})
    source = Source(data=data, table=read_table(data, settings), valid=None, settings=settings, on_cpu=True)
    module = training_module(*profile_data(source).make_plan())
    hardware, recipe = module.hardware, full_recipe(module.size, module.spec.defaults(module.size, settings), settings)
    config, order = module.spec.config, BatchSampler(module.size.examples, recipe.batch_size, 0)
    totals = np.zeros(5)
    with training_scope(hardware.device):
        stepper = Stepper(module.start_network().train(), module, recipe)
        for step in range(WARM_UP + steps):
            start, rows = time.perf_counter(), order.at(step)
            stepper.backward(stepper.passes(rows))
            stepper.update(0.1)
            hardware.wait()
            seconds, lengths = time.perf_counter() - start, module.train_work[rows]
            tokens = int(lengths.sum() + -lengths.sum() % hardware.token_multiple)
            if step >= WARM_UP:
                bare = 6 * tokens * layer_parameters(config), bare_layer_seconds(config, tokens, hardware)
                totals += [lengths.sum(), step_operations(config, lengths), seconds, *bare]
    tokens, operations, seconds, bare_operations, bare_seconds = totals
    step_rate, matmul_rate = operations / seconds, bare_operations / bare_seconds
    result = {"tokens_per_second": tokens / seconds, "step_gflops": step_rate / 1e9, "matmul_gflops": matmul_rate / 1e9}
    print(json.dumps({"hardware": hardware.describe(), **result, "share": step_rate / matmul_rate}))


if __name__ == "__main__":
    main()

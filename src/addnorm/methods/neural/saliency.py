"""How much each token matters to a text model's prediction, by the gradient."""

# T packed tokens, B rows, D width, O outputs

import threading
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from addnorm.core.arrays import Array, split_by_tokens
from addnorm.core.progress import stop_if_asked
from addnorm.data.io.table import Table
from addnorm.methods.neural.runtime import device_of
from addnorm.methods.neural.spec import RowSpec
from addnorm.nn.backbones.base import Embeddings
from addnorm.nn.packed import Packed
from addnorm.train.hardware import Hardware


def gradient_norms(network: nn.Module, spec: RowSpec, table: Table, predictions: Array) -> list[Any]:
    """Return, for each row and encoder, the norm of the predicted output's gradient at each token's embedding."""
    inputs, hardware = spec.preprocessor, Hardware(device_of(network))
    encoded, embedded, found = inputs.encode(table), [], []
    thread = threading.get_ident()

    def keep(_: nn.Module, arguments: tuple[Packed], x_TD: Tensor) -> Tensor:
        if threading.get_ident() != thread:  # Another of a server's threads is running the same network.
            return x_TD
        embedded.append((arguments[0], x_TD.detach().requires_grad_()))
        return embedded[-1][1]

    with ExitStack() as hooks, torch.enable_grad(), hardware.kernels():
        for module in network.modules():
            if isinstance(module, Embeddings):
                hooks.enter_context(module.register_forward_hook(keep))
        for rows in split_by_tokens(
            np.arange(len(table)), inputs.work(encoded), spec.pass_limit(hardware, training=True)
        ):
            stop_if_asked()
            embedded.clear()
            outputs_BO = network(*inputs.collate(encoded, rows, hardware))
            if outputs_BO.shape[1] > 1:
                outputs_BO = outputs_BO[np.arange(len(rows)), predictions[rows].argmax(axis=1)] - outputs_BO.mean(dim=1)
            gradients = torch.autograd.grad(outputs_BO.sum(), [x_TD for _, x_TD in embedded])
            norms = [batch.split(one.norm(dim=1).cpu()) for (batch, _), one in zip(embedded, gradients, strict=True)]
            found += [[tokens.numpy() for tokens in row] for row in zip(*norms, strict=True)]
    return found

"""One optimiser step: gradient accumulation, clipping and the update."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from addnorm.core.errors import TrainingError
from addnorm.core.messages import Message, message
from addnorm.core.notices import notify
from addnorm.data.io.table import Rows
from addnorm.train.batching import split_batches
from addnorm.train.distributed import SINGLE_PROCESS, DistributedContext
from addnorm.train.half_weights import HalfWeights
from addnorm.train.muon import ROUNDS, Muon, hidden_matrices
from addnorm.train.protocol import Batch, StepContext, TrainingModule
from addnorm.train.recipe import Recipe

_LARGE_TABLE = 1000  # An embedding table with more rows than this gets sparse gradients.
_NEW_HEADS = ("head.", "spans.")
_BESIDE_MUON = 0.2  # AdamW's share of Muon's learning rate; positions, norms, biases and the pooler need a lower one.


def diverged(what: Message, recipe: Recipe) -> TrainingError:
    return TrainingError(message("run-diverged", what=what, lr=recipe.lr))


def _rates(name: str, parameter: Tensor, recipe: Recipe, factors: Mapping[str, float]) -> tuple[float, float]:
    """Return AdamW's peak learning rate and weight decay for one parameter."""
    if factors:
        return factors[name.partition(".")[0]] * recipe.lr, recipe.weight_decay * (parameter.ndim > 1)
    if recipe.optimizer == "muon" and not name.endswith("tokens.weight"):
        return _BESIDE_MUON * recipe.lr, 0.0
    return recipe.head_lr if name.startswith(_NEW_HEADS) else recipe.lr, recipe.weight_decay * (parameter.ndim > 1)


def make_optimizers(network: nn.Module, recipe: Recipe) -> list[torch.optim.Optimizer]:
    """Return AdamW and, if the recipe asks for it, Muon. Biases and norms get no weight decay.

    A network's optional `lr_factors` scale the learning rate by submodule. Without them or Muon, a head uses `head_lr`.
    """
    matrices = hidden_matrices(network) if recipe.optimizer == "muon" else {}
    groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad and parameter not in matrices:
            groups[_rates(name, parameter, recipe, getattr(network, "lr_factors", {}))].append(parameter)
    adamw = torch.optim.AdamW(
        [{"params": params, "peak_lr": lr, "weight_decay": decay} for (lr, decay), params in groups.items()],
        fused=True,
    )
    rounds = getattr(network, "muon_rounds", ROUNDS)
    return [adamw, Muon(matrices, recipe.lr, recipe.weight_decay, rounds)] if matrices else [adamw]


def _keep_table_gradients(network: nn.Module) -> list[tuple[Tensor, Tensor]]:
    """Give each large embedding table a persistent dense gradient, to which each pass adds a sparse one.

    The sums are unchanged, but no pass has to allocate a table of zeros and pay for its page faults.
    """
    tables = []
    for module in network.modules():
        if isinstance(module, nn.Embedding) and module.weight.requires_grad and module.num_embeddings > _LARGE_TABLE:
            module.sparse = True
            module.weight.grad = gradient = torch.zeros_like(module.weight)
            tables.append((module.weight, gradient))
    return tables


def batch_context(network: nn.Module, context: DistributedContext) -> DistributedContext:
    """Return the processes that split each batch. A network with BatchNorm gets whole batches in every process."""
    if context.size > 1 and any(isinstance(module, nn.BatchNorm1d) for module in network.modules()):
        notify(message("batch-norm-unshared"))
        return SINGLE_PROCESS
    return context


class Stepper:
    """One optimiser step, in three calls: `passes` builds the batches, `backward` runs them, and `update` steps."""

    def __init__(
        self,
        network: nn.Module,
        module: TrainingModule,
        recipe: Recipe,
        context: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        self.context = batch_context(network, context)
        self.network = network
        self.module = module
        self.recipe = recipe
        self.hardware = hardware = module.hardware
        self.optimizers = make_optimizers(network, recipe)
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        self._trained = [parameter for group in groups for parameter in group["params"]]
        on_one_cpu = hardware.device.type == "cpu" and self.context.size == 1  # DDP must see each gradient arrive.
        self._tables = _keep_table_gradients(network) if on_one_cpu else []
        self._half = HalfWeights(network) if on_one_cpu and hardware.precision == "bf16" else None
        self._parallel: DistributedDataParallel | None = None
        if self.context.size > 1:
            network.train()
            self.backward(module.batches(np.arange(1), StepContext(np.random.default_rng(0), 0.0)))
            has_unused = any(parameter.grad is None for parameter in self._trained)  # Such as a pooler.
            network.zero_grad()
            with self.context.communicating():
                self._parallel = DistributedDataParallel(network, find_unused_parameters=has_unused)

    def passes(self, rows: Rows, step: int = 0) -> list[Batch]:
        """Return this process's batches for a step. A process with no rows gets a dummy batch of zero weight."""
        rng, done = np.random.default_rng([self.recipe.seed, step, 1]), step / self.recipe.steps
        step_context = StepContext(rng, done, slice(self.context.rank, None, self.context.size))
        parts = split_batches(rows, self.recipe.batch_size)
        if batches := [batch for part in parts for batch in self.module.batches(part, step_context)]:
            return batches
        idle = self.module.batches(rows[:1], StepContext(rng, done))[0]
        return [replace(idle, counts=dict.fromkeys(idle.counts, 0), work=0)]

    def backward(self, batches: Sequence[Batch]) -> float:
        """Accumulate the gradient of the mean loss over the batches of all processes, and return that loss."""
        context, parallel, names = self.context, self._parallel, list(batches[0].counts)
        counts = context.all_sum(*(sum(batch.counts[name] for batch in batches) for name in names))
        totals = dict(zip(names, counts, strict=True))
        mean = torch.zeros((), device=self.hardware.device)
        for batch in batches:
            held_back = parallel.no_sync() if parallel and batch is not batches[-1] else nullcontext()
            with self.hardware.kernels(), context.communicating(), held_back:
                with self.hardware.autocast():
                    outputs = (parallel or self._half or self.network)(*batch.inputs)
                sums = self.module.loss(outputs, batch)
                loss = torch.stack([value / (totals[name] or 1) for name, value in sums.items()]).sum()
                if parallel:
                    loss = loss * (context.size if batch.work else 0)  # DDP averages gradients; undo that.
                loss.backward()
            mean += loss.detach()
        return context.all_sum(mean.item())[0] / context.size

    def update(self, lr_factor: float) -> None:
        """Clip and apply the gradients, at `lr_factor` times the peak learning rates, and then clear them."""
        gradients = [p.grad.flatten() for p in self._trained if p.grad is not None]
        norm = torch.stack([gradient.dot(gradient) for gradient in gradients]).sum().sqrt()  # Quicker than `norm`.
        if not math.isfinite(norm):
            raise diverged(message("run-loss-or-gradient"), self.recipe)
        if 0 < self.recipe.clip < norm:
            nn.utils.clip_grads_with_norm_(self._trained, self.recipe.clip, norm)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * lr_factor
            with self.hardware.autocast():
                optimizer.step()
            optimizer.zero_grad()
        for weight, gradient in self._tables:
            weight.grad = gradient.zero_()
        if self._half:
            self._half.updated()

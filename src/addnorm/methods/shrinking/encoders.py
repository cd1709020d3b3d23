"""Fitting a model's encoders into a number of bytes: by a trimmed vocabulary, fewer bits, and fewer layers."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from addnorm.core.arrays import split_by_tokens
from addnorm.core.messages import Message, message
from addnorm.core.progress import progress_bar
from addnorm.data.io.table import Rows, Table
from addnorm.data.text.ngram_features import text_columns
from addnorm.data.text.ngrams import Tfidf
from addnorm.methods.graphs.quantise import CODES_PER_BYTE, GROUP, in_fewer_bits
from addnorm.methods.neural.runtime import TorchForward
from addnorm.methods.shrinking.distilling import Distilled, distil
from addnorm.methods.shrinking.vocabulary import ranked_tokens, reachable_tokens, trimmed
from addnorm.nn.backbones.base import Backbone
from addnorm.nn.int8 import in_int8, quantise_layers, quantised_modules, set_quantised
from addnorm.nn.packed import Packed
from addnorm.nn.probe import LinearProbe
from addnorm.train.hardware import Hardware

_VOCABULARY_SHARE = 0.25  # Likely tokens come before layers, up to this share of the bytes.
_FEWEST_TOKENS, _NODE_BYTES = 100, 25_000  # The second is what a layer's nodes take in a bundle's two graphs.
_MOST_TOKENS = 80_000  # To distil on.
_CPU = Hardware(torch.device("cpu"))


class Plan(NamedTuple):
    bits: int
    layers: list[int]  # For each encoder.
    tokens: list[int]


def _encoders(network: nn.Module) -> list[Backbone]:
    return [one for one in network.modules() if isinstance(one, Backbone)]


def _stored_bytes(module: nn.Module, bits: int = 8) -> int:
    """Estimate a module's size in a quantised graph. A matrix has a float32 scale for each row and each column."""
    per_weight = 1 if bits == 8 else 1 / CODES_PER_BYTE[bits] + 1 / GROUP
    return int(
        sum(
            one.numel() * per_weight + 4 * sum(one.shape) if one.ndim > 1 else one.nbytes for one in module.parameters()
        )
    )


def _copied(network: nn.Module) -> Any:
    """Return a copy on the CPU that shares the weights. Replace a weight of it, and never change one in place."""
    shared = [*network.parameters(), *quantised_modules(network).values()] if next(network.parameters()).is_cpu else []
    return copy.deepcopy(network, {id(one): one for one in shared}).cpu()


def _trim(bert: Backbone, ranked: Rows, count: int) -> None:
    tokens = bert.embeddings.tokens
    tokens.weight = nn.Parameter(trimmed(tokens.weight.detach(), ranked, count), requires_grad=False)


def _to_fewer_bits(bert: Backbone, sample: Packed, bits: int) -> None:
    quantise_layers(bert, sample)
    for name, old in quantised_modules(bert.encoder).items():
        if old.values.shape[1] % GROUP == 0:
            values = torch.from_numpy(in_fewer_bits(old.values.numpy(), bits))
            set_quantised(linear := bert.encoder.get_submodule(name), new := replace(old, values=values))
            linear.weight = nn.Parameter(torch.empty(values.shape), requires_grad=False)
            new.write_weight(linear.weight)


def without_unreachable_tokens(source: Any) -> Any:
    """Return a network's predictor with one embedding for all the tokens that no text gives. It predicts the same."""
    network = _copied(source.network)
    for bert, inputs in zip(_encoders(network), getattr(source.spec.preprocessor, "encoders", ()), strict=True):
        _trim(bert, tokens := reachable_tokens(inputs.tokenizer), len(tokens))
    return replace(source, forward=TorchForward(network, source.spec, uses_int8=False))


@dataclass(frozen=True)
class Shrinker:
    """Makes smaller copies of the predictor of a network that has encoders."""

    source: Any
    table: Table  # The rows to learn from.
    ranked: Sequence[tuple[Rows, int]]  # `ranked_tokens` of each encoder.

    @classmethod
    def of(cls, source: Any, table: Table, ngrams: Tfidf | None) -> "Shrinker":
        texts = [text for name in text_columns(source.columns) for text in table.texts(name)]
        each = source.spec.preprocessor.encoders
        return cls(source, table, [ranked_tokens(one.tokenizer, one.prompt, texts, ngrams) for one in each])

    def _bytes(self, plan: Plan) -> int:
        total = _stored_bytes(self.source.network)
        for bert, layers, tokens in zip(_encoders(self.source.network), plan.layers, plan.tokens, strict=True):
            (size, width), own = bert.embeddings.tokens.weight.shape, bert.encoder.layers
            total += sum(_stored_bytes(layer, plan.bits) + _NODE_BYTES for layer in own[:layers]) - _stored_bytes(own)
            total += (tokens - size) * (width + 4) + 4 * size + width * (width + 12) * (plan.bits < 8)
        return total

    def plan(self, room: int) -> Plan | None:
        """Return the plan that keeps most within so many bytes. More layers in fewer bits beat the reverse."""
        configs = [bert.config for bert in _encoders(self.source.network)]
        share, deepest = _VOCABULARY_SHARE * room / len(configs), max(config.layers for config in configs)
        each = zip(configs, self.ranked, strict=True)
        likely = [max(_FEWEST_TOKENS, min(count, int(share / config.width))) for config, (_, count) in each]
        for bits, depth in [(8, deepest), (4, deepest), *((3, depth) for depth in range(deepest, 0, -1))]:
            plan = Plan(bits, [-(-config.layers * depth // deepest) for config in configs], likely)
            if (spare := room - self._bytes(plan)) >= 0:
                more = spare // sum(config.width + 4 for config in configs)
                counts = [
                    min(count + more, len(ranked)) for count, (ranked, _) in zip(likely, self.ranked, strict=True)
                ]
                return plan._replace(tokens=counts)
        return None

    def _batches(self) -> list[tuple[Packed, ...]]:
        """Return the first rows' tokens, with a batch for each encoder."""
        inputs, spec = self.source.spec.preprocessor, self.source.spec
        work = inputs.work(encoded := inputs.encode(self.table))
        rows = np.argsort(work[: 1 + np.searchsorted(np.cumsum(work), _MOST_TOKENS)], kind="stable")
        parts = split_by_tokens(rows, work, spec.pass_limit(_CPU, training=False))
        return [inputs.collate(encoded, part, _CPU)[: len(inputs.encoders)] for part in parts]

    def shrunk(self, plan: Plan) -> tuple[Any, list[Message]]:
        """Return the smaller predictor, and what was changed."""
        network, spec, changes = _copied(self.source.network), self.source.spec, []
        batches, teachers = self._batches() if plan.bits < 8 else [], _encoders(in_int8(_copied(self.source.network)))
        for place, (bert, (ranked, _)) in enumerate(zip(_encoders(network), self.ranked, strict=True)):
            _trim(bert, ranked, tokens := plan.tokens[place])
            changes += [message("shrunk-vocabulary", count=tokens, total=len(ranked))] * (tokens < len(ranked))
            if plan.bits == 8:
                continue
            layers, total = plan.layers[place], bert.config.layers
            bert.encoder.layers, bert.config = bert.encoder.layers[:layers], replace(bert.config, layers=layers)
            _to_fewer_bits(bert, batches[len(batches) // 2][place], plan.bits)
            # A probe picks its vectors among all the tokens' states, and so does `embed`.
            picks = spec.preprocessor.per_token or isinstance(network, LinearProbe)
            reads = "tokens" if picks else bert.config.pooling
            found = distil(teachers[place], in_int8(bert), _with_progress([one[place] for one in batches]), reads)
            bert.add_module("encoder", Distilled(bert.encoder, *found))
            rows = message("count-rows", count=sum(len(one[place].lengths) for one in batches))
            changes += [message("shrunk-layers", layers=layers, total=total)] * (layers < total)
            changes.append(message("shrunk-bits", bits=plan.bits, rows=rows))
            if place:
                spec = spec.with_second(spec.second.with_layers(layers))
            else:
                spec = replace(spec, config=replace(spec.config, layers=layers))
        return replace(self.source, spec=spec, forward=TorchForward(network.eval(), spec, uses_int8=False)), changes


def _with_progress(batches: Sequence[Packed]) -> Iterator[Packed]:
    counts = np.cumsum([len(batch.lengths) for batch in batches]).tolist()
    with progress_bar("distilling", counts[-1], "texts") as tick:
        for batch, done in zip(batches, counts, strict=True):
            yield batch
            tick(done)

"""A base model's frozen layers, which run in int8, and the cache of their outputs that one command shares."""

# T packed tokens, D width

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from addnorm.core.shapes import BertConfig
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.methods.neural.runtime import device_of
from addnorm.nn.backbones.base import Backbone
from addnorm.nn.int8 import has_int8_kernel, in_int8, is_wide_enough, quantise_for_good
from addnorm.nn.layouts import Layout
from addnorm.nn.packed import Packed, WithStates
from addnorm.nn.probe import FrozenEncoder
from addnorm.store.bases import Base
from addnorm.store.pretrained import load_pretrainer
from addnorm.tasks.problem.base import Problem

CACHE_BYTES = 2 * 1024**3  # The most hidden states to keep: 700,000 tokens of BERT-base. Others are computed again.

# Model-written texts, on which an encoder's activations are measured for quantising. The user's own texts would
# make every cached vector depend on the file that it came from.
_CHINESE = (
    "等了一个多小时才送到，菜都凉了，不过味道还行。",
    "央行宣布下调存款准备金率0.5个百分点，A股午后反弹",
    "请问怎么修改绑定的手机号？",
    "房间很干净，前台态度也好！就是离地铁站有点远，晚上隔音不太理想，下次出差可能还会住。",
    "他说这场比赛输得不冤，球队需要总结经验。",
    "电池不耐用，屏幕OK，总体一般般吧",
)
_OTHER = (
    "The parcel came two days late, and the box was open, but nothing was missing.",
    "Central bank cuts rates by 0.5 points as markets slide",
    "How do I change the phone number on my account?",
    "a warm , funny and surprisingly moving film that never quite knows when to stop",
    "Great fit! I ordered a medium and wear it all the time, though the colour faded after a few washes.",
    "She said the team had no excuse for Saturday's defeat in Madrid.",
    "not worth it",
)


def sample_batch(tokenizer: Tokenizer, config: BertConfig, language: str | None, prompt: Sequence[int] = ()) -> Packed:
    texts, limit = _CHINESE if language == "Chinese" else _OTHER, min(64, config.max_positions - len(prompt))
    encoded = tokenizer.encode(texts, max_length=limit).with_prefix(prompt)
    return Packed.of(map(encoded.ids, range(len(texts))))


def runs_in_int8(config: BertConfig, device: torch.device) -> bool:
    return device.type == "cpu" and has_int8_kernel() and is_wide_enough(config)


@dataclass
class FrozenCache:
    """The frozen encoders that one command has loaded, and the room that is left for their hidden states."""

    is_repeated: bool = False  # Whether the command trains several times on the same rows.
    encoders: dict[tuple[object, ...], "Frozen"] = field(default_factory=dict)
    room: int = field(default_factory=lambda: CACHE_BYTES)


_cache: ContextVar[FrozenCache | None] = ContextVar("frozen", default=None)


@contextmanager
def sharing_frozen(*, is_repeated: bool) -> Iterator[None]:
    """Let all runs inside the block share frozen encoders and their states. An enclosing block's cache is kept."""
    token = _cache.set(_cache.get() or FrozenCache(is_repeated))
    try:
        yield
    finally:
        _cache.reset(token)


@dataclass(frozen=True, eq=False)
class Frozen:
    """A frozen encoder, with the hidden states that it has computed and was asked to keep."""

    encoder: FrozenEncoder
    cache: FrozenCache
    _states: dict[tuple[int, bytes], Tensor] = field(default_factory=dict)  # By depth and tokens.

    @cached_property
    def fast(self) -> FrozenEncoder:
        return in_int8(self.encoder)

    def lend_layers(self, bert: Backbone, depth: int) -> None:
        """Put these layers in the place of an encoder's own lowest, so that it predicts as it was trained."""
        lower = self.encoder.bert.lowest(depth)
        bert.embeddings = lower.embeddings
        for place, layer in enumerate(lower.encoder.layers):
            bert.encoder.layers[place] = layer

    def _keys(self, batch: Packed, depth: int) -> list[tuple[int, bytes]]:
        return [
            (depth, one.numpy().tobytes()) for one in batch.split(torch.stack([batch.ids, batch.segments], 1).int())
        ]

    def _keep(self, keys: Sequence[tuple[int, bytes]], states: Sequence[Tensor]) -> None:
        for key, one in zip(keys, states, strict=True):
            if key not in self._states and one.nbytes <= self.cache.room:
                self._states[key] = one.clone()
                self.cache.room -= one.nbytes

    @torch.no_grad()
    def vectors(self, batch: Packed, depths: Sequence[int], kept_depth: int = 0) -> list[Tensor]:
        """Return `FrozenEncoder.read` of the encoder cut at each of `depths`, from one pass.

        The hidden states at `kept_depth` are cached on the way, for `lifted`.
        """
        bert, layout = self.fast.bert, Layout.of(batch.lengths, device=device_of(self.encoder))
        x_TD, done, found = bert.embeddings(batch), 0, []
        for depth in sorted({*depths, *[kept_depth] * (0 < kept_depth < max(depths))}):
            x_TD = bert.encoder.through(x_TD, layout, done, done := depth)
            if depth == kept_depth:
                self._keep(self._keys(batch, depth), batch.split(x_TD))
            if depth in depths:
                found.append(self.fast.vectors(bert.encoder.output(x_TD), layout))
        return found

    @torch.no_grad()
    def lifted(self, batch: Packed, depth: int, *, keeps: bool) -> WithStates:
        """Return the batch with its hidden states after `depth` layers. Cached states and new ones have equal bits."""
        keys, bert = self._keys(batch, depth), self.fast.bert
        states = {key: self._states[key] for key in keys if key in self._states}
        missing = {key: row for row, key in enumerate(keys) if key not in states}
        if rows := sorted(missing.values(), key=batch.lengths.__getitem__):
            ids, segments = batch.split(batch.ids), batch.split(batch.segments)
            new = Packed.of([ids[row].numpy() for row in rows], [segments[row].numpy() for row in rows])
            parts = new.split(bert.encoder.through(bert.embeddings(new), Layout.of(new.lengths), 0, depth))
            states |= zip(new_keys := [keys[row] for row in rows], parts, strict=True)
            if keeps or self.cache.is_repeated:
                self._keep(new_keys, parts)
        states_TD = F.pad(torch.cat([states[key] for key in keys]), (0, 0, 0, len(batch.ids) - sum(batch.lengths)))
        return WithStates(**vars(batch), states=states_TD, depth=depth)


def frozen_encoder(
    problem: Problem, base: Base, layers: int, device: torch.device, *, int8: bool, prompt: Sequence[int] = ()
) -> Frozen:
    """Return a base's encoder with `layers` layers or more. It pools by the mean, unless it is a sentence encoder.

    With `int8`, a wide encoder is quantised even where that makes it no faster, as it makes the model folder smaller.
    """
    cache, key = _cache.get() or problem.once(FrozenCache), (base.name, device, int8, tuple(prompt), problem.language)
    if key not in cache.encoders or cache.encoders[key].encoder.bert.config.layers < layers:
        config = replace(base.config, layers=layers).for_vectors()
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)  # For a pooler that the base lacks.
            loaded = load_pretrainer(base, config).requires_grad_(False)
        if int8 and is_wide_enough(config):
            quantise_for_good(loaded.bert, sample_batch(base.tokenizer, config, problem.language, prompt))
        masks = sum(token == base.tokenizer.mask_id for token in prompt)
        cache.encoders[key] = Frozen(FrozenEncoder(loaded.bert, loaded.mlm if masks else None, masks).to(device), cache)
    return cache.encoders[key]

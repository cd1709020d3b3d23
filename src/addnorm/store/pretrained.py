"""Loading a pretrained checkpoint's weights into addnorm's networks."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from addnorm.core.errors import ModelError, listing
from addnorm.core.files import PathLike
from addnorm.core.messages import lookup, message
from addnorm.core.notices import notify
from addnorm.core.shapes import BertConfig
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.nn.backbones import build_backbone
from addnorm.nn.backbones.base import Backbone, initialise
from addnorm.nn.heads import BertPretrainer
from addnorm.store import folder
from addnorm.store.bases import Base, open_base
from addnorm.store.families import FAMILIES, config_from_hf
from addnorm.store.families.base import ANSWERS, SEQUENCES, TOKENS
from addnorm.store.int8 import with_float_weights
from addnorm.store.weights import build_empty, build_with_weights, read_pickled_weights, read_weights

HEADS = ("mlm", "nsp")
_POOLER = "bert.pooler."


class _SavedWeights:
    """A pretrained checkpoint's weights, looked up by addnorm's names."""

    def __init__(self, base: Base) -> None:
        self.base, self._family = base, FAMILIES[base.config.family]
        self._found: dict[str, Tensor] = {}
        for file in base.fetch_weights():
            self._found |= (read_pickled_weights if file.suffix == ".bin" else read_weights)(file)
        self.head = ""  # The kind of fine-tuned head whose names the checkpoint uses.
        if base.is_ours:
            arrays = with_float_weights({name: value.numpy() for name, value in self._found.items()})
            self._found = {name: torch.from_numpy(value) for name, value in arrays.items()}
        else:
            self._found = {self._family.normalise(name): value for name, value in self._found.items()}
            if (bias := self._found.get(f"{self._family.decoder}.bias")) is not None:
                self._found.setdefault(self._parts("mlm.bias")[0], bias)
            names = {kind: self._family.weight_names("head.weight", kind)[0] for kind in (SEQUENCES, TOKENS, ANSWERS)}
            self.head = next((kind for kind, name in names.items() if name in self._found), "")

    def _parts(self, name: str) -> list[str]:
        return [name] if self.base.is_ours else self._family.weight_names(name, self.head)

    def has(self, name: str) -> bool:
        return bool(parts := self._parts(name)) and all(part in self._found for part in parts)

    @property
    def has_pooler(self) -> bool:
        return self.has(f"{_POOLER}weight") or self.has(f"{_POOLER}dense.weight")

    @property
    def has_mlm(self) -> bool:
        return self.has("mlm.dense.weight") and self.has("mlm.bias")

    @property
    def is_fine_tuned(self) -> bool:
        return any(name.startswith("head.") for name in self._found) if self.base.is_ours else bool(self.head)

    @property
    def is_untied(self) -> bool:
        decoder = self._found.get(f"{self._family.decoder}.weight")
        return decoder is not None and not decoder.equal(self._found[self._parts("bert.embeddings.tokens.weight")[0]])

    def take(self, names: Iterable[str]) -> dict[str, Tensor]:
        """Return copies of these weights in fp32, and release the stored ones."""
        wanted = {name: self._parts(name) for name in names}
        if missing := [part for parts in wanted.values() for part in parts if part not in self._found]:
            raise ModelError(message("base-lacks-weights", name=self.base.name, weights=listing(missing, 3)))
        weights, uses = {}, Counter(part for parts in wanted.values() for part in parts)
        for name, parts in wanted.items():
            weights[name] = torch.cat([self._found[part].float() for part in parts])
            uses.subtract(parts)
            for part in (part for part in parts if not uses[part]):
                del self._found[part]
        return weights


def new_pooler(pooler: nn.Module, is_identity: bool) -> dict[str, Tensor]:
    for module in pooler.to_empty(device="cpu").modules():
        if isinstance(module, nn.LayerNorm):
            module.reset_parameters()
        elif isinstance(module, nn.Linear):
            initialise(module)
            if is_identity:
                nn.init.eye_(module.weight)
    return pooler.state_dict(prefix=_POOLER)


def _build(saved: _SavedWeights, config: BertConfig, heads: Mapping[str, bool]) -> BertPretrainer:
    """Build a network from saved weights. Only the pooler may be missing; other heads and buffers are ignored.

    A sentence encoder was trained without its pooler, so that starts as the identity and passes on the sentence vector.
    """

    def build() -> BertPretrainer:
        return BertPretrainer(build_backbone(config), **heads)

    empty = build_empty(build)
    is_identity = config.sentence_encoder and not saved.base.is_ours
    weights = new_pooler(empty.bert.pooler, is_identity) if is_identity or not saved.has_pooler else {}
    return build_with_weights(build, weights | saved.take(name for name in empty.state_dict() if name not in weights))


def load_encoder(base: Base, config: BertConfig, *, keeps_head: bool = False) -> Backbone:
    """Load the pretrained encoder with `config`, which may have fewer layers or another dropout rate."""
    with folder.reading(base.name):
        saved = _SavedWeights(base)
        if saved.is_fine_tuned and not keeps_head:
            notify(message("base-fine-tuned", name=base.name))
        if config.predicts_next_sentence and not (saved.has_pooler or config.sentence_encoder):
            notify(message("base-without-pooler", name=base.name))
        return _build(saved, config, {"mlm": False, "nsp": False}).bert


def load_fine_tuned(base: Base, head: str) -> tuple[dict[str, Tensor], Tensor, Tensor]:
    """Return the encoder's weights, and the weight and the bias of a head of the kind `head`."""
    saved = _SavedWeights(base)
    saved.head = head
    weight, bias = saved.take(["head.weight", "head.bias"]).values()
    if head == SEQUENCES and not saved.has_pooler:
        raise ModelError(message("base-lacks-pooler", name=base.name))
    return _build(saved, base.config, {"mlm": False, "nsp": False}).state_dict(), weight, bias


def load_pretrainer(base: Base, config: BertConfig) -> BertPretrainer:
    """Load the encoder with whichever pre-training heads the checkpoint has."""
    with folder.reading(base.name):
        saved = _SavedWeights(base)
        if saved.is_fine_tuned:
            notify(message("base-encoder-only", name=base.name))
        heads = {"mlm": saved.has_mlm, "nsp": saved.has("nsp.weight") and saved.has_pooler}
        if heads["mlm"] and saved.is_untied:
            notify(message("head-untied", name=base.name))
            heads["mlm"] = False
        return _build(saved, config, heads)


def fills_masks(base: Base) -> bool:
    """Return whether the checkpoint has a mask token, and a masked LM head that addnorm can use."""
    with folder.reading(base.name):
        return base.tokenizer.mask_id is not None and (saved := _SavedWeights(base)).has_mlm and not saved.is_untied


def is_untrained(network: BertPretrainer, head: str) -> bool:
    """Return whether a pre-training head's output bias is still exactly 0, as at initialisation."""
    module = getattr(network, head)
    return module is not None and not module.bias.any()


def warn_if_untrained(network: BertPretrainer, head: str, name: str) -> None:
    if is_untrained(network, head):
        notify(message("head-untrained", name=name, head=lookup("head-name", head)))


def load_bert(name: PathLike) -> tuple[Backbone, Tokenizer]:
    """Load an encoder, in evaluation mode, and its tokenizer, from a hub name or a folder.

    A Hugging Face checkpoint is loaded as transformers does, with its stored pooler even if it is a sentence encoder.
    """
    base = open_base(os.fspath(name))
    config = base.config if base.is_ours else config_from_hf(base.hf_config, base.name)
    return load_encoder(base, config), base.tokenizer

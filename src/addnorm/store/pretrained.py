"""Loading a pretrained checkpoint's weights into addnorm's networks."""

import os
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from addnorm.errors import ModelError, listing
from addnorm.files import PathLike
from addnorm.messages import lookup, message
from addnorm.nn.bert import Bert, initialise
from addnorm.nn.heads import BertPretrainer
from addnorm.notices import notify
from addnorm.shapes import BertConfig
from addnorm.store import folder
from addnorm.store.bases import Base, open_base
from addnorm.store.hf_names import hf_weight_names, normalise_hf_name
from addnorm.store.weights import build_with_weights, read_weights
from addnorm.text.tokenizer import Tokenizer

HEADS = ("mlm", "nsp")


class _SavedWeights:
    """A pretrained checkpoint's weights, looked up by addnorm's names. `take` removes the weights that it returns."""

    def __init__(self, base: Base) -> None:
        self._base = base
        found = {name: value for file in base.fetch_weights() for name, value in read_weights(file).items()}
        self._found = found if base.is_ours else {normalise_hf_name(name): value for name, value in found.items()}
        if "cls.predictions.decoder.bias" in self._found:
            self._found.setdefault("cls.predictions.bias", self._found["cls.predictions.decoder.bias"])

    def _parts(self, name: str) -> list[str]:
        return [name] if self._base.is_ours else hf_weight_names(name)

    def has(self, name: str) -> bool:
        return all(part in self._found for part in self._parts(name))

    @property
    def is_fine_tuned(self) -> bool:
        return any(name.startswith(("head.", "classifier.", "qa_outputs.")) for name in self._found)

    @property
    def is_untied(self) -> bool:
        decoder = self._found.get("cls.predictions.decoder.weight")
        return decoder is not None and not decoder.equal(self._found["bert.embeddings.word_embeddings.weight"])

    def take(self, names: Iterable[str]) -> dict[str, Tensor]:
        wanted = {name: self._parts(name) for name in names}
        if missing := [part for parts in wanted.values() for part in parts if part not in self._found]:
            raise ModelError(
                f"{self._base.name} lacks the weights {listing(missing, 3)}. Download it again, or choose another."
            )
        return {name: torch.cat([self._found.pop(part).float() for part in parts]) for name, parts in wanted.items()}


def _build(saved: _SavedWeights, config: BertConfig, heads: Mapping[str, bool]) -> BertPretrainer:
    """Build a network from saved weights. Only the pooler may be missing; other heads and buffers are ignored."""
    with torch.device("meta"):
        names = list(BertPretrainer(Bert(config), **heads).state_dict())
    weights: dict[str, Tensor] = {}
    if not saved.has("bert.pooler.weight"):
        weights |= nn.Linear(config.width, config.width).apply(initialise).state_dict(prefix="bert.pooler.")
    weights |= saved.take(name for name in names if name not in weights)
    return build_with_weights(lambda: BertPretrainer(Bert(config), **heads), weights)


def load_encoder(base: Base, config: BertConfig) -> Bert:
    """Load the pretrained encoder with `config`, which may have fewer layers or another dropout rate."""
    with folder.reading(base.name):
        saved = _SavedWeights(base)
        if saved.is_fine_tuned:
            notify(message("base-fine-tuned", name=base.name))
        if not saved.has("bert.pooler.weight"):
            notify(message("base-without-pooler", name=base.name))
        return _build(saved, config, {"mlm": False, "nsp": False}).bert


def load_fine_tuned(base: Base, head: str, *, pooled: bool) -> tuple[dict[str, Tensor], Tensor, Tensor]:
    """Return the encoder's weights and the head's weight and bias. If `pooled`, the checkpoint must have a pooler."""
    saved = _SavedWeights(base)
    weight, bias = saved.take([f"{head}.weight", f"{head}.bias"]).values()
    if pooled and not saved.has("bert.pooler.weight"):
        saved.take(["bert.pooler.weight"])  # Raises the error for missing weights.
    return _build(saved, base.config, {"mlm": False, "nsp": False}).state_dict(), weight, bias


def load_pretrainer(base: Base, config: BertConfig) -> BertPretrainer:
    """Load the encoder with whichever pre-training heads the checkpoint has."""
    with folder.reading(base.name):
        saved = _SavedWeights(base)
        if saved.is_fine_tuned:
            notify(message("base-encoder-only", name=base.name))
        heads = {"mlm": saved.has("mlm.dense.weight"), "nsp": saved.has("nsp.weight") and saved.has("bert.pooler.bias")}
        if heads["mlm"] and saved.is_untied:
            notify(message("head-untied", name=base.name))
            heads["mlm"] = False
        return _build(saved, config, heads)


def warn_if_untrained(network: BertPretrainer, head: str, name: str) -> None:
    """Warn if a pre-training head looks untrained: its output bias is still exactly 0, as at initialisation."""
    module = getattr(network, head)
    if module is not None and not module.bias.any():
        notify(message("head-untrained", name=name, head=lookup("head-name", head)))


def load_bert(name: PathLike) -> tuple[Bert, Tokenizer]:
    """Load a BERT, in evaluation mode, and its tokenizer, from a hub name or a folder."""
    base = open_base(os.fspath(name))
    return load_encoder(base, base.config), base.tokenizer

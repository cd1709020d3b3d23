"""The base class of models that hold a PyTorch network, with saving, pickling and exporting."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

from addnorm.core.arrays import Array
from addnorm.core.errors import ConfigError
from addnorm.core.files import PathLike, user_path
from addnorm.core.messages.storage import message_ids, plain
from addnorm.core.notices import collect
from addnorm.data.io.read import Data
from addnorm.methods.neural.embedding import EncoderSpec
from addnorm.methods.neural.runtime import forward_fn
from addnorm.methods.neural.spec import ForwardFn, NetworkSpec
from addnorm.methods.pretraining.runtime import TextEncoder
from addnorm.methods.specs import stored_spec
from addnorm.model.base import EMBED, Model
from addnorm.model.exporting import Exportable, export_bundle
from addnorm.store import folder
from addnorm.store.hf_export import write_hf
from addnorm.store.migrations.pickles import current_state
from addnorm.store.sharing import shareable
from addnorm.store.weights import build_with_weights, write_weights
from addnorm.tasks import stored_task
from addnorm.tasks.base.task import Task

Spec = TypeVar("Spec", bound=NetworkSpec)


class TrainedModel(Model):
    """A task, the spec of a network, and that network with its trained weights."""

    def __init__(
        self,
        task: Task,
        spec: NetworkSpec,
        network: nn.Module,
        summary: Mapping[str, Any],
        history: Sequence[Mapping[str, Any]] = (),
        name: str = "the model",
    ) -> None:
        super().__init__(summary, history, name)
        self._task, self._spec, self._network = task, spec, network
        self.task, self.columns = task.name, dict(spec.preprocessor.columns)
        bases = (spec.base_name, summary.get("base"), summary.get("continues"))
        self.local_paths = [name for name in bases if name and user_path(name).exists()]

    @classmethod
    def from_stored(
        cls,
        manifest: Mapping[str, Any],
        tokenizers: Mapping[str, str],
        weights: Mapping[str, Tensor],
        history: Sequence[Mapping[str, Any]],
        name: str,
        ngrams: Mapping[str, Array] | None = None,
    ) -> Self:
        """Rebuild a model from the parts of its folder."""
        task, spec = stored_task(manifest), stored_spec(manifest, tokenizers, ngrams or {})
        # Up to format 6, a linear probe stored a second head, which prediction never used.
        weights = {key: value for key, value in weights.items() if not key.startswith("plain_head.")}
        network = build_with_weights(lambda: spec.build(task.head), weights)
        return cls(task, spec, network, folder.read_summary(manifest), history, name)

    def _manifest(self) -> dict[str, Any]:
        facts = shareable(self.facts, self.local_paths)
        described = {"summary": plain(facts), "messages": message_ids(facts)}
        return {"task": self._task.to_json(), "inputs": self._shareable(self._spec).to_json(), **described}

    def _shareable(self, spec: Spec) -> Spec:
        return replace(spec, base_name=shareable(spec.base_name, self.local_paths))

    def __getstate__(self) -> dict[str, Any]:
        """Return the contents of the model's folder as the state, so that a pickle names no other addnorm class."""
        parts = {"manifest": self._manifest(), "tokenizers": self._spec.preprocessor.tokenizer_files()}
        parts["ngrams"] = self._spec.ngram_arrays()
        return {
            **parts,
            "weights": self._network.state_dict(),
            "history": self.history,
            "name": user_path(self._name).name,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self.from_stored(**current_state(state))))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        with folder.writing_model(user_path(path), self._manifest(), self.history, overwrite) as draft:
            folder.write_input_files(draft, self._spec.preprocessor.tokenizer_files(), self._spec.ngram_arrays())
            write_weights(self._network, draft / folder.WEIGHTS)

    def export(
        self,
        path: PathLike,
        *,
        format: str,
        overwrite: bool = False,
        embeddings: bool = False,
        int8: bool = False,
        data: Data = None,
        force: bool = False,
        **reading: Any,
    ) -> dict[str, Any]:
        out, kind = user_path(path), str(format).lower()
        if kind == "onnx":
            what = self._states_for_onnx() if embeddings else self._for_onnx()
            what = replace(what, spec=self._shareable(what.spec), summary=shareable(what.summary, self.local_paths))
            return export_bundle(what, out, overwrite=overwrite, int8=int8, data=data, force=force, reading=reading)
        if kind != "hf":
            raise ConfigError(f"There is no export format {format!r}. Give onnx, or hf for transformers.")
        if embeddings or int8:
            raise ConfigError("--embeddings and --int8 go with --format onnx. Leave them out.")
        encoder, (weights, head, extras) = self._text_encoder(), self._for_transformers()
        parts = weights, encoder.bert.config, encoder.tokenizer
        with collect():
            facts = self._check_for_transformers(data, force, reading)
            write_hf(out, *parts, head=head, max_length=encoder.max_length, extras=extras, overwrite=overwrite)
        return {"format": kind, "out": str(out), **facts}

    def _check_for_transformers(self, data: Data, force: bool, reading: Mapping[str, Any]) -> dict[str, Any]:
        """Refuse an export that would predict worse than this model. Return what was measured."""
        if data is not None or reading:
            raise ConfigError("transformers runs this model as it is, so nothing is measured. Leave out --data.")
        return {}

    @property
    def _device(self) -> torch.device:
        return next(self._network.parameters()).device

    def _encoder(self) -> tuple[EncoderSpec, ForwardFn]:
        encoder = self._text_encoder()
        return encoder.spec, forward_fn(encoder.bert, encoder.spec)

    def _states_for_onnx(self) -> Exportable:
        encoder = self._text_encoder()
        return Exportable(encoder.bert, encoder.spec, {"name": EMBED}, {})

    def _for_onnx(self) -> Exportable:
        return self._states_for_onnx()

    @abstractmethod
    def _text_encoder(self) -> TextEncoder: ...

    @abstractmethod
    def _for_transformers(self) -> tuple[dict[str, Tensor], str, dict[str, Any]]:
        """Return the weights, the end of the name of their transformers class, and config.json's entries for it."""

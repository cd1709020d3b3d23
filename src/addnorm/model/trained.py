"""What every model with a PyTorch network can do besides: be saved, and be exported."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from addnorm.errors import ConfigError
from addnorm.files import PathLike, user_path
from addnorm.io.read import Data
from addnorm.model.base import Model
from addnorm.model.exporting import Exportable, export_bundle
from addnorm.store import folder
from addnorm.store.hf_export import write_hf
from addnorm.store.weights import write_weights
from addnorm.tasks.base import ForwardFn
from addnorm.tasks.embedding import StateInputs
from addnorm.tasks.lesson import runner
from addnorm.tasks.text_uses import TextSide


class TrainedModel(Model):
    def __init__(self, network: nn.Module, summary: Mapping[str, Any], history: Sequence[Mapping[str, Any]]) -> None:
        super().__init__(summary, history)
        self._network = network

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        manifest, tokenizers = self._stored()
        manifest["summary"] = self.summary
        with folder.writing_model(user_path(path), manifest, tokenizers, self.history, overwrite) as weights:
            write_weights(self._network, weights)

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
            return export_bundle(what, out, overwrite=overwrite, int8=int8, data=data, force=force, reading=reading)
        if kind != "hf":
            raise ConfigError(f"There is no export format {format!r}. Give onnx, or hf for transformers.")
        if embeddings or int8 or force or data is not None or reading:
            raise ConfigError("--embeddings, --int8, --data and --force go with --format onnx. Leave them out.")
        side, (weights, extras) = self._text_side(), self._for_transformers()
        config = side.bert.config
        write_hf(out, weights, config, side.tokenizer, max_length=side.max_length, extras=extras, overwrite=overwrite)
        return {"format": kind, "out": str(out)}

    @property
    def _device(self) -> torch.device:
        return next(self._network.parameters()).device

    def _states(self) -> tuple[StateInputs, ForwardFn]:
        side = self._text_side()
        return side.inputs, runner(side.bert, side.inputs)

    def _states_for_onnx(self) -> Exportable:
        side = self._text_side()
        return Exportable(side.bert, side.inputs, {"name": "embed"}, {})

    def _for_onnx(self) -> Exportable:
        return self._states_for_onnx()

    @abstractmethod
    def _stored(self) -> tuple[dict[str, Any], dict[str, str]]:
        """The `task` and `inputs` of model.json, and the content of each tokenizer file."""

    @abstractmethod
    def _text_side(self) -> TextSide: ...

    @abstractmethod
    def _for_transformers(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The weights to export, and the entries of config.json that go with their heads."""

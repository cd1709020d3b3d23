"""An ONNX bundle as a model. Nothing here imports torch."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from addnorm.errors import ModelError, listing
from addnorm.extras import needing
from addnorm.files import PathLike, user_path
from addnorm.io.read import Data
from addnorm.model.base import Model
from addnorm.model.predictor import Predictor, predictor_for, stored_inputs, stored_task
from addnorm.notices import notify
from addnorm.store import bundle, folder
from addnorm.tasks.base import Array, ForwardFn
from addnorm.tasks.embedding import StateInputs

_HOST_TOLERANCE = {"float": 1e-3, "int8": 0.05}  # In int8, a last bit that differs can flip a rounding.


def difference(expected: Array, found: Array) -> float:
    """The largest, relative to the largest output or to 1."""
    return float(np.abs(expected - found).max() / max(1.0, np.abs(expected).max()))


class Bundle(Model):
    """It predicts what its model did, or gives embeddings."""

    def __init__(self, path: Path, manifest: Mapping[str, Any], graph: str = bundle.GRAPH) -> None:
        with needing("onnx", "An ONNX bundle"):
            from addnorm.deploy.session import Session

        super().__init__(manifest["summary"], [])
        self._path, self._inputs = path, stored_inputs(path, manifest)
        self.session = Session(path / graph, self._inputs)
        self.task, self.columns = manifest["task"]["name"], dict(self._inputs.columns)
        self.target = self.classes = None
        if not isinstance(self._inputs, StateInputs):
            task = stored_task(manifest)
            self.predictor = predictor_for(task, self._inputs, self.session.run, self.summary)
            self.target, self.classes = task.target, task.label_names

    def __repr__(self) -> str:
        return f"<addnorm.Model: an ONNX bundle, {self.task} from {listing(self.columns)}>"

    def predict(self, data: Data, **reading: Any) -> Any:
        return self._predictor().predict(data, reading)

    def evaluate(self, data: Data, **reading: Any) -> dict[str, Any]:
        return self._predictor().evaluate(data, reading)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        with bundle.writing_bundle(user_path(path), self._inputs.tokenizer_text(), overwrite) as draft:
            for name in (bundle.MANIFEST, bundle.GRAPH):
                shutil.copyfile(self._path / name, draft / name)

    def export(self, path: PathLike, **_: Any) -> dict[str, Any]:
        raise ModelError(f"{self._path} is already an export. Give the model folder that it was made from.")

    def _predictor(self) -> Predictor:
        if self.predictor is None:
            raise ModelError(f"{self._path} gives embeddings, and predicts nothing. Give it to embed.")
        return self.predictor

    def _states(self) -> tuple[StateInputs, ForwardFn]:
        if not isinstance(self._inputs, StateInputs):
            raise ModelError(f"{self._path} predicts {self.target!r} alone. For vectors, export with --embeddings.")
        return self._inputs, self.session.run


def open_bundle(path: Path) -> Bundle:
    """The stored sample shows whether this machine computes what the exporting one did."""
    manifest = folder.read_versioned(path / bundle.MANIFEST)
    with folder.reading(path):
        opened, sample = Bundle(path, manifest), manifest["sample"]
        feeds = {name: np.array(one["values"], one["type"]) for name, one in sample["feeds"].items()}
        gap = difference(np.array(sample["outputs"]), opened.session(feeds))
        if not gap <= _HOST_TOLERANCE[manifest["summary"]["precision"]]:
            notify(
                f"{path}: on this machine its stored sample comes out {gap:.1%} away from what it gave when exported. "
                "Check it with evaluate before use, or export it without --int8."
            )
    return opened

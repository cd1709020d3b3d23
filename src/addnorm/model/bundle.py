"""An ONNX bundle as a model. Nothing here imports torch."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.errors import ModelError, listing
from addnorm.core.extras import requires_extra
from addnorm.core.files import PathLike, user_path
from addnorm.core.stored import DamagedFile, entry
from addnorm.methods.neural.embedding import EncoderSpec
from addnorm.methods.neural.spec import ForwardFn, RowSpec
from addnorm.methods.predictor import Predictor, predictor_for
from addnorm.methods.specs import stored_spec
from addnorm.model.base import EMBED, Model
from addnorm.store import bundle, folder
from addnorm.tasks import stored_task
from addnorm.tasks.base.labelled import LabelledTask

_HOST_TOLERANCE = {"float": 1e-3, "int8": 0.05}  # In int8, a tiny float difference can flip a rounding.


def difference(expected: Array, found: Array) -> float:
    """Return the largest absolute difference, divided by the largest magnitude in `expected` if that is over 1."""
    return float(np.abs(expected - found).max() / max(1.0, np.abs(expected).max()))


class Bundle(Model):
    """An exported model, run by ONNX Runtime, that returns either predictions or embeddings."""

    _spec: RowSpec

    def __init__(self, path: Path, manifest: Mapping[str, Any], graph: str = bundle.GRAPH) -> None:
        with requires_extra("onnx", "An ONNX bundle"):
            from addnorm.model.deploy.session import Session

        super().__init__(entry(manifest, "summary", dict), [], str(path))
        spec = stored_spec(manifest, folder.read_tokenizers(path), folder.read_ngrams(path))
        task = None if isinstance(spec, EncoderSpec) else stored_task(manifest)
        if not (isinstance(spec, RowSpec) and isinstance(task, LabelledTask | None)):
            raise DamagedFile("its task or its network is not one that a bundle can hold")
        self._path, self._spec, self.session = path, spec, Session(path / graph, spec.preprocessor)
        self.task, self.target, self.classes = (
            (task.name, task.target, task.label_names) if task else (EMBED, None, None)
        )
        self.columns = dict(spec.preprocessor.columns)
        self.predictor = predictor_for(task, spec, self.session.run, self.summary) if task else None

    def __repr__(self) -> str:
        return f"<addnorm.Model: an ONNX bundle, {self.task} from {listing(self.columns)}>"

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        with bundle.writing_bundle(user_path(path), {}, {}, overwrite) as draft:
            for name in bundle.OWN_FILES:
                if name in (bundle.MANIFEST, bundle.GRAPH) or (self._path / name).exists():
                    shutil.copyfile(self._path / name, draft / name)

    def export(self, path: PathLike, **_: Any) -> dict[str, Any]:
        raise ModelError(f"{self._path} is already an export. Give the model folder that it was made from.")

    def _predictor(self) -> Predictor:
        if self.predictor is None:
            raise ModelError(f"{self._path} gives embeddings, and predicts nothing. Give it to embed.")
        return self.predictor

    def _encoder(self) -> tuple[EncoderSpec, ForwardFn]:
        if not isinstance(self._spec, EncoderSpec):
            raise ModelError(f"{self._path} predicts {self.target!r} alone. For vectors, export with --embeddings.")
        return self._spec, self.session.run


def open_bundle(path: Path) -> Bundle:
    """Open a bundle, unless this machine's outputs for the stored sample differ from the exporting machine's."""
    manifest = folder.read_versioned(path / bundle.MANIFEST)
    with folder.reading(path):
        opened, sample = Bundle(path, manifest), entry(manifest, "sample")
        feeds = {
            name: np.array(entry(one, "values"), entry(one, "type"))
            for name, one in entry(sample, "feeds", dict).items()
        }
        gap = difference(np.array(entry(sample, "outputs")), opened.session(feeds))
        if not gap <= entry(_HOST_TOLERANCE, entry(opened.summary, "precision")):
            raise ModelError(
                f"{path}: on this machine its stored sample comes out {gap:.1%} away from what it gave when exported, "
                "so its predictions would be wrong. Copy it again, or export it on this machine, or without --int8."
            )
    return opened

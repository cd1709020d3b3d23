"""Opening a model: an addnorm model folder, an ONNX bundle, a Hugging Face folder, or a name on the hub."""

import os
from functools import partial
from importlib.util import find_spec

from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError, MissingLibrary, ModelError
from addnorm.core.files import PathLike, user_path
from addnorm.core.messages import message
from addnorm.methods.hugging_face import open_checkpoint
from addnorm.model.base import Model
from addnorm.model.bundle import open_bundle
from addnorm.model.kinds import inference_class, stored_inference
from addnorm.store import folder
from addnorm.store.bases import is_checkpoint, open_base
from addnorm.store.bundle import is_bundle
from addnorm.store.saved import Saved


def _open_with_torch(name: str, device: str) -> Model:
    from addnorm.methods.neural.runtime import build_stored
    from addnorm.train.hardware import choose_device, explaining_memory_errors

    path, place = user_path(name), choose_device(device)
    id = "model-out-of-memory" if place.type == "cpu" else "model-out-of-gpu-memory"
    out_of_memory = explaining_memory_errors(ModelError(message(id, device=place, name=name)))
    if is_checkpoint(path):
        base = open_base(name if path.exists() else path.as_posix())
        with out_of_memory, folder.reading(name):
            predictor, summary = open_checkpoint(base, place)
            return Model(inference_class(predictor.task)(predictor), summary)
    manifest = folder.read_manifest(path)
    with out_of_memory, folder.reading(path):
        inference = stored_inference(manifest, Saved.read(path, manifest), partial(build_stored, device=place), name)
        return Model(inference, folder.read_summary(manifest), folder.read_history(path))


def load(path: PathLike, *, device: str = "auto") -> Model:
    """Open a model folder, an ONNX bundle, or a Hugging Face BERT. Nothing in a folder is executed."""
    name, device = os.fspath(path), Settings.of({"device": device}).device
    if not is_bundle(user_path(name)):
        if not find_spec("torch"):
            raise MissingLibrary(message("model-needs-torch", name=name))
        return _open_with_torch(name, device)
    if device not in ("auto", "cpu"):
        raise ConfigError(message("model-bundle-on-cpu", device=device))
    return Model(*open_bundle(user_path(name), is_lazy=False), bundle=user_path(name))

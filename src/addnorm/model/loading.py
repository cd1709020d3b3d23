"""Opening a model: an addnorm model folder, an ONNX bundle, a Hugging Face folder, or a name on the hub."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec

from addnorm.core.arrays import Array
from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError, MissingLibrary, ModelError
from addnorm.core.files import PathLike, user_path
from addnorm.core.messages import message
from addnorm.methods.neural.spec import NetworkSpec
from addnorm.methods.runtime import Forward, LazyForward
from addnorm.model.base import Model
from addnorm.model.bundle import open_bundle
from addnorm.model.kinds import inference_class, stored_inference
from addnorm.store import folder
from addnorm.store.bases import is_checkpoint, open_base
from addnorm.store.bundle import is_bundle
from addnorm.store.int8 import quantised_parts
from addnorm.store.saved import Saved
from addnorm.tasks.base.task import Head
from addnorm.train.hardware import choose_device, explaining_memory_errors, require_device


@contextmanager
def _opening(name: str, device: str) -> Iterator[None]:
    """Report damaged files, and a lack of memory on the device, as faults of the model `name`."""
    id = "model-out-of-memory" if device == "cpu" else "model-out-of-gpu-memory"
    with explaining_memory_errors(ModelError(message(id, device=device, name=name))), folder.reading(name):
        yield


def _open_checkpoint(name: str, device: str) -> Model:
    from addnorm.methods.hugging_face import open_checkpoint

    path, place = user_path(name), choose_device(device)
    base = open_base(name if path.exists() else path.as_posix())
    with _opening(name, str(place)):
        predictor, summary = open_checkpoint(base, place)
        return Model(inference_class(predictor.task)(predictor), summary)


def _open_folder(name: str, device: str) -> Model:
    """Read and check every file of a model folder. Importing torch and building the network wait for its first use."""

    def build(spec: NetworkSpec, head: Head, weights: Mapping[str, Array]) -> Forward:
        from addnorm.methods.neural.runtime import build_stored

        with _opening(name, str(place := choose_device(device))):
            return build_stored(spec, head, weights, place)

    def runtime(spec: NetworkSpec, head: Head, weights: Mapping[str, Array]) -> Forward:
        quantised_parts(weights)  # This check needs no torch.
        return LazyForward(partial(build, spec, head), weights)

    require_device(device)
    manifest = folder.read_manifest(path := user_path(name))
    with _opening(name, "cpu"):
        inference = stored_inference(manifest, Saved.read(path, manifest), runtime, name)
        return Model(inference, folder.read_summary(manifest), folder.read_history(path))


def open_model(name: str, device: str) -> Model:
    """Do as `load`, but leave a bundle's network unstarted until a row needs it."""
    device = Settings.of({"device": device}).device
    if not is_bundle(user_path(name)):
        if not find_spec("torch"):
            raise MissingLibrary(message("model-needs-torch", name=name))
        return _open_checkpoint(name, device) if is_checkpoint(user_path(name)) else _open_folder(name, device)
    if device not in ("auto", "cpu"):
        raise ConfigError(message("model-bundle-on-cpu", device=device))
    return Model(*open_bundle(user_path(name)), bundle=user_path(name))


def load(path: PathLike, *, device: str = "auto") -> Model:
    """Open a model folder, an ONNX bundle, or a Hugging Face BERT. Nothing in a folder is executed."""
    model = open_model(os.fspath(path), device)
    if is_bundle(user_path(path)):  # Its weights are mapped until then, and the caller may change the folder.
        model.inference.predictor.preload()
    return model

"""Opening a model: an addnorm model folder, an ONNX bundle, a Hugging Face folder, or a name on the hub."""

import os
from importlib.util import find_spec

from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError, MissingLibrary, ModelError
from addnorm.core.files import PathLike, user_path
from addnorm.methods.finetune.hf_heads import imported_task
from addnorm.model.base import Model
from addnorm.model.bundle import open_bundle
from addnorm.store import folder
from addnorm.store.bases import Base, is_checkpoint, open_base, with_sentence_settings
from addnorm.store.bundle import is_bundle
from addnorm.store.sentence_encoders import require_exact_vectors
from addnorm.tasks import stored_task


def _for_vectors(base: Base) -> Base:
    """Return a checkpoint that will give its authors' vectors, or refuse it."""
    from addnorm.store.pretrained import fills_masks

    if not (base.config.sentence_encoder or base.source.folder.is_dir()):
        if fills_masks(base):
            return base
        base = with_sentence_settings(base)  # Its config.json can name a masked LM head that it no longer has.
    require_exact_vectors(base.source)
    return base


def _open_with_torch(name: str, device: str) -> Model:
    from addnorm.methods.pretraining.predictor import open_checkpoint
    from addnorm.model.kinds import model_class
    from addnorm.model.labelled import open_imported
    from addnorm.store.weights import read_weights
    from addnorm.train.hardware import choose_device, explaining_memory_errors

    path, place = user_path(name), choose_device(device)
    advice = "Close other programs" + ("." if place.type == "cpu" else ", or give --device cpu.")
    out_of_memory = explaining_memory_errors(ModelError(f"Memory ran out on {place} while opening {name}. {advice}"))
    if is_checkpoint(path):
        base = open_base(name if path.exists() else path.as_posix())
        with out_of_memory, folder.reading(name):
            task = imported_task(base)
            return open_imported(base, task, place) if task else open_checkpoint(_for_vectors(base), place)
    manifest = folder.read_manifest(path)
    with out_of_memory, folder.reading(path):
        kind, tokenizers = model_class(stored_task(manifest)), folder.read_tokenizers(path)
        weights = {key: value.to(place) for key, value in read_weights(path / folder.WEIGHTS).items()}
        return kind.from_stored(
            manifest, tokenizers, weights, folder.read_history(path), name, folder.read_ngrams(path)
        )


def load(path: PathLike, *, device: str = "auto") -> Model:
    """Open a model folder, an ONNX bundle, or a Hugging Face BERT. Nothing in a folder is executed."""
    name, device = os.fspath(path), Settings.of({"device": device}).device
    if not is_bundle(user_path(name)):
        if not find_spec("torch"):
            raise MissingLibrary(
                f"{name} is no ONNX bundle, and other models need torch. Check the path, or install it."
            )
        return _open_with_torch(name, device)
    if device not in ("auto", "cpu"):
        raise ConfigError(f"An ONNX bundle runs on the CPU. Leave out --device {device}, or give its model folder.")
    return open_bundle(user_path(name))

"""Opening a model: a folder of ours, a Hugging Face folder, or a name on the hub."""

import os

from addnorm.config import Settings
from addnorm.files import PathLike, user_path
from addnorm.model.base import Model
from addnorm.model.imported import ImportedModel, open_imported
from addnorm.model.labelled import LabelledModel, open_labelled
from addnorm.model.language import open_language_model
from addnorm.model.translation import open_translation
from addnorm.store import folder
from addnorm.store.bases import is_checkpoint, open_base
from addnorm.tasks.imported import imported_task
from addnorm.train.hardware import choose_device


def load(path: PathLike, *, device: str = "auto") -> Model:
    """Open a model folder, or a Hugging Face BERT by folder or hub name. Nothing in a folder is executed."""
    name, place = os.fspath(path), choose_device(Settings.of({"device": device}).device)
    path = user_path(name)
    if is_checkpoint(path):
        base = open_base(name if path.exists() else path.as_posix())
        with folder.reading(name):
            if task := imported_task(base):
                return open_imported(base, task, place)
        return open_language_model(base, place, {"task": "pretrain", "base": name}, [])
    manifest = folder.read_manifest(path)
    with folder.reading(path):
        if manifest["task"]["name"] == "translate":
            return open_translation(path, manifest, place)
        if manifest["task"]["name"] != "pretrain":
            return open_labelled(
                path, manifest, place, ImportedModel if "imported" in manifest["summary"] else LabelledModel
            )
        return open_language_model(open_base(name), place, manifest["summary"], folder.read_history(path))

"""A Hugging Face checkpoint as a predictor: a fine-tuned model if addnorm runs its head, and else a pre-trained one."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from addnorm.core.messages import message
from addnorm.methods.finetune.imported import imported_task, open_imported
from addnorm.methods.neural.sizing import describe_shape
from addnorm.methods.predictor import Predictor
from addnorm.methods.pretraining.predictor import open_pretrained
from addnorm.store.bases import Base, with_sentence_settings
from addnorm.store.sentence_encoders import require_exact_vectors
from addnorm.tasks.pretrain import Pretrain

if TYPE_CHECKING:
    import torch


def describe_checkpoint(base: Base) -> dict[str, Any]:
    network = message("network-bert-with", family=base.config.family_name, size=describe_shape(base.config))
    if task := imported_task(base):
        return {"task": task.name, "imported": base.name, "network": network, "predicts": task.describe()}
    return {"task": Pretrain.name, "network": network, "vocabulary": base.tokenizer.size}


def _for_vectors(base: Base) -> Base:
    """Return a checkpoint that will give its authors' vectors, or refuse it."""
    from addnorm.store.pretrained import fills_masks

    if not (base.config.sentence_encoder or base.source.folder.is_dir()):
        if fills_masks(base):
            return base
        base = with_sentence_settings(base)  # Its config.json can name a masked LM head that it no longer has.
    require_exact_vectors(base.source)
    return base


def open_checkpoint(base: Base, device: torch.device) -> tuple[Predictor, dict[str, Any]]:
    """Return the checkpoint's predictor, and its summary."""
    from addnorm.methods.neural.runtime import build_stored

    if task := imported_task(base):
        return open_imported(base, task, partial(build_stored, device=device)), describe_checkpoint(base)
    return open_pretrained(_for_vectors(base), device), {"task": Pretrain.name, "base": base.name}

"""Upgrading the content of a model folder or a bundle to today's format.

A release can save a model that an earlier one trained, so each step checks the content and not only the number.
"""

from collections.abc import Mapping
from typing import Any

from addnorm.core.messages.storage import message_ids, with_messages
from addnorm.core.stored import entry
from addnorm.store.migrations.sentences import with_chinese


def _from_6(manifest: dict[str, Any]) -> dict[str, Any]:
    """Give the summary's sentences their Chinese, and copy what prediction needs from it: the metric and the origin."""
    task, inputs, summary = (entry(manifest, name, dict) for name in ("task", "inputs", "summary"))
    if task.get("metric") is None and "headline" in summary:
        task = task | {"metric": summary["headline"]}
    return manifest | {
        "task": task,
        "inputs": inputs | ({"imported": True} if "imported" in summary else {}),
        "messages": message_ids(with_chinese(with_messages(summary, manifest.get("messages")))),
    }


_STEPS = {6: _from_6}  # Each upgrades a manifest of that format or an earlier one. Other formats only added entries.


def upgraded(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return the content of model.json or bundle.json in today's form. Its `format` stays the stored one."""
    for last_format, step in _STEPS.items():
        manifest = step(manifest) if manifest["format"] <= last_format else manifest
    return manifest


def upgraded_weights(weights: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out a linear probe's second head, which format 6 stored and prediction never used."""
    return {name: value for name, value in weights.items() if not name.startswith("plain_head.")}

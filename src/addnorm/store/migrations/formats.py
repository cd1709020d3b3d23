"""Upgrading the content of a model folder or a bundle to today's format.

A release can save a model that an earlier one trained, so a step also checks the content.
"""

from collections.abc import Mapping
from typing import Any

from addnorm.core.messages.storage import message_ids, with_messages
from addnorm.core.stored import entry
from addnorm.store.migrations.sentences import with_chinese


def _from_6(manifest: dict[str, Any]) -> dict[str, Any]:
    """Give the summary's sentences their Chinese, and copy the main metric from the summary to the task."""
    task, summary = (entry(manifest, name, dict) for name in ("task", "summary"))
    if task.get("metric") is None and "headline" in summary:
        task = task | {"metric": summary["headline"]}
    messages = message_ids(with_chinese(with_messages(summary, manifest.get("messages"))))
    return manifest | {"task": task, "messages": messages}


def _from_7(manifest: dict[str, Any]) -> dict[str, Any]:
    """Mark the inputs of an imported model, of which only the summary may say that it is one."""
    is_imported = "imported" in entry(manifest, "summary", dict)
    return manifest | {"inputs": entry(manifest, "inputs", dict) | {"imported": True}} if is_imported else manifest


_STEPS = {6: _from_6, 7: _from_7}  # Each is for that format and all earlier ones. Other formats only added entries.


def upgraded(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return the content of model.json or bundle.json in today's form. Its `format` stays the stored one."""
    for last_format, step in _STEPS.items():
        manifest = step(manifest) if manifest["format"] <= last_format else manifest
    return manifest


def upgraded_weights(weights: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out a linear probe's second head, which format 6 stored and prediction never used."""
    return {name: value for name, value in weights.items() if not name.startswith("plain_head.")}

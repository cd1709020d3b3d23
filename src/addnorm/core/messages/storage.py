"""Keeping the ids of messages beside stored JSON, whose own strings are plain English."""

from collections.abc import Mapping
from typing import Any

from addnorm.core.messages import Message


def plain(value: Any) -> Any:
    """Return a copy of a JSON value in which every `Message` is a plain string."""
    if isinstance(value, Mapping):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    return str(value) if isinstance(value, Message) else value


def message_ids(value: Any) -> dict[str, Any]:
    """Return a tree with the shape of `value` that holds only its messages, each as its id and its arguments."""
    if isinstance(value, Message):
        return {"id": value.id, "arguments": plain(value.arguments), "messages": message_ids(value.arguments)}
    parts = value.items() if isinstance(value, Mapping) else enumerate(value) if isinstance(value, list | tuple) else ()
    return {str(key): ids for key, part in parts if (ids := message_ids(part))}


def with_messages(value: Any, ids: Any) -> Any:
    """Return a copy of `plain(original)` with its messages back in place, given `message_ids(original)`.

    `ids` comes from a user's file, so it may hold anything. It never changes the value or its English.
    """
    if not (ids and isinstance(ids, Mapping)):
        return value
    if isinstance(value, Mapping):
        return {key: with_messages(part, ids.get(key)) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [with_messages(part, ids.get(str(place))) for place, part in enumerate(value)]
    id, arguments = ids.get("id"), ids.get("arguments")
    if isinstance(value, str) and isinstance(id, str) and isinstance(arguments, Mapping):
        return Message(value, id, with_messages(arguments, ids.get("messages")))
    return value

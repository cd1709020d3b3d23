"""Parse a cell of entities, however it spells them. The words in a record's keys, and the text itself, decide."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from addnorm.data.text.spans import as_offset

_START, _END, _LENGTH = {"start", "begin", "from", "开始", "起始"}, {"end", "stop", "to", "结束"}, {"length", "len"}
_PLACE = {"offset", "offsets", "pos", "position", "span", "index", "idx", "loc", "range", "位置"}  # A start, or a pair.
_TYPE_WORDS = ("type", "label", "labels", "tag", "category", "class", "kind", "类型", "类别", "标签")
_TOKEN_WORDS = {"token", "tokens", "tok", "word", "sent", "sentence"}  # Offsets so named do not count characters.
# The keys of doccano, Label Studio, CMeEE and addnorm's own predictions. Other keys of such a record do not matter.
_USUAL_KEYS = (
    ("start_char", "start", "start_offset", "start_idx"),  # Beside spaCy's `start_char`, `start` counts tokens.
    ("end_char", "end", "end_offset", "end_idx"),
    ("type", "label", "labels", "entity_group"),
)
_ID = re.compile(r"[TE]\d+")  # As brat numbers its entities.


class RawEntity(NamedTuple):
    """An entity as it was written. Its end may be inclusive, and its offsets may count UTF-16 units."""

    start: int
    end: int
    kind: str
    text: str | None


@lru_cache(1000)
def _words(key: str) -> set[str]:
    """Return the words of a key such as `start_pos`, `BeginOffset` or `起始位置`."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[\u4e00-\u9fff]{2}", key)}


def _fields(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a record's keys and values, with those of the objects in it. A list of one item is that item."""
    for key, value in record.items():
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value


def _offsets(fields: dict[str, Any]) -> tuple[int, int | None]:
    """Return a record's start, and its end if it has one. Raise `ValueError` unless it has exactly one start."""

    def named(words: Collection[str]) -> list[Any]:
        keys = (key for key in fields if not _words(key).isdisjoint(words) and _words(key).isdisjoint(_TOKEN_WORDS))
        found = (fields[key] if isinstance(fields[key], list) else [fields[key]] for key in keys)
        return [offsets for parts in found if None not in (offsets := list(map(as_offset, parts)))]

    ((start, *rest),), lengths = named(_START) or named(_PLACE), named(_LENGTH)
    (end,) = rest or [end for (end,) in named(_END)] or [start + length for (length,) in lengths] or [None]
    return start, end


def _mention(strings: Collection[str], text: str, start: int, end: int | None) -> str | None:
    """Return the string that is the entity's own text. Without an end, one that stands elsewhere is the next best."""
    if end is not None:
        return next((one for one in strings if one in (text[start:end], text[start : end + 1])), None)
    found = (one for one in strings if one and one in text)
    return max(found, key=lambda one: (text.startswith(one, start), len(one)), default=None)


def _from_record(record: dict[str, Any], text: str) -> tuple[Any, Any, Any, Any]:
    """Return a record's start, end, type or types, and text. Raise `ValueError` for any other kind of record."""
    start, end, kind = (
        next((record[key] for key in keys if record.get(key) is not None), None) for keys in _USUAL_KEYS
    )
    if None not in (start, end, kind):
        return start, end, kind, record.get("text") or record.get("entity")
    fields = dict(_fields(record))
    lists = [value for value in record.values() if isinstance(value, list) and dict in map(type, value)]
    if any(parts[1:] or parts[0].keys() - {"start", "end", "text", "offset", "length"} for parts in lists):
        raise ValueError("The record has records of its own, as an event has arguments.")
    start, end = _offsets(fields)
    keys = [key for key, value in fields.items() if isinstance(value, str | list) and "id" not in _words(key)]
    type_key = next((key for word in _TYPE_WORDS for key in keys if word in _words(key)), None)
    strings = {key: x for key in keys if key != type_key and isinstance(x := fields[key], str) and not _ID.fullmatch(x)}
    mention = _mention(strings.values(), text, start, end)
    if type_key is None:  # Rasa and Hugging Face's pipelines call the type `entity`, and PubAnnotation calls it `obj`.
        others = [key for key, value in strings.items() if value != mention and as_offset(value) is None]
        (type_key,) = [key for key in others if key in ("entity", "obj")] or (others if mention else [])
    claimed = next((value for key, value in strings.items() if key.lower().rpartition(".")[2] == "text"), None)
    mention = mention or claimed
    return start, start + len(mention) if end is None and mention else end, fields[type_key], mention


def _from_list(parts: list[Any], text: str) -> tuple[Any, Any, Any, Any]:
    """Return the start, end, type and text in a list such as `[2, 4, "LOC"]` or brat's `["T1", "LOC", [[2, 4]]]`."""
    if len(parts) == 3 and None not in map(as_offset, parts[:2]):
        return parts[0], parts[1], parts[2], None
    while any(isinstance(part, list | tuple) for part in parts):
        parts = [one for part in parts for one in (part if isinstance(part, list | tuple) else [part])]
    (start, end), strings = (x for x in parts if isinstance(x, int)), [x for x in parts if isinstance(x, str)]
    if mention := _mention(strings, text, start, end) if len(strings) > 1 else None:
        strings.remove(mention)
    (kind,) = strings[1:] if len(strings) > 1 and _ID.fullmatch(strings[0]) else strings
    return start, end, kind, mention


def _items(value: Any, text: str) -> Iterator[tuple[Any, Any, Any, Any]]:
    if isinstance(value, dict) and all(isinstance(names, dict) for names in value.values()):  # As in CLUENER.
        for kind, names in value.items():
            yield from ((start, end, kind, name) for name, places in names.items() for start, end in places)
        return
    if isinstance(value, dict) and "entities" not in value:  # Hugging Face's `datasets` has a list for each key.
        columns = (column if isinstance(column, list) else None for column in value.values())
        value = [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    for item in value["entities"] if isinstance(value, dict) else value:
        if not isinstance(item, dict | list | tuple):
            raise ValueError("The item is a plain label.")
        yield _from_record(item, text) if isinstance(item, dict) else _from_list(list(item), text)


def _joined_tokens(tokens: list[RawEntity], text: str) -> list[RawEntity]:
    """Join tokens whose types are tags, such as B-PER and I-PER, into entities."""
    found: list[RawEntity] = []
    for start, end, tag, _ in tokens:
        if tag[0] == "I" and found and found[-1].kind == tag[2:] and not text[found[-1].end : start].strip():
            start = found.pop().start
        found.append(RawEntity(start, end, tag[2:], None))
    return found


def parse_entities(value: Any, text: str) -> list[RawEntity] | None:
    """Parse a cell's entities in `text`, without checking their offsets. Return None if the cell holds anything else.

    A span with several types is an entity of each.
    """
    if not isinstance(value, list | tuple | dict):
        return None
    found = []
    try:
        for start, end, kinds, mention in _items(value, text):
            start, end, mention = as_offset(start), as_offset(end), mention if isinstance(mention, str) else None
            for kind in kinds if isinstance(kinds, list) and kinds else [kinds]:
                if start is None or end is None or not isinstance(kind, str | int) or not str(kind).strip():
                    return None
                found.append(RawEntity(start, end, str(kind).strip(), mention))
    except (ValueError, TypeError, KeyError):
        return None
    is_pipelines = isinstance(value, list) and all(isinstance(item, dict) and "word" in item for item in value)
    are_tokens = is_pipelines and all(re.match("[BI]-.", entity.kind) for entity in found)
    return _joined_tokens(found, text) if are_tokens else found

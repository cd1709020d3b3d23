"""Chinese for the summaries and reports of format 5 and earlier, which stored finished English and no message ids.

sentences_zh.toml pairs the patterns, and is never extended. In a pattern, {n}, {m} and {k} stand for numbers, {a} to
{d} for words that stay as they are, {x}, {y} and {z} for phrases that are translated in turn, and (s) for a plural.
"""

import re
import tomllib
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib import resources
from typing import Any

from addnorm.core.messages import message

SENTENCE_KEYS = {"task_reason", "reason", "held_out", "network", "device", "predicts", "description", "finding"}
SENTENCE_KEYS |= {"place", "data", "warnings", "data_warnings"}  # Of a report's findings.
_GAPS = dict.fromkeys("nmk", r"-?[\d.,]+(?:e[+-]\d+)?%?") | dict.fromkeys("abcd", ".+?") | dict.fromkeys("xyz", ".*?")
_GAP = re.compile(r"\{(\w)\}|\(s\)")


@cache
def _phrases() -> list[tuple[str, str, str]]:
    """Return each pattern's longest fixed part, regular expression and Chinese, the most specific pattern first."""
    book = tomllib.loads(
        (resources.files("addnorm.store.migrations") / "sentences_zh.toml").read_text(encoding="utf-8")
    )
    phrases = []
    for english in sorted(book, key=lambda english: -len(_GAP.sub("", english))):
        parts = _GAP.split(english)
        gaps = [f"(?P<{name}>{_GAPS[name]})" if name else "s?" for name in parts[1::2]]
        pattern = "".join(re.escape(fixed) + gap for fixed, gap in zip(parts[::2], [*gaps, ""], strict=True))
        phrases.append((max(parts[::2], key=len), pattern, book[english]))
    return phrases


@lru_cache(maxsize=4096)  # Without it, a long list that is not known would be split in every possible way.
def in_chinese(text: str) -> str | None:
    """Return the Chinese for a stored English text, or None unless the patterns cover all of it."""
    if not text:
        return text
    for fixed, pattern, chinese in _phrases():
        if fixed in text and (match := re.fullmatch(pattern, text)):
            parts = match.groupdict()
            if all(in_chinese(part) is not None for name, part in parts.items() if name in "xyz"):
                return chinese.format(**{name: _part(name, part) for name, part in parts.items()})
    return None


def _part(name: str, part: str) -> str | None:
    return in_chinese(part) if name in "xyz" else re.sub(r"(?<=['\")]) and ([\d,]+) more$", r" 及另外 \1 个", part)


def with_chinese(value: Any, key: str = "") -> Any:
    """Return a stored summary or stored findings in which each known sentence with no message id is a message."""
    if isinstance(value, Mapping):
        return {name: with_chinese(part, name) for name, part in value.items()}
    if isinstance(value, list):
        return [with_chinese(part, key) for part in value]
    if key in SENTENCE_KEYS and type(value) is str and (chinese := in_chinese(value)):
        return message("stored-sentence", english=value, chinese=chinese)
    return value

"""Chinese for the summaries and reports of format 5 and earlier, which stored finished English and no message ids.

legacy_zh.toml pairs the patterns, and is never extended. In a pattern, {n}, {m} and {k} stand for numbers, {a} to {d}
for words that stay as they are, {x}, {y} and {z} for phrases that are translated in turn, and (s) for a plural ending.
"""

import re
import tomllib
from functools import cache, lru_cache
from importlib import resources

_GAPS = dict.fromkeys("nmk", r"-?[\d.,]+(?:e[+-]\d+)?%?") | dict.fromkeys("abcd", ".+?") | dict.fromkeys("xyz", ".*?")
_GAP = re.compile(r"\{(\w)\}|\(s\)")


@cache
def _phrases() -> list[tuple[str, str, str]]:
    """Return each pattern's longest fixed part, regular expression and Chinese, the most specific pattern first."""
    book = tomllib.loads((resources.files("addnorm.core.messages") / "legacy_zh.toml").read_text(encoding="utf-8"))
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

"""Read a sentence on each line, with each token's tag after a slash: `李/B-PER 雷/I-PER 来/O`."""

from pathlib import Path

from addnorm.core.errors import DataError, listing
from addnorm.core.messages import message
from addnorm.data.io.bio import OUTSIDE, Tag, parse_tag
from addnorm.data.io.formats.sentences import entity_rows
from addnorm.data.io.records import filled_lines, labelled_table
from addnorm.data.io.table import Table


def _tagged(word: str) -> tuple[str, Tag] | None:
    token, _, text = word.rpartition("/")
    return (token, tag) if token and (tag := parse_tag(text)) else None


def has_inline_tags(text: str) -> bool:
    words = [_tagged(word) for word in text[:5000].split()]
    prefixes = {word[1][0] for word in words if word}
    return words.count(None) <= 0.05 * len(words) and OUTSIDE in prefixes and len(prefixes) > 1


def inline_tag_table(text: str, path: Path) -> Table:
    """Return a table with a row per sentence: `text`, and `label` with its entities."""
    lines = {number: line.split() for number, line in filled_lines(text).items()}
    for number, words in lines.items():
        if bad := [word for word in words if not _tagged(word)]:
            raise DataError(message("tags-word-untagged", path=path, line=number, word=listing(bad[:1])))
    texts, entities, _ = entity_rows([list(filter(None, map(_tagged, words))) for words in lines.values()])
    return labelled_table(path, "token/TAG", lines, texts, entities)

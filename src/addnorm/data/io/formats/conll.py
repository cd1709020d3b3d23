"""Read CoNLL files: a token and its tag on each line, and an empty line after each sentence."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from addnorm.core.errors import DataError, listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.bio import Tag, parse_tag
from addnorm.data.io.formats.sentences import entity_rows
from addnorm.data.io.records import labelled_table
from addnorm.data.io.table import Table

SUFFIXES = (".conll", ".bio", ".iob", ".iob2", ".bioes", ".bmes", ".ner")
_SAMPLE_LINES, _LONGEST_TITLE = 2000, 3
_SENTENCE_ENDS = ("。", "！", "？", ".", "!", "?")

_Line = tuple[int, str, str]  # Line number, token and tag. The token and the tag are empty between sentences.


def _all_fields(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each line's number and fields, skipping comments. A sentence boundary has no fields."""
    for number, match in enumerate(re.finditer(r"([^\r\n]*)(?:\r\n?|\n|$)", text), 1):
        line = match[1].rstrip()
        fields = line.split("\t") if "\t" in line else re.split(" +", line)
        fields = fields[1:] if len(fields) > 2 and line[0] == " " and "\t" not in line else fields
        is_comment = line.startswith("#") and not parse_tag(fields[-1].strip()) and (len(fields) != 2 or line[1] == " ")
        if not line or line.startswith("-DOCSTART-"):
            yield number, []
        elif not (is_comment or re.match(r"# [\w.]+ = ", line)):
            yield number, [field.strip(" ") for field in fields]


def _fields(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield `_all_fields`, without the columns that follow the last column of tags, as in Universal NER's files."""
    head = [fields for _, fields in islice(_all_fields(text), _SAMPLE_LINES)]
    rows, end = [fields for fields in head if fields], None
    if [] in head[:-2] and 2 * sum(bool(parse_tag(fields[-1].strip())) for fields in rows) < len(rows):
        columns = enumerate(zip(*rows, strict=False), 1)
        end = max((n for n, cells in columns if n > 1 and "O" in cells and all(map(parse_tag, cells))), default=None)
    return ((number, fields[:end]) for number, fields in _all_fields(text))


def _head(text: str) -> list[list[str]]:
    return [fields for _, fields in islice(_fields(text), _SAMPLE_LINES) if fields and parse_tag(fields[-1].strip())]


def _is_numbered(head: list[list[str]]) -> bool:
    if len(head) < 2 or not all(len(fields) > 2 and re.fullmatch("[0-9]{1,9}", fields[0]) for fields in head):
        return False
    return all(int(after[0]) in (0, 1, int(before[0]) + 1) for before, after in pairwise(head))


def _lines(text: str) -> Iterator[_Line]:
    """Yield each line's number, token and tag, ignoring other columns. In a two-column file a token may hold spaces."""
    first = int(_is_numbered(head := _head(text)))
    has_two = 2 * sum(len(fields) == 2 for fields in head) >= len(head)
    for number, fields in _fields(text):
        *before, tag = fields or [""]
        token = " ".join(filter(None, before) if has_two else before[first : first + 1])
        yield number, '"' if token == '""""' else token or " " * bool(before), tag.strip()


def has_typed_tags(text: str) -> bool:
    return any(re.match("[BS][-_].", fields[-1]) for fields in _head(text))


def _note_columns(text: str, path: Path) -> None:
    if _is_numbered(head := _head(text)):
        notify(message("conll-numbered", path=path))
    if len(head) > 1 and all(len(fields) > 2 and parse_tag(fields[-2]) for fields in head):
        notify(message("conll-several-tags", path=path))


def is_conll(text: str) -> bool:
    """Return whether the first lines look like CoNLL: nearly all hold a short word and a tag, and some tags are O."""
    lines = [(token, parse_tag(tag)) for _, token, tag in islice(_lines(text), _SAMPLE_LINES) if tag]
    tagged = [(token, tag) for token, tag in lines if tag and len(token.split()) <= 1]
    if not tagged or len(tagged) < min(0.95 * len(lines), len(lines) - 1):
        return False
    prefixes = {tag[0] for _, tag in tagged if tag[1] != "ENTITY"}
    has_sentences = re.search(r"\S[ \t]*(\r\n?|\n)[ \t]*[\r\n]+\s*\S", text) or prefixes >= {"B", "I"}
    return "O" in prefixes and bool(has_sentences) and 1 <= np.median([len(token.strip()) for token, _ in tagged]) <= 8


def _sentences(text: str, path: Path) -> list[list[tuple[int, str, Tag]]]:
    sentences: list[list[tuple[int, str, Tag]]] = [[]]
    titles = 0
    for number, token, tag_text in _lines(text):
        if not tag_text:
            sentences += [[]] if sentences[-1] else []
        elif (tag := parse_tag(tag_text)) and (token or tag[1] != "ENTITY"):  # A lone I is a word that lacks its tag.
            sentences[-1].append((number, token or " ", tag))
        elif not sentences[0] and (titles := titles + 1) <= _LONGEST_TITLE:
            notify(message("conll-title", path=path, line=number))
        else:
            raise DataError(message("conll-bad-tag", path=path, line=number, tag=listing([tag_text])))
    return [sentence for sentence in sentences if sentence]


def conll_table(text: str, path: Path) -> Table:
    """Return a table with a row per sentence: `text`, and `label` with the entities as character spans in JSON."""
    sentences = _sentences(text, path)
    _note_columns(text, path)
    if len(sentences) == 1 and len(lines := sentences[0]) > _SAMPLE_LINES // 10:
        ends = [n + 1 for n, (_, token, tag) in enumerate(lines[:-1]) if token in _SENTENCE_ENDS and tag[0] == "O"]
        sentences = [lines[start:end] for start, end in zip([0, *ends], [*ends, len(lines)], strict=True)]
        notify(message("conll-cut", path=path, count=len(sentences)))
    texts, entities, repaired = entity_rows([[(token, tag) for _, token, tag in sentence] for sentence in sentences])
    if numbers := [sentences[row][token][0] for row, token in repaired]:
        notify(message("conll-repaired", path=path, count=len(numbers), line=numbers[0]))
    return labelled_table(path, "CoNLL", (sentence[0][0] for sentence in sentences), texts, entities)

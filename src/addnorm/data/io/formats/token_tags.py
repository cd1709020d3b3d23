"""Read tables with a sentence's tokens in one column and a tag for each token in another, as lists or as strings."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median
from typing import Any

import polars as pl

from addnorm.core.config import Settings
from addnorm.core.errors import DataError, listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.bio import OUTSIDE, Tag, parse_tag
from addnorm.data.io.formats.sentences import entity_rows, joined_sentences
from addnorm.data.io.table import Table, match_name

_SAMPLE_ROWS, _MOST_COLUMNS = 100, 20
_TAG_NAME = re.compile("tag|label|ner|标签", re.IGNORECASE)
_TOKEN_NAMES = ("tokens", "words")


def _items(cell: Any, separators: str = r"[\s\x02]") -> list[str]:
    """Return a cell's list, or its string split at spaces or at the STX character that PaddleNLP's files use."""
    if isinstance(cell, list):
        return [str(item) or " " for item in cell]
    return list(filter(None, re.split("\x02" if "\x02" in str(cell) else separators, str(cell or ""))))


def _tags(cell: Any) -> list[str]:
    return _items(cell, r"[\s,]")


def _tokens(cell: Any, count: int) -> list[str]:
    """Return a cell's tokens. A string with as many characters as it has tags has a tag for each character."""
    tokens = _items(cell)
    return list(cell) if len(tokens) != count and isinstance(cell, str) and len(cell) == count else tokens


def _are_bio(rows: list[list[str]]) -> bool:
    tags = [parse_tag(tag) for row in rows for tag in row]
    prefixes = {tag[0] for tag in tags if tag and tag[1] != "ENTITY"}
    return sum(map(bool, tags)) >= 0.9 * len(tags) and OUTSIDE in prefixes and len(prefixes) > 1


def _token_column(sample: Table, name: str, rows: list[list[str]]) -> str | None:
    """Return the column with a token for each of the tags in `rows`, or None if column `name` holds no such tags."""
    lengths, are_bio = [len(row) for row in rows if row], _are_bio(rows)
    # Other tags must repeat within rows: lists of labels do not, and nor do the words of a corrected text.
    are_repeated = sum(len(set(row)) for row in rows) < 0.75 * sum(lengths)
    if not lengths or (max(lengths) < 2 if are_bio else median(lengths) < 3):
        return None
    if not (are_bio or are_repeated or set(_TOKEN_NAMES) & set(sample.columns)):
        return None
    others = sorted((other for other in sample.columns if other != name), key=lambda x: bool(_TAG_NAME.search(x)))
    for other in sorted(others, key=lambda other: other not in _TOKEN_NAMES):
        pairs = [(cell, row) for cell, row in zip(sample.values(other), rows, strict=True) if row]
        fits = sum(len(_tokens(cell, len(row))) == len(row) for cell, row in pairs) >= 0.8 * len(pairs)
        if fits and (are_bio or other in _TOKEN_NAMES or len(set(lengths)) > 2):
            return other
    return None


def _find_columns(table: Table, expect: Sequence[str]) -> tuple[str, str] | None:
    """Return the names of the column of tokens and the column of tags, unless the caller wants other columns."""
    sample, wanted = table.head(_SAMPLE_ROWS), {match_name(name, table.columns) for name in expect} - {None}
    names = [name for name in reversed(table.columns) if table.raw(name).dtype in (pl.String, pl.List)]
    for name in sorted(names, key=lambda name: (name not in wanted, "ner" not in name.lower())):
        rows = [_tags(cell) for cell in sample.values(name)]
        is_candidate = _are_bio(rows) or (_TAG_NAME.search(name) and (name in wanted or not expect))
        if is_candidate and (tokens := _token_column(sample, name, rows)):
            return (tokens, name) if wanted <= {tokens, name, "text"} else None
    return None


def _meanings(table: Table, name: str, found: set[str], names: Sequence[str]) -> dict[str, Tag | None]:
    """Return what each tag stands for. A bare type, such as PER beside O, continues an entity of that type."""
    where, spelled = table.in_column(name), {tag: tag for tag in found}
    if all(re.fullmatch("-?[0-9]+", tag) for tag in found):
        if not names:
            raise DataError(message("tags-are-numbers", where=where))
        if unnamed := sorted(int(tag) for tag in found if not 0 <= int(tag) < len(names)):
            raise DataError(message("tags-unnamed-number", where=where, tag=unnamed[0], names=len(names)))
        spelled = {tag: names[int(tag)] for tag in found}
    if OUTSIDE not in map(str.upper, spelled.values()) and not all(map(parse_tag, spelled.values())):
        raise DataError(message("tags-not-entities", where=where, tags=listing(sorted(spelled.values()), 4)))
    has_prefixes = any("-" in tag and parse_tag(tag) for tag in spelled.values())
    return {tag: parse_tag(text) or (None if has_prefixes else ("I", text)) for tag, text in spelled.items()}


def _with_entities(table: Table, tokens: str, name: str, names: Sequence[str]) -> Table:
    rows = [_tags(cell) for cell in table.values(name)]
    meanings, sentences = _meanings(table, name, {tag for row in rows for tag in row}, names), []
    for row, (cell, tags) in enumerate(zip(cells := table.values(tokens), rows, strict=True)):
        words = _tokens(cell, len(tags))
        if tags and len(words) != len(tags):
            raise DataError(message("tags-unequal", where=table.where(row), tokens=len(words), tags=len(tags)))
        if bad := [tag for tag in tags if meanings[tag] is None]:
            raise DataError(message("tags-bad-tag", where=table.where(row), tag=listing(bad[:1])))
        parsed = [meanings[tag] or (OUTSIDE, "") for tag in tags] or [(OUTSIDE, "")] * len(words)
        sentences.append(list(zip(words, parsed, strict=True)))
    texts, entities, repaired = entity_rows(sentences)
    if repaired and any(tag and tag[0] == "B" for tag in meanings.values()):
        notify(message("conll-repaired", path=table.source, count=len(repaired), line=table.places[repaired[0][0]]))
    text = "text" if any(isinstance(cell, list) for cell in cells) else tokens
    table = table.with_column(text, pl.Series(texts, dtype=pl.String))
    return replace(
        table.with_values(name, (found if tags else None for found, tags in zip(entities, rows, strict=True))),
        read_as={**table.read_as, "format": message("format-token-tags")},
        metadata_columns=tuple(other for other in table.columns if other != text),
        default_target=name,
        written=dict,  # The entities' offsets count in the joined text.
    )


def adapt(table: Table, settings: Settings, expect: Sequence[str]) -> Table | None:
    """Return the table with the tokens joined into a text, and the tags as its entities. Token lists give `text`."""
    if len(table.columns) > _MOST_COLUMNS:
        return None
    if len(table.columns) > 1 and (found := _find_columns(table, expect)):
        return _with_entities(table, *found, settings.tag_names)
    tokens = next((name for name in _TOKEN_NAMES if name in table.columns), None)
    if tokens and "text" in expect and match_name("text", table.columns) is None:  # Sentences to predict.
        joined = joined_sentences([_items(cell) for cell in table.values(tokens)])
        return table.with_column("text", pl.Series([text for text, _ in joined], dtype=pl.String))
    return None


def with_stored_names(table: Table, metadata: Mapping[str, str]) -> Table:
    """Replace lists of numbered tags with the names that Hugging Face's `datasets` stores in a Parquet file."""
    for name in table.columns:
        with suppress(KeyError, TypeError, ValueError, pl.exceptions.PolarsError):
            if _TAG_NAME.search(name) and table.raw(name).dtype == pl.List:
                names = json.loads(metadata["huggingface"])["info"]["features"][name]["feature"]["names"]
                if OUTSIDE in names:
                    named = pl.element().replace_strict(dict(enumerate(names)))
                    table = table.with_column(name, table.raw(name).list.eval(named))
    return table

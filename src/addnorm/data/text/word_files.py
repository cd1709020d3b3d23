"""Reading the table `--words`: a column of terms beside a column of their types, or one column for each type."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from addnorm.core.config import Settings
from addnorm.core.errors import DataError, listing
from addnorm.core.files import user_path
from addnorm.core.messages import Message, message
from addnorm.core.notices import notify
from addnorm.data.io.categories import category_indices, category_keys, natural_order, usual_spellings
from addnorm.data.io.read import read_table
from addnorm.data.io.table import Table, name_number, plain_name
from addnorm.data.text.spans import first_named
from addnorm.data.text.word_list import WordList

_TERM_NAMES = (
    *("term", "terms", "word", "words", "entity", "name", "text", "phrase", "keyword"),
    *("词", "词语", "词条", "术语", "实体", "实体名称", "名称", "关键词", "词汇", "文本"),
)
_TYPE_NAMES = (
    *("type", "types", "label", "tag", "category", "class", "kind", "entity_type", "entity type"),
    *("类型", "类别", "标签", "分类", "实体类型", "实体类别"),
)
_MOST_TERMS, _LONGEST_TERM = 1_000_000, 100


def _known(cells: Iterable[str | None], types: list[str]) -> int:
    """Count the cells that name one of the types."""
    return int((category_indices(pl.Series(cells, dtype=pl.String), types) >= 0).sum()) if types else 0


def _type_column(table: Table, columns: list[str], types: list[str]) -> str | None:
    """Return the column of types: by its name, by the types of the marked rows, or as the only one that repeats."""
    if len(columns) < 2:
        return None
    if named := first_named(columns, _TYPE_NAMES):
        return named
    if _known(table.strings(best := max(columns, key=lambda name: _known(table.strings(name), types))), types):
        return best
    cells = {name: category_keys(table.strings(name)).drop_nulls() for name in columns}
    repeating = [name for name in columns if cells[name].n_unique() <= len(cells[name]) / 2]
    return repeating[0] if len(repeating) == 1 else None


def _split_at_spaces(lines: list[str], types: list[str]) -> list[tuple[str, str]]:
    """Return the pairs if all the lines are like `北京 LOC`, or like `北京 3 LOC` as in jieba's dictionaries."""
    found = [re.fullmatch(r"(.+?)(?:\s+\d+)?\s+(\S+)", line) for line in lines]
    pairs = [(one[1], one[2]) for one in found if one]
    are_chinese = not types and all(not term.isascii() for term, _ in pairs)  # In English, "Acme Inc" is one term.
    are_types = _known([kind for _, kind in pairs], types) > len(lines) / 2
    return pairs if len(pairs) == len(lines) and (are_chinese or are_types) else []


def _by_column(table: Table, columns: list[str], types: list[str]) -> list[tuple[str, str]]:
    """Return the (term, type) pairs of a table with no column of types."""
    is_nameless = any(name_number(name) for name in columns) or first_named(columns, _TERM_NAMES)
    are_types = _known(columns, types) or len({table.strings(name).count() for name in columns}) > 1
    if are_types and not is_nameless:
        return [(term, name) for name in columns for term in table.strings(name).drop_nulls()]
    if len(columns) == 1:
        lines = [*([] if is_nameless else columns), *table.strings(columns[0]).drop_nulls()]
        if pairs := _split_at_spaces(lines, types) or [(line, types[0]) for line in lines if len(types) == 1]:
            return pairs
    raise DataError(message("words-no-types", source=table.source, columns=listing(table.columns, 10)))


def _pairs(path: str, settings: Settings, types: list[str]) -> tuple[Table, list[tuple[str, str]]]:
    table = read_table(user_path(path), settings)
    columns = [name for name in table.columns if table.strings(name).str.contains(r"[^\d.,]").any()]
    if (of_types := _type_column(table, columns, types)) is None:
        return table, _by_column(table, columns, types)
    is_first_term = not first_named(table.columns, (*_TERM_NAMES, *_TYPE_NAMES)) and settings.header_row is None
    if is_first_term and _known([of_types], [*types, *table.strings(of_types).drop_nulls().unique()]):
        return _pairs(path, replace(settings, header_row=0), types)  # The file has no header.
    others = [name for name in columns if name != of_types]
    if not (of_terms := others[0] if len(others) == 1 else first_named(others, _TERM_NAMES)):
        raise DataError(message("words-no-terms", source=table.source, columns=listing(others, 10)))
    terms, kinds = table.strings(of_terms), table.strings(of_types)
    if (untyped := (terms.is_not_null() & kinds.is_null()).arg_true()).len():
        raise DataError(message("words-without-type", where=table.where(untyped[0]), count=len(untyped)))
    return table, [(term, kind) for term, kind in zip(terms, kinds, strict=True) if term]


def read_words(path: str, types: list[str]) -> WordList:
    """Read a word list. `types` are those of the marked rows, whose spelling the list's own then take."""
    table, pairs = _pairs(path, Settings(), types)
    if len(pairs) > _MOST_TERMS:
        raise DataError(message("words-too-many", source=table.source, count=len(pairs), most=_MOST_TERMS))
    if long := sum(len(term) > _LONGEST_TERM for term, _ in pairs):
        notify(message("words-too-long", source=table.source, count=long, most=_LONGEST_TERM))
    known = {plain_name(kind): kind for kind in types}
    spelling = usual_spellings(pl.Series([kind for _, kind in pairs], dtype=pl.String), Message(table.source))
    terms: dict[str, dict[str, None]] = defaultdict(dict)
    for term, kind in pairs:
        if len(term) <= _LONGEST_TERM:
            terms[known.get(plain_name(kind), spelling[kind])][term] = None
    new = sorted(set(terms) - set(types), key=natural_order)
    if not terms:
        raise DataError(message("words-none", source=table.source))
    if types and len(new) == len(terms):
        raise DataError(message("words-other-types", source=table.source, theirs=listing(new), ours=listing(types)))
    if types and new:
        notify(message("words-new-types", source=table.source, types=listing(new)))
    return WordList({kind: list(terms[kind]) for kind in sorted(terms, key=natural_order)})

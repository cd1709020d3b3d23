"""Reading the table `--words`: a column of terms beside a column of their types, or one column for each type."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import polars as pl

from addnorm.core.config import Settings
from addnorm.core.errors import DataError, listing
from addnorm.core.files import user_path
from addnorm.core.messages import Message, message
from addnorm.core.notices import notify
from addnorm.data.io.categories import category_keys, natural_order, usual_spellings
from addnorm.data.io.read import read_table
from addnorm.data.io.table import Table, name_number, plain_name
from addnorm.data.text.spans import first_named
from addnorm.data.text.word_list import WordList

_SURE_TERM_NAMES = (
    *("term", "terms", "word", "words", "entity", "text", "phrase", "keyword"),
    *("词", "词语", "词条", "术语", "实体", "实体名称", "名称", "关键词", "词汇", "文本"),
)
_TERM_NAMES = (*_SURE_TERM_NAMES, "name")  # `name` is also a type of entity.
_TYPE_NAMES = (
    *("type", "types", "label", "tag", "category", "class", "kind", "entity_type", "entity type"),
    *("类型", "类别", "标签", "分类", "实体类型", "实体类别"),
)
_NOTE_NAMES = ("note", "notes", "comment", "remark", "id", "no", "no.", "备注", "说明", "序号", "编号")
_MOST_TERMS, _LONGEST_TERM = 1_000_000, 100
_REPEATING_ROWS = 5  # A column of types that is this long repeats some of them.
# A term, perhaps a frequency as in jieba's dictionaries, and perhaps a type.
_TERM_AND_TYPE = re.compile(r"(.+?)(?:\s+\d+)?[\s,，:：]+([^\s\d,，:：][^\s,，:：]*)")
_FREQUENCY, _BETWEEN_TERMS = re.compile(r"\s+\d+$"), re.compile(r"\s*[、;；|]\s*")

Pairs = list[tuple[Any, str]]  # Each cell of terms, with its type.


def _known(cells: Iterable[str | None], types: list[str]) -> int:
    """Count the cells that name one of the types."""
    names = set(map(plain_name, types))
    return sum(plain_name(cell) in names for cell in cells if cell)


def _has_words(table: Table, name: str) -> bool:
    return bool(table.strings(name).str.contains(r"[^\d.,]").any())


def _type_column(table: Table, types: list[str]) -> str | None:
    """Return the column of types: by its name, by the types of the marked rows, or as the only one that repeats."""
    if len(table.columns) < 2 or _known(table.columns, types) > len(table.columns) / 2:
        return None
    if named := first_named(table.columns, _TYPE_NAMES):
        return named
    counts = {name: _known(table.strings(name), types) for name in table.columns}
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    cells = {name: category_keys(table.strings(name)).drop_nulls() for name in table.columns if _has_words(table, name)}
    repeating = [name for name, own in cells.items() if own.n_unique() <= len(own) / 2]
    return repeating[0] if len(repeating) == 1 else None


def _no_types(table: Table) -> DataError:
    return DataError(message("words-no-types", source=table.source, columns=listing(table.columns, 10)))


def _from_lines(table: Table, types: list[str]) -> Pairs:
    """Read one column: terms under their type, lines such as `北京 LOC`, or terms of the only marked type."""
    (name,), cells = table.columns, table.strings(table.columns[0]).drop_nulls().to_list()
    if _known([name], types):
        return [(cell, name) for cell in table.values(name)]
    is_header = name_number(name) or first_named(re.split(r"[\s,，:：]+", name), _TERM_NAMES)
    lines = cells if is_header else [name, *cells]
    pairs = [(found[1], found[2]) for line in lines if (found := _TERM_AND_TYPE.fullmatch(line))]
    are_chinese = not types and not any(term.isascii() for term, _ in pairs)  # In English, "Acme Inc" is one term.
    if len(pairs) == len(lines) and (are_chinese or _known((kind for _, kind in pairs), types) > len(lines) / 2):
        return pairs
    if len(types) != 1:
        raise _no_types(table)
    has_frequencies = all(_FREQUENCY.search(line) and not line.isascii() for line in lines)
    return [(_FREQUENCY.sub("", line) if has_frequencies else line, types[0]) for line in lines]


def _from_column_for_each_type(table: Table, types: list[str]) -> Pairs:
    columns = [name for name in table.columns if _known([name], types) or not first_named([name], _NOTE_NAMES)]
    cells = {name: [cell for cell in table.values(name) if cell is not None] for name in columns}
    is_one_record = len(table) == 1 and all(isinstance(own[0], list) for own in cells.values() if own)
    are_apart = len(table) >= _REPEATING_ROWS or len(set(map(len, cells.values()))) > 1 or is_one_record
    is_sure = _known(columns, types) or (are_apart and not first_named(columns, _SURE_TERM_NAMES))
    if not is_sure or any(map(name_number, columns)):
        raise _no_types(table)
    return [(cell, name) for name, own in cells.items() for cell in own]


def _pairs(path: str, settings: Settings, types: list[str]) -> tuple[Table, Pairs]:
    table = read_table(user_path(path), settings)
    if (of_types := _type_column(table, types)) is None:
        return table, (_from_lines if len(table.columns) == 1 else _from_column_for_each_type)(table, types)
    kinds = table.strings(of_types)
    if not (first_named(table.columns, (*_TERM_NAMES, *_TYPE_NAMES)) or name_number(of_types)):
        if _known([of_types], [*types, *kinds.drop_nulls().unique()]):
            return _pairs(path, replace(settings, header_row=0), types)  # The first row is a term too.
        if _known(kinds, types) < kinds.count():
            raise DataError(message("words-unclear-header", source=table.source, columns=listing(table.columns, 10)))
    others = [name for name in table.columns if name != of_types and not first_named([name], _NOTE_NAMES)]
    likely = [name for name in others if _has_words(table, name)] or others
    if not (of_terms := first_named(others, _TERM_NAMES) or (likely[0] if len(likely) == 1 else None)):
        raise DataError(message("words-no-terms", source=table.source, columns=listing(likely or table.columns, 10)))
    if (untyped := (table.strings(of_terms).is_not_null() & kinds.is_null()).arg_true()).len():
        raise DataError(message("words-without-type", where=table.where(untyped[0]), count=len(untyped)))
    return table, [(cell, kind) for cell, kind in zip(table.values(of_terms), kinds, strict=True) if cell is not None]


def _each_term(pairs: Pairs) -> list[tuple[str, str]]:
    """Split the cells that are lists, and all cells if most of them look like `北京、上海`."""
    are_joined = sum(bool(_BETWEEN_TERMS.search(str(cell))) for cell, _ in pairs) > len(pairs) / 2

    def terms(cell: Any) -> list[Any]:
        return cell if isinstance(cell, list) else _BETWEEN_TERMS.split(str(cell)) if are_joined else [cell]

    return [(term, kind) for cell, kind in pairs for one in terms(cell) if one and (term := str(one).strip())]


def read_words(path: str, types: list[str]) -> WordList:
    """Read a word list. `types` are those of the marked rows, whose spelling the list's own then take."""
    table, cells = _pairs(path, Settings(), types)
    pairs = _each_term(cells)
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
        raise DataError(message("words-empty", source=table.source))
    if types and len(new) == len(terms):
        raise DataError(message("words-other-types", source=table.source, theirs=listing(new), ours=listing(types)))
    if types and new:
        notify(message("words-new-types", source=table.source, types=listing(new)))
    return WordList({kind: list(terms[kind]) for kind in sorted(terms, key=natural_order)})

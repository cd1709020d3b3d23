"""The n-gram model as a graph: from code points, through hashes and TF-IDF, to its calibrated outputs.

The texts of a batch are one flat sequence, in which 0 ends a text or a word, and `owners` gives each element's row.
"""

# B rows, L longest length, T elements, G n-grams, F known n-grams, O outputs

import sys
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from addnorm.data.text.ngrams import MULTIPLIER, Tfidf
from addnorm.methods.graphs.builder import Graph, Value
from addnorm.methods.linear.ngrams import NgramModel

PREFIX = "ngrams."  # Of the names of the n-gram model's arrays in a graph.
_SPACE, _DROPPED = ord(" "), -1
_DOTTED_I, _DOT_ABOVE = ord("İ"), 0x307  # The one letter whose lower case is two characters.
_SIGMA, _FINAL_SIGMA = ord("Σ"), ord("ς")
_SIGN_BIT = np.iinfo(np.int64).min  # Adding it to hashes in int64 gives them the order that they have in uint64.


class _Flat(NamedTuple):
    points_T: Value
    owners_T: Value

    def replaced(self, *slots_T: Value) -> "_Flat":
        """Replace each element by those of its slots that are not `_DROPPED`."""
        graph = self.points_T.graph
        points_T = graph.Concat(*(one.new_axis() for one in slots_T), axis=1).reshape(-1)
        owners_T = graph.Expand(self.owners_T.new_axis(), [1, len(slots_T)]).reshape(-1)
        return _Flat(points_T.where(is_kept := points_T >= 0), owners_T.where(is_kept))


class _Sparse(NamedTuple):
    """The cells of a matrix that are not zero."""

    rows: Value
    columns: Value
    values: Value


@cache
def _characters() -> tuple[dict[int, int], list[int]]:
    """Return the lower case of each letter that has a case, and the white space, as Python knows them."""
    characters = list(map(chr, range(sys.maxunicode + 1)))
    lower = {ord(one): ord(one.lower()[0]) for one in characters if one.islower() or one != one.lower()}
    return lower, [ord(one) for one in characters if one.isspace()]


def _find(graph: Graph, known: Sequence[int], points_T: Value) -> tuple[Value, Value]:
    return graph.find(graph.constant(np.array(known, np.int32)).cast(np.int64), len(known), points_T)


def _shifted(graph: Graph, x_T: Value, offset: int) -> Value:
    """Return each element's neighbour at this offset, or 0 beyond the ends."""
    if offset < 0:
        return graph.Concat([0] * -offset, x_T, axis=0).slice(0, 0, offset)
    return graph.Concat(x_T, [0] * offset, axis=0).slice(0, offset) if offset else x_T


def _neighbours(graph: Graph, mask_T: Value) -> tuple[Value, Value]:
    """Return whether a mask is true before each element, and whether it is after it."""
    return _shifted(graph, marks_T := mask_T.cast(np.int64), -1) > 0, _shifted(graph, marks_T, 1) > 0


def _lowercased(graph: Graph, text: _Flat) -> _Flat:
    lower, points_T = _characters()[0], text.points_T
    places_T, has_case_T = _find(graph, list(lower), points_T)
    lower_T = graph.constant(np.array(list(lower.values()), np.int32))[places_T].cast(np.int64)
    follows_letter_T, precedes_letter_T = _neighbours(graph, has_case_T)
    lower_T = graph.Where(points_T.equals(_SIGMA) & follows_letter_T & ~precedes_letter_T, _FINAL_SIGMA, lower_T)
    dots_T = graph.Where(points_T.equals(_DOTTED_I), _DOT_ABOVE, _DROPPED)
    return text.replaced(graph.Where(has_case_T, lower_T, points_T), dots_T)


def _is_space(graph: Graph, text: _Flat) -> Value:
    return _find(graph, _characters()[1], text.points_T)[1]


def _as_words(graph: Graph, text: _Flat) -> _Flat:
    """Put a space on either side of each word, and a 0 between words."""
    in_word_T = ~_is_space(graph, text) & (text.points_T > 0)
    before_T, after_T = (graph.Where(in_word_T & ~one, _SPACE, _DROPPED) for one in _neighbours(graph, in_word_T))
    return text.replaced(before_T, graph.Where(in_word_T, text.points_T, 0), after_T)


def _with_single_spaces(graph: Graph, text: _Flat) -> _Flat:
    """Replace each run of white space by one space, and trim the texts."""
    follows_space_T, precedes_space_T = _neighbours(graph, is_space_T := _is_space(graph, text))
    points_T = graph.Where(is_space_T & precedes_space_T, _SPACE, text.points_T)
    text = text.replaced(graph.Where(is_space_T & follows_space_T, _DROPPED, points_T))
    follows_text_T, precedes_text_T = _neighbours(graph, text.points_T > 0)
    is_outer_T = _is_space(graph, text) & ~(follows_text_T & precedes_text_T)
    return text.replaced(graph.Where(is_outer_T, _DROPPED, text.points_T))


def _hashes(graph: Graph, points_BL: Value, by_word: bool) -> tuple[Value, Value]:
    """Return the row and the hash of every n-gram. Products wrap around in int64 as they do in uint64."""
    points_BL = graph.Pad(points_BL, [0, 0, 0, 1])
    owners_BL = graph.Expand(graph.arange(points_BL.size(0)).new_axis(), graph.Shape(points_BL))
    text = _lowercased(graph, _Flat(points_BL.reshape(-1), owners_BL.reshape(-1)))
    points_T, owners_T = _as_words(graph, text) if by_word else _with_single_spaces(graph, text)
    hashes_T, is_whole_T, found = graph.constant(0), graph.constant(True), []
    for offset in range(5 if by_word else 3):
        last_T = _shifted(graph, points_T, offset)
        hashes_T, is_whole_T = (hashes_T + last_T) * MULTIPLIER.astype(np.int64), is_whole_T & (last_T > 0)
        found.append((owners_T.where(is_whole_T), hashes_T.where(is_whole_T)))
    rows, hashes = zip(*found[-3:], strict=True)
    return graph.Concat(*rows, axis=0), graph.Concat(*hashes, axis=0)


def _sums(graph: Graph, count: Value, places_G: Value, values_G: Value) -> Value:
    return graph.ScatterElements(graph.full(0.0, count), places_G, values_G, reduction="add")


def _tfidf(graph: Graph, tfidf: Tfidf, points_BL: Value) -> _Sparse:
    (rows_G, hashes_G), width = _hashes(graph, points_BL, tfidf.by_word), len(tfidf.idf)
    known_F = graph.constant(tfidf.hashes.view(np.int64), PREFIX + "hashes") + _SIGN_BIT
    columns_G, is_known_G = graph.find(known_F, width, hashes_G + _SIGN_BIT)
    cells, _, _, counts = graph.node("Unique", (rows_G * width + columns_G).where(is_known_G), results=4)
    rows, columns, idf_F = cells / width, cells % width, graph.constant(tfidf.idf, PREFIX + "idf")
    values = (graph.Log(counts.cast(float)) + 1.0) * idf_F[columns].cast(float)
    return _Sparse(rows, columns, values / graph.Sqrt(_sums(graph, points_BL.size(0), rows, values * values))[rows])


def _compared(graph: Graph, a: _Sparse, b: _Sparse, width: int) -> list[_Sparse]:
    """Return min(a, b), |a - b|, and the terms of the cosine."""
    both = graph.Concat(*(one.rows * width + one.columns for one in (a, b)), axis=0)
    cells, _, places, _ = graph.node("Unique", both, results=4)
    first = _sums(graph, cells.size(0), places.slice(0, 0, a.rows.size(0)), a.values)
    second = _sums(graph, cells.size(0), places.slice(0, a.rows.size(0)), b.values)
    rows, columns = cells / width, cells % width
    smaller, gaps = graph.Min(first, second), graph.Abs(first - second)
    return [_Sparse(rows, columns, smaller), _Sparse(rows, columns, gaps), _Sparse(rows, columns * 0, first * second)]


def ngram_outputs(graph: Graph, model: NgramModel, texts: Sequence[Value]) -> Value:
    """Return (B, O), as `NgramModel.outputs` does, from the (B, L) code points of each text column."""
    tfidf, (weight, bias, one_vs_rest) = model.features.tfidf, model.linear
    parts, width = [_tfidf(graph, tfidf, points_BL) for points_BL in texts], len(tfidf.idf)
    if model.features.as_pair:
        parts = _compared(graph, parts[0], parts[1], width)
    weight_FO = graph.constant(weight, PREFIX + "weight")
    scores_BO = graph.full(graph.constant(bias, PREFIX + "bias").cast(float), texts[0].size(0), len(bias))
    for place, (rows, columns, values) in enumerate(parts):
        terms_GO = weight_FO[columns + place * width].cast(float) * values.new_axis()
        rows_GO = graph.Expand(rows.new_axis(), graph.Shape(terms_GO))
        scores_BO = graph.ScatterElements(scores_BO, rows_GO, terms_GO, reduction="add")
    if one_vs_rest:  # The logarithm of the sigmoid.
        scores_BO = graph.Min(scores_BO, 0.0) - graph.Log(graph.Exp(graph.Neg(graph.Abs(scores_BO))) + 1.0)
    prior_O = graph.constant(model.prior, PREFIX + "prior").cast(float)
    return (scores_BO - prior_O) * float(model.scale) + prior_O

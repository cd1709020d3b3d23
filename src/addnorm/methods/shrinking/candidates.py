"""The smaller forms of a model, among which `export` chooses."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from addnorm.core.messages import Message, message
from addnorm.core.notices import collect
from addnorm.data.io.table import Table
from addnorm.methods.cascade.predictor import Cascade, CascadePredictor, NgramPredictor
from addnorm.methods.predictor import Predictor
from addnorm.methods.shrinking.encoders import Shrinker, without_unreachable_tokens

_BLEND_SHARE, _MOST_BLEND_ROWS = 0.2, 400  # The rows that fit a smaller BERT's weight beside the n-gram model.


class Candidate(NamedTuple):
    predictor: Predictor
    precision: str
    changes: list[Message]


def _cascade_of(predictor: Predictor) -> Cascade | None:
    return getattr(predictor, "cascade", None)


def _with_weight(cascade: Cascade, weight: Any, kept: Any = slice(None)) -> Cascade:
    """Return the cascade with the n-grams `kept`, and these weights for them in float16."""
    ngrams, tfidf = cascade.ngrams, cascade.ngrams.features.tfidf
    features = replace(ngrams.features, tfidf=replace(tfidf, hashes=tfidf.hashes[kept], idf=tfidf.idf[kept]))
    linear = ngrams.linear._replace(weight=weight.astype(np.float16))
    return replace(cascade, ngrams=replace(ngrams, features=features, linear=linear))


def _around(predictor: Any, network: Any, **changes: Any) -> Predictor:
    """Return the predictor with another network, and any n-gram model in float16."""
    if not (cascade := _cascade_of(predictor)):
        return network
    cascade = _with_weight(cascade, cascade.ngrams.linear.weight)
    return replace(predictor, bert=network, cascade=replace(cascade, **changes))


def in_eight_bits(predictor: Any) -> Candidate:
    return Candidate(_around(predictor, without_unreachable_tokens(predictor.inner)), "int8", [])


def _ngram_bytes(predictor: Predictor) -> int:
    """Return the size of any n-gram model in a quantised bundle."""
    if not (cascade := _cascade_of(predictor)):
        return 0
    return sum(one.nbytes for one in cascade.arrays().values()) - cascade.ngrams.linear.weight.nbytes // 2


def ngrams_alone(predictor: Any, room: int) -> Candidate | None:
    """Return the n-gram model without BERT, with as many of the commonest n-grams as fit into so many bytes."""
    if not _cascade_of(predictor):
        return None
    ngrams, changes = predictor.cascade.ngrams, [message("shrunk-to-ngrams")]
    total, texts = len(idf := ngrams.features.tfidf.idf), len(ngrams.features.columns)
    if (count := min(total, total * room // _ngram_bytes(predictor))) < 1:
        return None
    kept = np.sort(np.argsort(idf, kind="stable")[:count])
    rows = [*(kept + total * place for place in range(texts)), np.arange(total * texts, ngrams.features.width)]
    cascade = replace(_with_weight(predictor.cascade, ngrams.linear.weight[np.concatenate(rows)], kept), threshold=None)
    changes += [message("shrunk-ngrams", count=count, total=total)] * (count < total)
    return Candidate(NgramPredictor(task=predictor.task, cascade=cascade), "float", changes)


def _blend_weights(teacher: CascadePredictor, student: Any, table: Table) -> tuple[float, float]:
    """Return the weights with which a smaller BERT and the n-gram model come nearest to the teacher's outputs."""
    cascade, rows = teacher.cascade, np.arange(len(table))
    theirs, ours = (one.forward(one.encode(table), rows, lambda _: None) for one in (teacher.bert, student))
    outputs = np.stack([ours, ngrams := cascade.ngrams.outputs(table), cascade.combine(theirs, ngrams)])
    outputs -= cascade.ngrams.prior
    if teacher.task.target_type == "category" and outputs.shape[2] > 1:  # A softmax ignores a row's mean.
        outputs -= outputs.mean(axis=2, keepdims=True)
    first, second = np.linalg.lstsq(outputs[:2].reshape(2, -1).T, outputs[2].ravel())[0].clip(0).tolist()
    return first, second


def smaller_network(predictor: Any, table: Table, room: int) -> Candidate | None:
    """Return the model with a network that fits into so many bytes beside any n-gram model. It learns from `table`."""
    if not getattr(predictor.inner.spec.preprocessor, "encoders", ()):
        fits = sum(one.numel() for one in predictor.network.parameters()) < room
        return in_eight_bits(predictor) if fits else None
    is_cascade = _cascade_of(predictor) is not None
    if is_cascade and predictor.cascade.threshold is None:  # No row goes to BERT.
        return None
    count = min(_MOST_BLEND_ROWS, round(_BLEND_SHARE * len(table))) * is_cascade
    blending, distilling = (table.take(rows) for rows in np.split(np.arange(len(table)), [count]))
    with collect(muted=True):
        shrinker = Shrinker.of(
            predictor.inner, distilling, predictor.cascade.ngrams.features.tfidf if is_cascade else None
        )
        if not (plan := shrinker.plan(room - _ngram_bytes(predictor))):
            return None
        network, changes = shrinker.shrunk(plan)
        weights = {"weights": _blend_weights(predictor, network, blending)} if count and plan.bits < 8 else {}
    return Candidate(_around(predictor, network, **weights), f"int{plan.bits}", changes)

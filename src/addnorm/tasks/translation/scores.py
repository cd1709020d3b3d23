"""BLEU and chrF from sacreBLEU, and what a translation model has to beat."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF
from sklearn.feature_extraction.text import TfidfVectorizer

from addnorm.metrics import Metrics
from addnorm.text.language import detect_language

HEADLINE = "chrf"  # BLEU is 0 for texts of under four words, however right they are.
_UNSPACED_FROM = 0.1  # Of the letters.
_MEMORY_CHARACTERS, _LONGEST_KEY, _CHUNK = 1_000_000, 300, 100


def choose_bleu_tokenizer(targets: pl.Series) -> str:
    """sacreBLEU's usual one splits at spaces, so it would take a whole Chinese clause for one word."""
    targets = targets.gather_every(1 + len(targets) // 5000)
    letters, han, others = (
        targets.str.count_matches(pattern).sum()
        for pattern in (r"\p{L}", r"\p{Han}", r"[\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
    )
    if int(others) > _UNSPACED_FROM * int(letters):
        return "char"
    return "zh" if int(han) > _UNSPACED_FROM * int(letters) else "13a"


def score(outputs: Sequence[str], references: Sequence[str], bleu_tokenizer: str) -> dict[str, Any]:
    """The `metrics`, and the `signatures` that say how sacreBLEU computed them."""
    scorers = {"bleu": BLEU(tokenize=bleu_tokenizer, force=True), "chrf": CHRF()}
    metrics: Metrics = {name: scorer.corpus_score(outputs, [references]).score for name, scorer in scorers.items()}
    metrics["exact_match"] = float(np.mean([ours == theirs for ours, theirs in zip(outputs, references, strict=True)]))
    return {"metrics": metrics, "signatures": {name: str(scorer.get_signature()) for name, scorer in scorers.items()}}


def nearest_targets(sources: pl.Series, targets: pl.Series, new: pl.Series) -> tuple[list[str], int]:
    """A translation memory: the target of the most similar known source. Also returns how many pairs it searched."""
    keys = sources.str.head(_LONGEST_KEY)
    stride = 1 + int(keys.str.len_chars().sum()) // _MEMORY_CHARACTERS
    keys, targets = keys.gather_every(stride), targets.gather_every(stride)
    ngrams = (1, 2) if detect_language(keys) == "Chinese" else (3, 4)
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=ngrams, sublinear_tf=True, dtype=np.float32)
    known, asked = vectorizer.fit_transform(keys).T.tocsr(), vectorizer.transform(new.str.head(_LONGEST_KEY))
    nearest = [(asked[start : start + _CHUNK] @ known).toarray().argmax(axis=1) for start in range(0, len(new), _CHUNK)]
    return targets.gather(np.concatenate(nearest)).to_list(), len(keys)

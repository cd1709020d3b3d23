"""BLEU and chrF from sacreBLEU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from addnorm.core.libraries import sacrebleu
from addnorm.tasks.metrics import Metrics

_UNSPACED_FROM = 0.1  # The share of letters from scripts without spaces above which BLEU needs another tokenizer.


def choose_bleu_tokenizer(targets: pl.Series) -> str:
    """Choose sacreBLEU's tokenizer. The default, 13a, would treat a whole Chinese clause as one word."""
    targets = targets.gather_every(1 + len(targets) // 5000)
    letters, han, others = (
        targets.str.count_matches(pattern).sum()
        for pattern in (r"\p{L}", r"\p{Han}", r"[\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
    )
    if int(others) > _UNSPACED_FROM * int(letters):
        return "char"
    return "zh" if int(han) > _UNSPACED_FROM * int(letters) else "13a"


def translation_scores(outputs: Sequence[str], references: Sequence[str], bleu_tokenizer: str) -> dict[str, Any]:
    """Return `metrics` (BLEU, chrF, exact match) and the `signatures` that record sacreBLEU's settings."""
    scorers = {"bleu": sacrebleu.BLEU(tokenize=bleu_tokenizer, force=True), "chrf": sacrebleu.CHRF()}
    metrics: Metrics = {name: scorer.corpus_score(outputs, [references]).score for name, scorer in scorers.items()}
    metrics["exact_match"] = float(np.mean([ours == theirs for ours, theirs in zip(outputs, references, strict=True)]))
    return {"metrics": metrics, "signatures": {name: str(scorer.get_signature()) for name, scorer in scorers.items()}}

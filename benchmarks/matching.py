"""`similar` beside character TF-IDF, before any training and after `fit --task match`.

    python benchmarks/matching.py DATA

The first text of each matching test pair looks for its second among those of all such pairs. This file computes the
scores. TF-IDF is scikit-learn's, and is given the best of several settings on the test pairs themselves.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from common import command, read
from sklearn.feature_extraction.text import TfidfVectorizer

import addnorm

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SETS = {  # Which pairs match, and the encoder.
    "afqmc": (pl.col("label") == "1", MULTILINGUAL),
    "ocnli": (pl.col("label") == "entailment", MULTILINGUAL),
    "stsb_en": (pl.col("score").cast(float) >= 4, "sentence-transformers/all-MiniLM-L6-v2"),
}
NGRAMS = [("char", (1, 1)), ("char", (1, 2)), ("char", (1, 3)), ("char_wb", (3, 5))]


class Pairs:
    def __init__(self, rows: pl.DataFrame) -> None:
        self.partners = defaultdict(set)
        for question, partner in rows.select("sentence1", "sentence2").iter_rows():
            self.partners[question].add(partner)
        self.questions, self.candidates = list(self.partners), sorted(set(rows["sentence2"]))

    def recalls(self, found: list[list[str]]) -> list[float]:
        """Return the recall at 1 and at 5, from each question's best candidates."""
        each = list(zip(self.partners.values(), found, strict=True))
        return [round(np.mean([bool(right & set(own[:top])) for right, own in each]).item(), 3) for top in (1, 5)]

    def by_tfidf(self) -> list[float]:
        scores = []
        for (analyzer, lengths), known in product(NGRAMS, [self.candidates, self.questions + self.candidates]):
            tfidf = TfidfVectorizer(analyzer=analyzer, ngram_range=lengths, sublinear_tf=True).fit(known)
            cosines = (tfidf.transform(self.questions) @ tfidf.transform(self.candidates).T).toarray()
            scores.append(self.recalls(np.array(self.candidates)[np.argsort(-cosines)[:, :5]].tolist()))
        return max(scores)

    def by_similar(self, model: str | Path, **settings: object) -> list[float]:
        found = addnorm.load(model).similar({"text": self.questions}, to={"text": self.candidates}, **settings)
        return self.recalls(found["match_text"].to_numpy().reshape(-1, 5).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*SETS, "trained"], default=[*SETS, "trained"])
    parser.add_argument("--time", default="10m")
    parser.add_argument("--out", type=Path, help="where to keep the trained model")
    options = parser.parse_args()
    tests = {name: Pairs(read(options.data, name, "test").filter(rule)) for name, (rule, _) in SETS.items()}
    for name in (name for name in SETS if name in options.only):
        pairs, encoder = tests[name], SETS[name][1]
        scores = {"encoder": pairs.by_similar(encoder, ngrams=False), "similar": pairs.by_similar(encoder)}
        print(name, json.dumps({"questions": len(pairs.questions), "tfidf": pairs.by_tfidf(), **scores}), flush=True)
    if "trained" in options.only:
        with tempfile.TemporaryDirectory() as folder:
            model, words = options.out or Path(folder, "model"), ["--task", "match", "--target", "sentence2"]
            _, seconds, peak = command(
                "fit", options.data / "afqmc/train.tsv", *words, "--time", options.time, "--out", model
            )
            scores = {
                "encoder": tests["afqmc"].by_similar(model, ngrams=False),
                "similar": tests["afqmc"].by_similar(model),
            }
        print("trained", json.dumps({"seconds": round(seconds), "peak_gb": round(peak, 1), **scores}))


if __name__ == "__main__":
    main()

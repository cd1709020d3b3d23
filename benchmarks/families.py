"""Released checkpoints of each family beside `transformers`: hidden states, sentence vectors and training speed.

    python benchmarks/families.py DATA

The comparison of sentence vectors needs the package sentence-transformers. Prints one JSON line per checkpoint.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import tasks
import torch
import transformers
from fine_tuning_peer import BATCH_SIZE, Peer, spread

import addnorm
from addnorm.core.config import Settings
from addnorm.data.io.read import read_table
from addnorm.methods.neural.timing import training_module
from addnorm.methods.profiles import profile_data
from addnorm.nn import Packed
from addnorm.pipeline.source import Source
from addnorm.train.step import Stepper

CHECKPOINTS = {
    "google-bert/bert-base-chinese": "waimai_10k",
    "FacebookAI/xlm-roberta-base": "waimai_10k",
    "FacebookAI/roberta-base": "clothing_reviews",
    "distilbert/distilbert-base-uncased": "clothing_reviews",
    "answerdotai/ModernBERT-base": "clothing_reviews",
}
SENTENCE_ENCODERS = ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "intfloat/e5-small-v2")
AWKWARD = [
    "Zoë's café (très bon) 😡😡 ＡＢＣ",
    "送餐太慢了，饭都凉了 iPhone15 𠮷",
    "A longer text than any window. " * 30 + "End",
]
ROWS = 3200


def texts_of(root: Path, name: str) -> list[str]:
    frame = read_table(next((root / name).glob("train.*")), Settings()).frame
    longest = max(frame, key=lambda column: column.str.len_chars().sum())
    return tasks.sample(longest.str.strip_chars().replace("", None).drop_nulls().to_frame(), ROWS).to_series().to_list()


@torch.inference_mode()
def state_difference(name: str, texts: list[str]) -> dict:
    """Return the largest difference from transformers, and that between transformers' two kinds of attention."""
    bert, tokenizer = addnorm.load_bert(name)
    theirs = transformers.AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    ours, real = tokenizer.encode(texts), theirs.attention_mask.bool()
    assert ours.flat.tolist() == theirs.input_ids[real].tolist()
    fused, plain = (
        transformers.AutoModel.from_pretrained(name, attn_implementation=kind)(**theirs).last_hidden_state[real]
        for kind in ("sdpa", "eager")
    )
    found = bert(Packed.of(map(ours.ids, range(len(texts)))))
    return {"states": (found - fused).abs().max().item(), "within_transformers": (plain - fused).abs().max().item()}


def step_ratio(name: str, texts: list[str], steps: int) -> float:
    """Return how many times as fast our step is, on the same length-grouped batches. All weights train, in fp32."""
    labels = np.arange(len(texts)) % 2
    peer, frame = Peer(name, texts, labels, "fp32"), pl.DataFrame({"text": texts, "label": labels})
    limit = int(peer.lengths.max())
    settings = Settings(base=name, freeze=0, batch_size=BATCH_SIZE, max_length=limit, precision="fp32", device="cpu")
    source = Source(data=frame, table=read_table(frame, settings), valid=frame[:10], settings=settings, on_cpu=True)
    module = training_module(*profile_data(source).make_plan())
    recipe = module.spec.candidate(module.size, settings).recipe
    stepper = Stepper(module.start_network().train(), module, recipe)

    def our_step(rows: np.ndarray) -> None:
        stepper.backward(stepper.passes(rows))
        stepper.update(1.0)

    batches, seconds = peer.batches(grouped=True), np.zeros(2)
    chosen = spread(batches, [peer.padded(rows) for rows in batches], steps)
    for place, rows in enumerate([chosen[0], *chosen]):  # The first step warms up.
        for side, step in enumerate((peer.train_step, our_step)):
            start = time.perf_counter()
            step(rows)
            seconds[side] += (time.perf_counter() - start) * (place > 0)
    return round(seconds[0] / seconds[1], 2)


def vector_differences(name: str, texts: list[str], scratch: Path) -> dict:
    """Compare `embed` with sentence-transformers, with the checkpoint's own pooling and with a copy that uses [CLS]."""
    from sentence_transformers import SentenceTransformer

    theirs = SentenceTransformer(name, device="cpu")
    own = float(np.abs(addnorm.load(name).embed(texts) - theirs.encode(texts)).max())
    theirs[1].pooling_mode = "cls"
    theirs.save(str(scratch))
    expected = SentenceTransformer(str(scratch), device="cpu").encode(texts)
    return {"mean": own, "cls": float(np.abs(addnorm.load(scratch).embed(texts) - expected).max())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, help="holds a folder per data set, with train.*")
    parser.add_argument("--steps", type=int, default=4, help="the training steps to time in each library")
    args = parser.parse_args()
    for name in SENTENCE_ENCODERS:
        with tempfile.TemporaryDirectory() as scratch:
            found = vector_differences(name, [*AWKWARD, *texts_of(args.root, "waimai_10k")[:20]], Path(scratch))
        print(json.dumps({"base": name, **found}), flush=True)
    for name, data in CHECKPOINTS.items():
        texts = texts_of(args.root, data)
        found = state_difference(name, [*AWKWARD, *texts[:3]])
        print(json.dumps({"base": name, **found, "step": step_ratio(name, texts, args.steps)}), flush=True)


if __name__ == "__main__":
    main()

"""Translation beside a plain `torch.nn.Transformer` of the same shape. Linux only, for the memory figure.

    python benchmarks/translation.py DATA ours --time 30m --out MODEL   fit and evaluate as a user does
    python benchmarks/translation.py DATA tune                          the peer's learning rates
    python benchmarks/translation.py DATA peer --minutes 30             the peer's test scores
    python benchmarks/translation.py DATA speed                         training tokens per second
    python benchmarks/translation.py DATA decode --out MODEL            beam search with the same weights

DATA holds train.tsv, dev.tsv and test.tsv. For `ours`, further flags go to `addnorm fit`. Each prints JSON lines.
"""

import argparse
import json
import resource
import time
import warnings
from collections import Counter
from pathlib import Path

import torch
import translation_peer as peer
from common import command

import addnorm
from addnorm.core.config import Settings
from addnorm.data.io.read import read_table
from addnorm.pipeline.attempt import hardware_for
from addnorm.pipeline.choose import choose
from addnorm.tasks.bleu import translation_scores
from addnorm.tasks.problem.source import Source
from addnorm.train.batching import BatchSampler
from addnorm.train.step import Stepper

BEAM, TURNS, TURN_SECONDS = 4, 4, 5
warnings.filterwarnings("ignore", message=".*nested tensor")


def report(**facts):
    print(json.dumps(facts), flush=True)


def prepared(args):
    settings = Settings.of({"target": args.target, "size": args.size or "mini", "device": "cpu", "precision": "fp32"})
    data, valid = args.data / "train.tsv", args.data / "dev.tsv"
    source = Source(data=data, table=read_table(data, settings), valid=valid, settings=settings, on_cpu=True)
    problem, method = choose(source)
    return problem, method, method.module(problem, hardware_for(method, settings))


def plain(config):
    torch.manual_seed(0)
    vocabularies = config.source_vocab_size or config.target_vocab_size, config.target_vocab_size
    return peer.Plain(*vocabularies, config.layers, config.width, config.heads, config.inner_width)


def test_sides(args, sides):
    table = read_table(args.data / "test.tsv", Settings())
    return table.strings(sides[0]).to_list(), table.strings(sides[1]).to_list()


def peer_translations(model, preprocessor, texts):
    sources = preprocessor.source_tokenizer.encode(texts)
    found = peer.translate(model, sources, [preprocessor.limit(len(ids)) for ids in sources], BEAM)
    return [preprocessor.target_tokenizer.decode(ids) for ids in found]


def ours(args, flags):
    task = ["--task", "translate", "--target", args.target, *(["--size", args.size] if args.size else [])]
    fit, seconds, memory = command("fit", args.data / "train.tsv", *task, *flags, "--out", args.out, "--overwrite")
    scores, _, decoding_memory = command("evaluate", args.out, args.data / "test.tsv")
    kept = ("network", "recipe", "epochs", "metrics", "baselines", "best_step", "estimated_seconds", "training_seconds")
    peaks = {"peak_gb": memory, "evaluate_peak_gb": decoding_memory}
    report(
        test=scores["metrics"], signatures=scores["signatures"], seconds=seconds, **peaks, **{k: fit[k] for k in kept}
    )


def tune(args):
    found, config, _ = prepared(args)
    for lr in (0.0005, 0.001, 0.002, 0.004):
        peer.train(model := plain(config), found.train.sources, found.train.targets, lr, steps=600)
        report(lr=lr, dev_loss=peer.valid_loss(model, found.valid.sources, found.valid.targets))


def train_peer(args):
    found, method, module = prepared(args)
    config = method.spec.config
    run = peer.train(
        model := plain(config), found.train.sources, found.train.targets, args.peer_lr, seconds=60 * args.minutes
    )
    texts, references = test_sides(args, found.sides)
    scores = translation_scores(
        peer_translations(model, module.spec.preprocessor, texts), references, found.task.bleu_tokenizer
    )
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    report(**run, epochs=run["tokens"] / int(found.train.lengths.sum()), peak_gb=memory, **scores)


def speed(args):
    """Whole steps, the optimiser included. All take turns, after one turn each that is not counted.

    The matched peer has our batch size, and like us no dropout inside attention or the feed-forward block.
    """
    found, method, module = prepared(args)
    config = method.spec.config
    peers = {"peer": plain(config), "matched": plain(config)}
    for layer in [*peers["matched"].core.encoder.layers, *peers["matched"].core.decoder.layers]:
        layer.dropout.p = layer.self_attn.dropout = getattr(layer, "multihead_attn", layer.self_attn).dropout = 0.0
    recipe = method.without_time_limit(module.size).recipe
    stepper = Stepper(method.start_network(found, module), module, recipe)
    order, step = BatchSampler(len(found.train), recipe.batch_size, 0), 0
    tokens, seconds = Counter(), Counter()
    for turn in range(TURNS + 1):
        began, work = time.perf_counter(), 0
        while (spent := time.perf_counter() - began) < TURN_SECONDS:
            stepper.backward(batches := stepper.passes(order.at(step), step))
            stepper.update(recipe.lr_factor(step))
            step, work = step + 1, work + sum(batch.work for batch in batches)
        runs = {"ours": {"tokens": work, "seconds": spent}}
        for name, batch in (("peer", peer.BATCH), ("matched", recipe.batch_size)):
            sides = found.train.sources, found.train.targets
            runs[name] = peer.train(peers[name], *sides, args.peer_lr, seconds=TURN_SECONDS, batch=batch)
        if turn:
            tokens.update({name: run["tokens"] for name, run in runs.items()})
            seconds.update({name: run["seconds"] for name, run in runs.items()})
    rates = {name: tokens[name] / seconds[name] for name in tokens}
    ratios = {name: rates["ours"] / rates[name] for name in peers}
    report(tokens_per_second=rates, ratios=ratios, batch_size=recipe.batch_size)


def with_our_weights(network):
    model, weights = plain(network.config), {}
    renames = {
        "source_tokens": "source",
        "target_tokens": "target",
        "encoder_norm": "encoder.norm",
        "decoder_norm": "decoder.norm",
        "after_attention.norm": "norm1",
        "after_cross_attention.norm": "norm2",
        "cross_attention": "multihead_attn",
        "attention": "self_attn",
        "qkv.": "in_proj_",
        ".out.": ".out_proj.",
        "feed_forward.up": "linear1",
        "feed_forward.down": "linear2",
    }
    for name, value in network.state_dict().items():
        name = name.replace("after_feed_forward.norm", "norm3" if name.startswith("decoder") else "norm2")
        for old, new in renames.items():
            name = name.replace(old, new)
        weights["core." * ("coder" in name) + name] = value
    weights.setdefault("source.weight", weights["target.weight"])
    del weights["positions.weight"]
    model.load_state_dict(weights)
    return model


def decode(args):
    """From texts to texts. The test file runs from short to long, so the peer's batches hold little padding."""
    model = addnorm.load(args.out, device="cpu")
    twin, (texts, _) = (
        with_our_weights(model.inference.predictor.network),
        test_sides(args, (*model.columns, model.target)),
    )
    sides = {
        "ours": lambda texts: model.predict(texts, beam=BEAM)["prediction"].to_list(),
        "peer": lambda texts: peer_translations(twin, model.inference.predictor.spec.preprocessor, texts),
    }
    outputs, rates = {}, {}
    for name, translate in sides.items():
        translate(texts[:64])
        began = time.perf_counter()
        outputs[name] = translate(texts)
        rates[name] = len(texts) / (time.perf_counter() - began)
    same = sum(first == second for first, second in zip(*outputs.values(), strict=True))
    report(sentences_per_second=rates, ratio=rates["ours"] / rates["peer"], same=same, sentences=len(texts))


def main() -> None:
    jobs = {"tune": tune, "peer": train_peer, "speed": speed, "decode": decode}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("job", choices=["ours", *jobs])
    parser.add_argument("--target", default="en")
    parser.add_argument("--out", type=Path, default=Path("translation-model"))
    parser.add_argument("--size", help="by default mini; for `ours`, what fit chooses")
    parser.add_argument("--peer-lr", type=float, default=0.0014)
    parser.add_argument("--minutes", type=float, default=30)
    args, flags = parser.parse_known_args()
    if args.job == "ours":
        ours(args, flags)
    else:
        jobs[args.job](parser.parse_args())


if __name__ == "__main__":
    main()

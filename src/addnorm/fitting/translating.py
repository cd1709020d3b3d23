"""`fit` for text pairs: choose a size, plan, train, and score against copying and a translation memory."""

import hashlib
import json
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from addnorm.analysis.findings import Findings, examine_translations
from addnorm.config import Settings, given_or
from addnorm.display import pages
from addnorm.fitting.command import repeat_command
from addnorm.fitting.running import Attempt, Trained, outcome, path_of
from addnorm.fitting.schedule import MOST_SCORED, full_recipe, plan_even_validations
from addnorm.io.table import Table
from addnorm.model.translation import TranslationModel
from addnorm.nn import Seq2Seq, Seq2SeqConfig
from addnorm.nn.alignment import align
from addnorm.notices import notify
from addnorm.tasks.translation import plan
from addnorm.tasks.translation.lesson import PairLesson
from addnorm.tasks.translation.scores import HEADLINE, nearest_targets, score
from addnorm.tasks.translation.survey import PairSurvey, survey_pairs
from addnorm.terminal import log
from addnorm.train.hardware import Hardware

_FEW_PAIRS = 5000  # With more, and sides that are not alike, training finds a better alignment on its own.


def pair_lesson(found: PairSurvey, settings: Settings) -> PairLesson:
    hardware = Hardware.choose(settings.device, settings.precision)
    return PairLesson(found.codec, found.train, found.valid, given_or(settings.label_smoothing, 0.1), hardware)


def starting_network(config: Seq2SeqConfig, lesson: PairLesson, seed: int) -> Seq2Seq:
    """It starts out predicting each token's frequency."""
    lesson.hardware.seed(seed)
    network = Seq2Seq(config)
    if lesson.codec.is_shared or len(lesson.train) < _FEW_PAIRS:
        align(network)
    counts = np.bincount(np.concatenate(lesson.train.targets), minlength=config.target_vocab_size) + 1
    network.output_bias.detach().copy_(torch.from_numpy(np.log(counts / counts.sum())))
    return network.to(lesson.hardware.device)


def _fingerprint(found: PairSurvey, config: Seq2SeqConfig) -> str:
    digest = hashlib.sha256(json.dumps(found.codec.stored(config), sort_keys=True).encode())
    for pairs in (found.train, found.valid):
        digest.update(np.concatenate([*pairs.sources, *pairs.targets]).astype("<i4").tobytes())
    return digest.hexdigest()


def _baseline_outputs(found: PairSurvey, rows: int) -> dict[str, tuple[str, list[str]]]:
    """Each baseline's description, and its outputs for the first validation rows."""
    known, new = found.train.table, found.valid.table.strings(found.codec.source)[:rows]
    nearest, searched = nearest_targets(known.strings(found.codec.source), known.strings(found.codec.target), new)
    sample = f" (of {searched:,})" * (searched < len(known))
    return {"copy": ("copy the source", new.to_list()), "nearest": (f"nearest training pair{sample}", nearest)}


def _compared(found: PairSurvey, outputs: dict[str, tuple[str, list[str]]], rows: int, ours: float) -> dict[str, Any]:
    references = found.valid.table.strings(found.codec.target)[:rows].to_list()
    scores = {name: score(texts[:rows], references, found.codec.bleu_tokenizer) for name, (_, texts) in outputs.items()}
    return {
        "signatures": scores["copy"]["signatures"],
        "baselines": {name: {"description": outputs[name][0], "metrics": scores[name]["metrics"]} for name in scores},
        "headline": HEADLINE,
        "not_beaten": [name for name in scores if scores[name]["metrics"][HEADLINE] >= ours < 100],
    }


def train_on_pairs(attempt: Attempt, table: Table, reason: str) -> Trained:
    job = attempt.job
    found = survey_pairs(table, reason, attempt.settings, attempt.valid)
    lesson = pair_lesson(found, attempt.settings)
    settings = plan.with_size(found, attempt.settings, on_cpu=lesson.hardware.device.type == "cpu")
    attempt, config = replace(attempt, settings=settings), plan.shape(found, settings)
    baselines = _baseline_outputs(found, settings.valid_rows or MOST_SCORED)  # First, so that the budget counts them.
    full = full_recipe(lesson, plan.defaults(found, config, settings), settings)
    schedule = attempt.schedule(
        lambda: _fingerprint(found, config),
        lesson.hardware,
        lambda: plan_even_validations(starting_network(config, lesson, 0), lesson, full, settings, job.clock),
    )

    recipe, facts = schedule.recipe, schedule.to_json(lesson)
    dropout = given_or(settings.dropout, plan.dropout_for(facts["epochs"]))
    network = starting_network(replace(config, dropout=dropout), lesson, settings.seed)
    facts["recipe"] |= {"size": settings.size, "dropout": dropout, "label_smoothing": lesson.label_smoothing}
    facts = {**found.to_json(), "network": plan.describe(config), **facts}
    if recipe.valid_rows < full.valid_rows:
        notify(f"To save time, validation scores {recipe.valid_rows:,} of the {full.valid_rows:,} pairs held out.")
    if job.verbose:
        log(pages.plan(facts))
    progress = attempt.train(network, lesson, recipe, "tokens", ["bleu", "chrf"]).progress

    data, target = path_of(job.data), {} if settings.target_file else {"target": found.codec.target}
    resolved = {"task": "translate", **target, **settings.given(), "steps": recipe.steps}
    summary = {
        **facts,
        **outcome(progress),
        **_compared(found, baselines, recipe.valid_rows, progress.best["metrics"][HEADLINE]),
        "command": data and repeat_command(["fit", data], path_of(attempt.valid), resolved),
    }
    model = TranslationModel(found.codec, network, summary, progress.history)

    def examine(_: float) -> Findings:
        rows, sides = found.valid.table.head(recipe.valid_rows), (found.codec.source, found.codec.target)
        outputs = model.predict(rows.strings(sides[0]), beam=1)["prediction"].to_list()
        return examine_translations(rows, sides, outputs, found.codec.bleu_tokenizer)

    return Trained(model, examine)

"""`pretrain`: from raw text to a BERT with its masked LM and next-sentence heads."""

import hashlib
import json
from dataclasses import asdict, replace
from typing import Any

import torch

from addnorm.analysis.findings import examine_corpus
from addnorm.config import Settings, given_or
from addnorm.corpus.reader import paths_in
from addnorm.display import corpus_pages
from addnorm.display.language import speaking
from addnorm.files import PathLike, user_path
from addnorm.fitting.command import repeat_command
from addnorm.fitting.running import Attempt, Job, Trained, outcome, path_of, run_job
from addnorm.fitting.schedule import Schedule, full_recipe, plan_even_validations
from addnorm.io.read import Data
from addnorm.metrics import Metrics
from addnorm.model import Model
from addnorm.model.language import LanguageModel
from addnorm.nn import Bert, BertPretrainer
from addnorm.nn.pretraining_init import grow_vocabulary, init_pretraining
from addnorm.notices import notify
from addnorm.progress import counting
from addnorm.store.bases import open_base
from addnorm.store.pretrained import HEAD_NAMES, load_pretrainer, warn_if_untrained
from addnorm.store.weights import build_with_weights
from addnorm.tasks.corpus_survey import CorpusSurvey, silently, survey_corpus
from addnorm.tasks.pretrain import CorpusLesson, unigram_log_shares, warn_if_guessing
from addnorm.tasks.pretrain_plan import pretraining_defaults
from addnorm.terminal import log
from addnorm.train.distributed import current_context
from addnorm.train.hardware import Hardware

_SHOWN = ("mlm_loss", "mlm_accuracy", "nsp_accuracy")


def corpus_lesson(found: CorpusSurvey, settings: Settings) -> CorpusLesson:
    hardware = Hardware.choose(settings.device, settings.precision)
    short_share = given_or(settings.short_share, 0.0 if found.base else 0.5)
    return CorpusLesson(found.train, found.valid, found.mlm, found.nsp, found.config.width, hardware, short_share)


def starting_network(found: CorpusSurvey, settings: Settings, hardware: Hardware) -> BertPretrainer:
    """Fresh masks on every pass already keep a model from learning its text by heart, so dropout is off."""
    dropout, base, tokenizer = settings.dropout or 0.0, found.base, found.cache.tokenizer
    config = replace(found.config, dropout=dropout, attention_dropout=dropout)
    hardware.seed(settings.seed)
    old = base and load_pretrainer(base, replace(config, vocab_size=base.config.vocab_size))
    if old and config.vocab_size > old.bert.config.vocab_size:
        grow_vocabulary(old, config.vocab_size, like=tokenizer.unk_id)
    network = BertPretrainer(old.bert if old else Bert(config), mlm=found.mlm, nsp=found.nsp)
    if network.mlm is not None:  # A new head starts out predicting each token's frequency.
        log_shares = torch.from_numpy(unigram_log_shares(found.training_counts, tokenizer.special_ids))
        network.mlm.bias.detach().fill_(log_shares.min())[: tokenizer.size] = log_shares
    if not (base and old):
        init_pretraining(network)
        return network.to(hardware.device)

    for head, title in HEAD_NAMES.items():
        is_wanted, theirs = getattr(found, head), getattr(old, head)
        if is_wanted and theirs is not None:
            warn_if_untrained(old, head, base.name)
            setattr(network, head, theirs)
        elif is_wanted:
            notify(f"{base.name} has no {title} head, so a new one is trained from random weights.")
        elif theirs is not None:
            notify(f"The {title} head of {base.name} is not trained here, so the new model is saved without it.")
    network.bert.freeze(settings.freeze or 0)
    return network.to(hardware.device)


def _fingerprint(found: CorpusSurvey) -> str:
    """A cache's name already stands for its text, its vocabulary and its cutting."""
    parts = [found.cache.folder.name, found.valid.cache.folder.name, asdict(found.config), found.mlm, found.nsp]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _not_beaten(metrics: Metrics, unigram: Metrics, pairs: int) -> list[str]:
    """Copying the unchanged tenth beats the unigram loss with no sense of context, so the hidden tokens must too."""
    failed = []
    if "mlm_loss" in unigram and (
        metrics["mlm_loss"] >= unigram["mlm_loss"] or metrics.get("mask_accuracy", 0) <= unigram["mlm_accuracy"] + 0.01
    ):
        failed.append("unigram")
    if metrics.get("nsp_accuracy", 2) <= 0.5 + max(1, pairs) ** -0.5:  # Two standard errors.
        failed.append("coin")
    return failed


def _plan(found: CorpusSurvey, lesson: CorpusLesson, settings: Settings, schedule: Schedule) -> dict[str, Any]:
    facts = schedule.to_json(lesson)
    facts["recipe"] |= {
        "layers": found.config.layers,
        "freeze": settings.freeze or 0,
        "short_share": lesson.short_share,
    }
    return {**found.to_json(), **facts}


def _comment_on_base(found: CorpusSurvey, before: Metrics) -> None:
    if found.base and found.config.layers < found.base.config.layers:
        notify(f"With only {found.config.layers} of its layers, {found.base.name} starts below its own scores.")
    elif found.base:
        warn_if_guessing(found.base.name, before, found.cache.tokenizer.size)


def _finished(
    name: str, found: CorpusSurvey, network: BertPretrainer, summary: dict[str, Any], history: list[dict[str, Any]]
) -> Model:
    """The same weights, in a network with the dropout that fine-tuning expects."""
    final = build_with_weights(
        lambda: BertPretrainer(Bert(found.config), mlm=found.mlm, nsp=found.nsp), network.state_dict()
    )
    trained_length = max(found.cache.cutting.max_length, found.base.trained_length if found.base else 0)
    return LanguageModel(name, final, found.cache.tokenizer, trained_length, summary, history)


def train_on_corpus(attempt: Attempt) -> Trained:
    job, settings, valid = attempt.job, attempt.settings, attempt.valid
    count = counting if job.verbose else silently
    with job.clock.paused():
        base = open_base(settings.base) if settings.base else None
    with current_context().main_first():
        found = survey_corpus(job.data, settings, base, valid, count)
    lesson = corpus_lesson(found, settings)
    if base:
        with job.clock.paused():
            base.fetch_weights()
    network = starting_network(found, settings, lesson.hardware)
    full = replace(full_recipe(lesson, pretraining_defaults(found, settings), settings), lean_order=True)
    schedule = attempt.schedule(
        lambda: _fingerprint(found),
        lesson.hardware,
        lambda: plan_even_validations(network, lesson, full, settings, job.clock, scored_first=True),
    )

    recipe = schedule.recipe
    if not current_context().is_main:
        attempt.train(network, lesson, recipe, "tokens", _SHOWN)  # Which ends its part in the job.
    plan = _plan(found, lesson, settings, schedule)
    if job.verbose:
        log(corpus_pages.plan(plan))
    with count("scoring", recipe.valid_rows, "examples") as tick:
        before = lesson.validate(network.eval(), recipe.valid_rows, tick)
    unigram = lesson.unigram_scores(found.training_counts, recipe.valid_rows)
    _comment_on_base(found, before.metrics)
    if job.verbose:
        log(corpus_pages.before(before.metrics, unigram))

    progress = attempt.train(network, lesson, recipe, "tokens", _SHOWN).progress

    paths, best = paths_in(job.data), progress.best
    resolved = {**settings.given(), "steps": recipe.steps}
    pairs = lesson.pair_count(recipe.valid_rows)
    worse = ["start"] if base and best["valid_loss"] >= before.loss else []
    summary = {
        **plan,
        "pairs": pairs,
        "before": before.metrics,
        **outcome(progress),
        "baselines": {"unigram": {"description": "token frequencies; a coin", "metrics": unigram}},
        "not_beaten": _not_beaten(best["metrics"], unigram, pairs) + worse,
        "command": paths and repeat_command(["pretrain", *paths], path_of(valid), resolved),
    }
    first = {"step": 0, "epoch": 0.0, "seconds": 0.0, "train_loss": None}
    first_scores = {"valid_loss": before.loss, "valid_error": before.error, "metrics": before.metrics}
    model = _finished(str(job.out or "the model"), found, network, summary, [first | first_scores, *progress.history])
    return Trained(model, lambda _: examine_corpus(summary, recipe.valid_rows))


def pretrain(
    corpus: Data,
    *,
    out: PathLike | None = None,
    valid: Data = None,
    resume: bool = False,
    overwrite: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Model:
    """Pre-train a BERT on raw text: a new one of some `size`, or further from a `base`.

    `corpus` is a path or a list of paths (text files, folders, `.gz` files, tables), or a table in memory such as
    `{"text": texts}`. The other arguments are those of `fit`; docs/reference.md lists the settings.
    """
    folder = None if out is None else user_path(out)
    job = Job(data=corpus, given=settings, valid=valid, out=folder, resume=resume, overwrite=overwrite, verbose=verbose)
    with speaking(settings.get("lang")):
        model = run_job(job, train_on_corpus)
        if verbose:
            log(corpus_pages.summary(model.summary))
    return model

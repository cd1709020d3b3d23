"""Which shortcuts fine-tuning takes, and that a run which took them can be repeated and resumed."""

import json
import shlex

import pytest
import torch
from conftest import (
    ctrl_c_at,
    make_entities,
    make_homes,
    make_questions,
    make_reviews,
    said,
    save_bert,
    training_of,
)
from hypothesis import given
from hypothesis import strategies as st

import addnorm
from addnorm import AddnormError
from addnorm.core.config import Settings
from addnorm.core.shapes import BertConfig
from addnorm.methods.finetune import presets as fine_tuning
from addnorm.methods.finetune.presets import CASCADE_PRESETS, SPAN_PRESETS, TEXT_PRESETS
from addnorm.methods.neural import timing as training
from addnorm.tasks.problem.source import Source
from addnorm.train import half_weights
from addnorm.train.budget import Speed

DATA = make_reviews(100)  # 80 rows train, in 10 epochs of 5 steps.
PRESETS = (*CASCADE_PRESETS.all, *SPAN_PRESETS.all)


@pytest.fixture(scope="module")
def deep_bert(tmp_path_factory):
    return save_bert(tmp_path_factory.mktemp("bases") / "deep", num_hidden_layers=12)


@pytest.fixture
def machine(monkeypatch):
    """Let the small base count as BERT-base, on a machine where a frozen layer takes this long for a step."""
    monkeypatch.setattr(fine_tuning, "_BERT_BASE", BertConfig(vocab_size=1, width=24, heads=4, inner_width=40))

    def taking(seconds, embeddings=0):
        def measure(network, *_):
            trained = [layer.attention.qkv.weight.requires_grad for layer in network.bert.encoder.layers]
            return Speed(step=seconds * (len(trained) + 2 * sum(trained)) + embeddings * trained[0], valid_row=1e-6)

        monkeypatch.setattr(training, "measure_speed", measure)
        monkeypatch.setattr(training, "estimate_speed", measure)

    return taking


def options_of(**given):
    return fine_tuning.FineTuneOptions.of(Settings(**given))


def fit(base, **options):
    return addnorm.fit(DATA, "label", base=base, device="cpu", few_labels=False, verbose=False, **options)


@pytest.mark.parametrize(
    ("seconds", "options", "expected"),
    [
        (1, {}, (8, 4, 50)),
        (1, {"quality": "fast"}, (4, 1, 50)),
        (9, {"quality": "best"}, (12, 0, 50)),  # Four and a half hours, and not cut to 30 minutes.
        (0.01, {}, (12, 0, 50)),  # 18 seconds need no shortcut,
        (0.01, {"quality": "balanced"}, (8, 4, 50)),  # unless one is asked for.
        (3, {}, (8, 4, 33)),
        (4, {}, (4, 1, 39)),
        (1, {"time": "1h"}, (12, 0, 50)),
        (1, {"time": "17m"}, (12, 4, 32)),
        (1, {"time": "5m"}, (4, 1, 26)),
        (1, {"time": "5m", "quality": "best"}, (12, 0, 7)),
        (1, {"time": "1h", "quality": "balanced"}, (8, 4, 50)),
        (1, {"time": "10m", "steps": 40}, (4, 1, 40)),
        (9, {"steps": 20}, (8, 4, 20)),
        (1, {"layers": 6}, (6, 3, 50)),
        (1, {"freeze": 10}, (12, 10, 50)),
        (1, {"pretrained": False}, (8, 0, 50)),
    ],
)
def test_the_recipe_follows_the_flags_and_the_machine(deep_bert, machine, monkeypatch, seconds, options, expected):
    machine(seconds)
    monkeypatch.setattr("addnorm.train.step.Stepper.backward", lambda *_: 1.0)
    monkeypatch.setattr("addnorm.train.step.Stepper.update", lambda *_: None)
    model = fit(deep_bert, **options)
    recipe, layers = model.summary["recipe"], model.network.bert.encoder.layers
    assert (recipe["layers"], recipe["freeze"], recipe["steps"]) == expected
    assert (len(layers), sum(not layer.attention.qkv.weight.requires_grad for layer in layers)) == expected[:2]


REVIEWS = make_reviews(2600)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (REVIEWS, (6, 4, 1)),  # The n-grams leave BERT 2,000 of the rows.
        (REVIEWS.with_columns(other=make_reviews(2600, 1)["review"]), (12, 6, 1)),
        (make_reviews(4000).with_columns(title=make_reviews(4000, 1)["review"]), (6, 4, 1)),
        (make_entities(2600), (9, 8, 4)),
        (make_questions(2600), (12, 6, 2)),
    ],
    ids=["text", "pair", "title and text", "entities", "answers"],
)
def test_each_kind_of_input_has_its_own_default(deep_bert, machine, data, expected):
    machine(0.1)
    training = training_of(data, base=deep_bert)
    chosen = training.method.without_time_limit(size := training.module.size)
    assert (chosen.options.layers, chosen.options.freeze, size.epochs(chosen.recipe)) == expected


@given(st.integers(1, 24), st.none() | st.integers(1, 24), st.none() | st.integers(0, 24), st.sampled_from(PRESETS))
def test_a_shortcut_keeps_what_the_user_gave_and_fits_the_base(depth, layers, freeze, shortcut):
    layers = layers and min(layers, depth)
    freeze = freeze and min(freeze, layers or depth)
    config = BertConfig(vocab_size=1, layers=depth)
    spelt = shortcut.resolved(config, options_of(layers=layers, freeze=freeze, lr=0.5, dropout=0.3), 1e-4, 1)
    assert spelt.freeze <= spelt.layers <= depth and (spelt.lr, spelt.dropout) == (0.5, 0.3)
    assert layers in (None, spelt.layers)
    assert spelt.freeze < spelt.layers if freeze is None else spelt.freeze == freeze


@pytest.mark.parametrize(
    ("layers", "width", "expected"),
    [(24, 1024, (16, 8)), (12, 768, (8, 4)), (8, 768, (8, 4)), (12, 384, (12, 4)), (2, 128, (2, 0))],
)
def test_a_smaller_base_takes_fewer_shortcuts(layers, width, expected):
    config = BertConfig(vocab_size=1, layers=layers, width=width, inner_width=4 * width)
    assert TEXT_PRESETS.all[TEXT_PRESETS.index("balanced", config)].depths(layers, options_of()) == expected


@pytest.mark.parametrize("flags", [[], ["--time", "40m"]])
def test_the_printed_command_and_a_resumed_run_need_no_clock(deep_bert, machine, run, tmp_path, flags):
    DATA.write_csv("reviews.csv")
    words = ["fit", "reviews.csv", "--base", deep_bert, "--device", "cpu", "--steps", 12, *flags]
    machine(1)
    result = run(*words, "--out", "first", "--json")
    assert ("full fine-tuning" if flags else "keep 8 of the base's 12 layers, and train the top 4") in result.stderr
    with ctrl_c_at(5):
        addnorm.fit("reviews.csv", base=deep_bert, device="cpu", steps=12, time="40m" if flags else None, out="resumed")
    machine(9 if flags else 0.001)
    assert run(*words, "--out", "resumed", "--resume").exit_code == 0
    assert run(*shlex.split(json.loads(result.stdout)["command"])[1:], "--out", "repeated").exit_code == 0
    assert (
        len({(tmp_path / name / "weights.safetensors").read_bytes() for name in ("first", "resumed", "repeated")}) == 1
    )


def test_a_network_that_does_not_beat_the_ngrams_says_so_first(deep_bert, machine, run):
    machine(1)
    DATA.write_csv("reviews.csv")
    words = ["fit", "reviews.csv", "--base", deep_bert, "--steps", 6, "--device", "cpu", "--set", "ngrams=false"]
    first = run(*words, "--verbose").stdout.splitlines()[0]
    assert "does not beat" in first and "n-gram baseline" in first and "--quality best" in first


def test_compare_varies_the_quality(deep_bert, machine):
    machine(0.001)
    options = {"base": deep_bert, "steps": 2, "seeds": 2, "device": "cpu", "verbose": False}
    named = addnorm.compare(DATA, vary={"quality": ["fast", "balanced"]}, **options)["variants"]
    spelt = addnorm.compare(DATA, vary={"layers": [4, 8], "freeze": [1, 4]}, quality="fast", **options)["variants"]
    losses = [[one["histories"][0][0]["valid_loss"] for one in variants] for variants in (named, spelt[::3])]
    assert losses[0] == losses[1] and len(set(losses[0])) == 2


def test_varying_one_side_of_the_shape_leaves_the_other_alone(deep_bert, machine):
    machine(0.001)
    options = {"base": deep_bert, "steps": 2, "device": "cpu", "verbose": False}
    varied = addnorm.compare(DATA, vary={"freeze": [2, 8]}, seeds=2, **options)["variants"][0]["histories"][0]
    assert varied[0]["valid_loss"] == addnorm.fit(DATA, freeze=2, quality="best", **options).history[0]["valid_loss"]


def test_a_recipe_that_proves_too_slow_gives_way_to_the_next(deep_bert, machine):
    machine(1, embeddings=100)
    recipe = fit(deep_bert, steps=10, time="10m").summary["recipe"]
    assert (recipe["layers"], recipe["freeze"]) == (12, 2)


@pytest.mark.parametrize(("epochs", "expected"), [(1, (0, 1e-4)), (2, (0, 1e-4)), (3, (0.1, 4e-5))])
def test_only_a_short_run_goes_without_dropout_and_at_a_higher_rate(epochs, expected):
    spelt = TEXT_PRESETS.balanced.resolved(BertConfig(vocab_size=1), options_of(), 4e-5, epochs)
    assert (spelt.dropout, spelt.lr) == expected


def test_a_short_run_of_two_layers_doubles_the_rate_again():
    assert CASCADE_PRESETS.balanced.resolved(BertConfig(vocab_size=1), options_of(), 4e-5, 1).lr == 2e-4


def test_a_gpu_takes_no_shortcut(deep_bert, machine, monkeypatch):
    machine(1)
    monkeypatch.setattr("addnorm.pipeline.choose.Source", lambda **given: Source(**given | {"on_cpu": False}))
    summary = fit(deep_bert, steps=10).summary
    assert (summary["quality"], summary["recipe"]["layers"], summary["recipe"]["freeze"]) == ("best", 12, 0)


def test_english_gets_a_small_base_unless_the_best_is_asked_for():
    data = {"text": [f"the film was number {n} on my list of good ones" for n in range(40)], "label": ["a", "b"] * 20}
    bases = [addnorm.inspect(data, quality=quality)["base"] for quality in (None, "fast", "Best")]
    assert bases == ["intfloat/e5-small-v2", "intfloat/e5-small-v2", "google-bert/bert-base-uncased"]


def test_a_quality_that_does_not_apply_or_exist_is_named():
    assert said(addnorm.inspect(make_homes(50), "price", quality="fast")["warnings"], "'quality' has no effect")
    with pytest.raises(AddnormError, match="fast, balanced, best"):
        addnorm.inspect(DATA, quality="good")


@pytest.mark.parametrize("options", [{"freeze": 1}, {"freeze": 0, "accumulate": 2}])
def test_lasting_bf16_weights_train_as_autocast_does(tiny_bert, monkeypatch, options):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True})
    plain = fit(tiny_bert, steps=4, lr=0.01, **options).network.state_dict()
    monkeypatch.setattr(half_weights, "_LARGE", 900)
    calls, original = [], half_weights._accumulate_gradient
    monkeypatch.setattr(half_weights, "_accumulate_gradient", lambda *args: calls.append(original(*args)))
    torch.testing.assert_close(fit(tiny_bert, steps=4, lr=0.01, **options).network.state_dict(), plain)
    assert calls

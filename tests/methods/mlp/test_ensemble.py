"""The default table model."""

import json

import numpy as np
import polars as pl
import pytest
import torch
from conftest import ctrl_c_at, make_homes, problem_of, said
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from sklearn import metrics

import addnorm
from addnorm import AddnormError
from addnorm.data.tabular.knots import ExactValues, choose_knots, value_slots
from addnorm.data.tabular.probes import roughness_of
from addnorm.nn.ensemble import Ensemble, PiecewiseLinear

SMALL = {"members": 4, "hidden": [16], "verbose": False}
FEATURES = st.lists(st.floats(-8, 8, width=32), min_size=1, max_size=60).map(np.float32)


def network(**changes):
    torch.manual_seed(0)
    shape = {"members": 3, "ramps": 2, "embedding": 2, "hidden": [7, 5], "dropout": 0.0, **changes}
    made = Ensemble(columns=(2, 1, 1), slots=(4, 3), outputs=4, output_activation="none", **shape)
    made.numbers.set_knots([torch.tensor([-1.0, 0, 2]), torch.tensor([0.0, 1])], 0.4)
    torch.nn.init.normal_(made.values.weight)
    return made.double().requires_grad_(False)


def test_each_member_is_its_own_numpy_mlp():
    made = network().eval()
    numbers, slots, values = torch.randn(6, 2).double(), torch.randint(4, (6, 1)), torch.randint(3, (6, 1))
    weights = {name: value.numpy() for name, value in made.state_dict().items()}
    expected = []
    for member in range(3):
        lines = made.numbers(numbers).numpy()[:, member::3].reshape(-1, 6).T
        dictionary_entities = [weights["categories.weight"][slots[:, 0]], weights["values.weight"][values[:, 0]]]
        x = np.hstack([lines, *(part[:, member::3] for part in dictionary_entities)])
        for name in ("layers.0", "layers.1", "head"):
            weight, bias = (np.split(weights[f"{name}.{part}"], 3)[member] for part in ("weight", "bias"))
            x = x @ weight.T + bias if name == "head" else np.maximum(x @ weight.T + bias, 0)
        expected.append(x)
    np.testing.assert_allclose(made.each(numbers, slots, values), expected, atol=1e-12)
    np.testing.assert_allclose(made(numbers, slots, values), np.mean(expected, axis=0), atol=1e-12)


def test_dropout_keeps_the_mean():
    made = network(hidden=[9], dropout=0.4)
    row = torch.ones(1, 2).double(), torch.zeros(1, 1).long(), torch.zeros(1, 1).long()
    noisy = made.train().each(*(part.expand(40_000, -1) for part in row))
    assert noisy.std(dim=1).min() > 0.01
    np.testing.assert_allclose(noisy.mean(dim=1, keepdim=True), made.eval().each(*row), atol=0.01)


@given(FEATURES, st.integers(1, 12))
def test_an_embedding_is_straight_between_its_knots(feature, ramps):
    knots = choose_knots(feature, ramps)
    assert set(knots) <= set(feature) and 1 <= len(knots) <= ramps + 1 and knots[0] == feature.min()
    line = PiecewiseLinear(1, ramps, 1).double()
    line.set_knots([torch.from_numpy(knots).double()], 0.4)
    x = np.linspace(knots[0], knots[-1], 50, dtype=np.float64)
    at_knots, between = (line(torch.tensor(at).double()[:, None]).detach().flatten() for at in (knots, x))
    np.testing.assert_allclose(between, np.interp(x, knots, at_knots), atol=1e-6)


@given(FEATURES, FEATURES)
def test_exact_values_are_looked_up_as_in_a_dict(known, cells):
    values = sorted(set(known.tolist()))
    slots = value_slots(np.column_stack([cells, cells]), [ExactValues(0, values), ExactValues(1, values)])
    places = [{value: 2 + column * len(values) + n for n, value in enumerate(values)} for column in (0, 1)]
    assert slots.tolist() == [[places[0].get(cell, 0), places[1].get(cell, 1)] for cell in cells.tolist()]


@pytest.mark.parametrize("noise", [0.05, 1, 30])
def test_roughness_is_the_share_of_the_spread_that_is_noise(noise):
    rng = np.random.default_rng(0)
    numbers, slots = rng.normal(size=(1500, 3)).astype(np.float32), rng.integers(0, 3, (1500, 1))
    signal = numbers[:, 0] + np.sin(numbers[:, 1]) + (slots[:, 0] == 1)
    found = roughness_of(numbers, slots, signal + rng.normal(0, noise, 1500))
    assert found == pytest.approx(noise / np.hypot(noise, signal.std()), abs=0.04)


def test_numbers_that_work_as_codes_are_learnt_by_their_exact_value(tmp_path):
    rng = np.random.default_rng(0)
    fee, size, effect = rng.integers(0, 400, 5000), rng.integers(0, 400, 5000), rng.normal(size=400)
    data = pl.DataFrame({"fee": fee, "size": size, "y": effect[fee] + size / 400 + rng.normal(0, 0.1, 5000)})
    addnorm.fit(data[:4000], "y", out=tmp_path / "m", steps=150, **SMALL)
    assert [one["feature"] for one in json.loads((tmp_path / "m/model.json").read_bytes())["inputs"]["exact"]] == [0]
    assert addnorm.load(tmp_path / "m").evaluate(data[4000:])["metrics"]["rmse"] < 0.3


def test_scouts_never_learn_from_validation_rows_and_the_others_do(tmp_path):
    data = make_homes(200)
    is_held = pl.int_range(200).is_in(problem_of(data, target="price").valid.rows)
    changed = data.with_columns(price=pl.when(is_held).then(pl.col("price") * 2).otherwise("price"))
    heads = []
    for name, rows in (("a", data), ("b", changed)):
        options = {"steps": 10, "clip": 0, **SMALL}
        assert addnorm.fit(rows, "price", out=tmp_path / name, **options).summary["scouts"] == 2
        heads.append(load_file(tmp_path / name / "weights.safetensors")["head.weight"])
    assert (heads[0] == heads[1]).all(axis=1).tolist() == [True, True, False, False]


def test_with_a_split_by_time_only_members_that_saw_the_latest_rows_predict():
    data = make_homes(200).with_columns(day=pl.int_range(200) + 0.5)
    model = addnorm.fit(data, "price", split_by_time="day", steps=10, **SMALL)
    before, bias = model.predict(data)["prediction"], model.network.head.bias.detach()
    bias[: model.summary["scouts"]] += 1
    assert model.summary["scouts"] == 1 and model.predict(data)["prediction"].equals(before)
    bias[-1] += 1
    assert (model.predict(data)["prediction"] > before).all()


def test_no_member_learns_from_a_validation_file_and_its_scores_are_the_models():
    data, valid = make_homes(200), make_homes(50, 1)
    first, second = (addnorm.fit(data, "price", valid=rows, steps=10, **SMALL) for rows in (valid, make_homes(9, 2)))
    assert torch.equal(first.network.head.weight, second.network.head.weight)
    assert first.summary["metrics"] == pytest.approx(first.evaluate(valid)["metrics"], rel=1e-4)


def coin_tosses(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 6))
    chance = 1 / (1 + np.exp(2 - 1.5 * x[:, 0]))
    return pl.DataFrame(x).with_columns(y=pl.Series(np.where(rng.random(rows) < chance, "yes", "no"))), chance


def test_an_overtrained_model_is_calibrated(tmp_path):
    (test, chance), out = coin_tosses(4000, 2), tmp_path / "m"
    options = {"valid": coin_tosses(2000, 1)[0], "steps": 200, "validate_every": 200, "dropout": 0, **SMALL}
    addnorm.fit(coin_tosses(300, 0)[0], "y", out=out, **options)
    predicted = addnorm.load(out).predict(test)
    yes, no = predicted["probability_yes"].to_numpy(), predicted["probability_no"].to_numpy()
    losses = [metrics.log_loss(test["y"], 1 / (1 + (no / yes) ** factor)) for factor in (0.7, 1, 1.4)]
    assert losses[1] == min(losses) < 1.35 * metrics.log_loss(test["y"], chance)
    assert load_file(out / "weights.safetensors")["confidence"] < 0.7


@pytest.mark.parametrize("network", [{"members": 2}, {"norm": "none"}], ids=["ensemble", "plain"])
@pytest.mark.parametrize(("weights", "share"), [(None, 0.2), ("balanced", 0.5), ("YES=12", 0.75), ({"no": 0.25}, 0.5)])
def test_class_weights_tilt_the_probabilities_as_bayes_rule_says(network, weights, share):
    data = {"x": ["a", "b"] * 250, "y": ["yes"] * 100 + ["no"] * 400}
    options = {"steps": 200, "lr": 0.03, "batch_size": 500, "hidden": [8], "dropout": 0, "verbose": False, **network}
    options["weight_decay"] = 0
    model = addnorm.fit(data, "y", valid=data, class_weight=weights, **options)
    assert model.predict(["a", "b"])["probability_yes"].to_list() == pytest.approx([share] * 2, abs=0.02)
    assert model.summary["headline"] == ("macro_f1" if weights else "accuracy")


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("price", {"class_weight": "balanced"}, "suits classes"),
        ("city", {"class_weight": "南京=2"}, "'南京', which is no class"),
        ("city", {"class_weight": "北京=-1"}, "yes=5,no=1"),
        ("city", {"members": 4, "norm": "batch"}, "one plain MLP"),
    ],
)
def test_settings_that_cannot_work_are_refused(target, options, message):
    with pytest.raises(AddnormError, match=message):
        addnorm.fit(make_homes(50), target, **options)


def test_time_buys_members_and_the_run_resumes_and_repeats_with_them(run, tmp_path, notices):
    make_homes(60).write_csv(tmp_path / "homes.csv")
    flags = ["fit", "homes.csv", "--target", "price", "--steps", 30, "--set", "hidden=4", "--time", "1h", "--json"]
    with ctrl_c_at(15):
        addnorm.fit("homes.csv", "price", steps=30, hidden=[4], time="1h", out="a", verbose=False)
    assert said(notices, "room for 64 members")
    command = json.loads(run(*flags, "--out", "a", "--resume").stdout)["command"]
    assert "members=64" in command
    run(*command.split()[1:], "--out", "b")
    assert (tmp_path / "a/weights.safetensors").read_bytes() == (tmp_path / "b/weights.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("values", "task", "steps"), [(2, "classify", 250), (10, "classify", 360), (10, "regress", 300)]
)
def test_the_schedule_is_the_one_in_the_docs(values, task, steps):
    data = {"x": np.linspace(0, 1, 40), "y": np.arange(40) % values}
    assert addnorm.fit(data, "y", task=task, members=2, hidden=[], verbose=False).history[-1]["step"] == steps


def test_a_few_epochs_get_small_batches_and_the_printed_command_keeps_them(run, tmp_path):
    make_homes(320).write_csv("homes.csv")
    summary = addnorm.fit("homes.csv", "price", epochs=2, out="a", **SMALL).summary
    assert (summary["recipe"]["batch_size"], summary["recipe"]["steps"]) == (32, 20)
    run(*summary["command"].split()[1:], "--out", "b")
    assert (tmp_path / "a/weights.safetensors").read_bytes() == (tmp_path / "b/weights.safetensors").read_bytes()


def test_one_wild_value_leaves_the_other_rows_their_resolution():
    x = np.random.default_rng(0).uniform(0.5, 1.5, 400)
    model = addnorm.fit({"x": np.append(x, 1e9), "y": np.append(10 * x, 10)}, "y", steps=150, **SMALL)
    assert model.predict([0.7, 1.0, 1.3])["prediction"].to_list() == pytest.approx([7, 10, 13], abs=0.5)


@pytest.mark.parametrize("columns", [["area"], ["city"], ["one"], ["area", "one", "none", "day", "city"]], ids=str)
@pytest.mark.parametrize("shape", [{"members": 1}, {"hidden": []}], ids=str)
def test_odd_tables_and_shapes_train(columns, shape):
    day = pl.date(2024, 1, 1) + pl.duration(days="age")
    data = make_homes(33).with_columns(one=1, none=None, day=day).select(*columns, "price")
    types = {"one": "number"} if "one" in columns else None
    model = addnorm.fit(data, "price", types=types, steps=3, verbose=False, **shape)
    assert model.predict(data)["prediction"].is_between(5e5, 3e6).all()


def test_held_out_rows_do_not_lower_the_training_loss():
    """A network that has learnt nothing guesses the mean, so its squared error is the target's variance."""
    model = addnorm.fit(make_homes(400), "price", valid_share=0.5, members=2, steps=1, lr=1e-9, verbose=False)
    assert model.history[0]["train_loss"] == pytest.approx(1, abs=0.1)

"""The loop: accumulation, the optimiser, early stopping, precision, budgets and resuming."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time

import pytest
import torch
from conftest import make_homes, make_reviews, said, training_of

import addnorm
from addnorm import AddnormError
from addnorm.methods.mlp.training import EnsembleModule
from addnorm.methods.neural import text
from addnorm.methods.neural import timing as training
from addnorm.store.checkpoint import CheckpointDir
from addnorm.train import hardware, state
from addnorm.train.budget import Speed
from addnorm.train.loop import Trainer


def fit(data, target, **options):
    return addnorm.fit(data, target, verbose=False, device=options.pop("device", "cpu"), **options)


def stepper(base, **given):
    return training_of(make_reviews(60), target="label", base=base, dropout=0, precision="fp32", **given).stepper()


def weights(folder):
    return (folder / "weights.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("given", "pass_tokens"), [({"batch_size": 3, "accumulate": 4}, 1000), ({"batch_size": 11}, 1)]
)
def test_accumulated_gradients_equal_those_of_one_mean_loss(tiny_bert, monkeypatch, given, pass_tokens):
    rows, whole = torch.arange(11).numpy(), stepper(tiny_bert, batch_size=11, device="cpu")
    (batch,) = whole.passes(rows)
    truth = torch.tensor(whole.module.problem.train.truth[batch.targets]).float()
    loss = torch.nn.BCEWithLogitsLoss()(whole.network(*batch.inputs)[:, 0], truth)
    loss.backward()
    monkeypatch.setattr(text, "_CPU_PASS_TOKENS", pass_tokens)
    parts = stepper(tiny_bert, device="cpu", **given)
    assert len({len(batch.targets) for batch in parts.passes(rows)}) > 1
    assert parts.backward(parts.passes(rows)) == pytest.approx(loss.item())
    torch.testing.assert_close(*([p.grad for p in s.network.parameters()] for s in (parts, whole)))


def test_updates_equal_a_plain_adamw_loop_with_clipping(tiny_bert, monkeypatch):
    options = {"lr": 1e-3, "head_lr": 1e-2, "weight_decay": 0.5, "clip": 0.01, "device": "cpu"}
    plain = stepper(tiny_bert, **options)
    monkeypatch.setattr("addnorm.train.step._LARGE_TABLE", 10)
    ours = stepper(tiny_bert, **options)
    assert ours.network.bert.embeddings.tokens.sparse and not plain.network.bert.embeddings.tokens.sparse
    groups = [
        {"params": [p], "lr": 0.5 * (1e-2 if "head" in name else 1e-3), "weight_decay": 0.5}
        | ({"weight_decay": 0} if "bias" in name or "norm" in name else {})
        for name, p in plain.network.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups)
    for rows in torch.arange(24).view(3, 8).numpy():
        ours.backward(ours.passes(rows))
        ours.update(0.5)
        optimizer.zero_grad()
        plain.backward(plain.passes(rows))
        assert torch.nn.utils.clip_grad_norm_(plain.network.parameters(), 0.01) > 0.01
        optimizer.step()
    torch.testing.assert_close(ours.network.state_dict(), plain.network.state_dict(), atol=2e-5, rtol=0)


def test_layers_and_freeze(tiny_bert):
    before = addnorm.load_bert(tiny_bert)[0].state_dict()
    after = fit(make_reviews(60), "label", base=tiny_bert, layers=2, freeze=1, steps=3).network.bert.state_dict()
    changed = {name for name in after if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if name.startswith(("encoder.layers.1.", "pooler."))}
    assert not any("layers.2." in name for name in after)


def test_early_stopping_keeps_the_best_weights_and_batchnorm_statistics():
    train, valid = make_homes(80), make_homes(40, 1)
    valid = valid.with_columns(valid["price"].reverse())
    model = fit(train, "price", valid=valid, norm="batch", epochs=50, patience=4)
    errors = [entry["metrics"]["rmse"] for entry in model.history]
    assert len(errors) == errors.index(min(errors)) + 5 < 50
    assert model.evaluate(valid)["metrics"]["rmse"] == pytest.approx(min(errors))


def test_a_text_model_keeps_its_most_accurate_weights(tiny_bert):
    valid = make_reviews(100, 1)
    valid = valid.with_columns(valid["label"].clone().scatter(range(30), "好评"))  # Wrong labels punish confidence.
    settings = {"epochs": 8, "lr": 3e-3, "patience": 0, "validate_every": 5, "ngrams": False}
    model = fit(make_reviews(400), "label", valid=valid, base=tiny_bert, **settings)
    accuracies, losses = ([entry["metrics"][name] for entry in model.history] for name in ("accuracy", "log_loss"))
    assert model.evaluate(valid)["metrics"]["accuracy"] == max(accuracies) > accuracies[0]
    assert model.summary["metrics"]["log_loss"] == min(
        b for a, b in zip(accuracies, losses, strict=True) if a == max(accuracies)
    )


def test_bf16_trains_where_the_hardware_has_it_and_falls_back_elsewhere(tiny_bert, monkeypatch, notices):
    def trained(features, **options):
        monkeypatch.setattr(hardware.torch.cpu, "get_capabilities", lambda: features)
        return fit(make_reviews(60), "label", base=tiny_bert, steps=4, dropout=1e-12, **options)

    half, full = trained({"amx_bf16": True}), trained({}, precision="bf16")
    assert half.summary["device"].endswith("bf16") and full.summary["device"].endswith("fp32")
    assert 0 < abs(half.history[0]["train_loss"] - full.history[0]["train_loss"]) < 0.01
    assert said(notices, "no bf16 hardware")


@pytest.mark.skipif(hardware.choose_device("auto").type == "cpu", reason="needs a GPU")
def test_a_model_trained_on_a_gpu_predicts_the_same_on_a_cpu(tiny_bert, tmp_path):
    data = make_reviews(100)
    model = fit(data, "label", base=tiny_bert, steps=10, device="auto", out=tmp_path / "m")
    on_cpu = addnorm.load(tmp_path / "m", device="cpu").predict(data)["confidence"].to_list()
    assert model.predict(data)["confidence"].to_list() == pytest.approx(on_cpu, abs=1e-3)


def test_the_seed_decides_the_weights_and_the_callers_generator_is_left_alone(tmp_path):
    for name, seed, outside in [("a", 1, 0), ("b", 1, 5), ("c", 2, 0)]:
        before = torch.manual_seed(outside).get_state()
        fit(make_homes(60), "price", steps=8, seed=seed, out=tmp_path / name)
        assert torch.equal(torch.get_rng_state(), before)
    assert weights(tmp_path / "a") == weights(tmp_path / "b") != weights(tmp_path / "c")


@pytest.fixture
def slow_machine(monkeypatch):
    monkeypatch.setattr(training, "measure_speed", lambda *_: Speed(step=60.0, valid_row=0.01))
    monkeypatch.setattr(training, "estimate_speed", training.measure_speed)


def test_a_cpu_run_plans_for_half_an_hour_and_says_how_to_ask_for_more(slow_machine, notices):
    steps = fit(make_homes(100), "price").summary["recipe"]["steps"]
    assert 24 <= steps <= 27
    assert said(notices, "default of 30 minutes", "--time")
    assert fit(make_homes(100), "price", steps=45).summary["recipe"]["steps"] == 45
    with pytest.raises(AddnormError, match="45 steps need about"):
        fit(make_homes(100), "price", steps=45, time="10m")


def test_a_budget_is_a_whole_schedule_that_the_printed_command_repeats(slow_machine, run, tmp_path):
    make_homes(100).write_csv("my homes.csv")
    flags = ["--target", "price", "--type", "age=category", "--set", "hidden=8,8", "--device", "cpu"]
    summary = json.loads(run("fit", "my homes.csv", *flags, "--time", "10m", "--out", "a", "--json").stdout)
    assert summary["recipe"]["steps"] == 8
    words = shlex.split(summary["command"])
    assert "--time" not in words
    assert run(*words[1:], "--out", "b").exit_code == 0
    assert weights(tmp_path / "a") == weights(tmp_path / "b")


def test_a_long_validation_file_does_not_eat_the_budget(monkeypatch, notices):
    monkeypatch.setattr(training, "measure_speed", lambda *_: Speed(step=10.0, valid_row=0.5))
    recipe = fit(make_homes(3000), "price", valid=make_homes(2000, 1), time="10m").summary["recipe"]
    assert recipe["steps"] > 20 and recipe["valid_rows"] < 200
    assert said(notices, "of the 2,000 rows held out")


def test_a_finished_model_is_not_passed_off_as_a_resumed_run(homes_model):
    with pytest.raises(AddnormError, match="no unfinished run"):
        fit(make_homes(50), "age", out=homes_model, resume=True)


def interrupted(monkeypatch, data, target, step, **options):
    """Press Ctrl-C during the given step."""
    original = Trainer._step

    def pressing(self):
        if self.state.progress.step == step - 1:
            signal.raise_signal(signal.SIGINT)
        original(self)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_step", pressing)
        fit(data, target, **options)


@pytest.mark.parametrize("step", [7, 10, 20], ids=["mid-epoch", "epoch end", "last step"])
@pytest.mark.parametrize("kind", ["table", "text"])
def test_resuming_gives_the_weights_of_an_unbroken_run(tiny_bert, tmp_path, monkeypatch, kind, step):
    data, target = (make_homes(100), "price") if kind == "table" else (make_reviews(100), "label")
    options = {"steps": 20, "batch_size": 16, **({"norm": "batch"} if kind == "table" else {"base": tiny_bert})}
    whole = fit(data, target, out=tmp_path / "whole", **options)
    interrupted(monkeypatch, data, target, step, out=tmp_path / "broken", **options)
    assert not (tmp_path / "broken").exists()
    steps_taken, original = [], Trainer._step
    monkeypatch.setattr(Trainer, "_step", lambda *args: steps_taken.append(original(*args)))
    resumed = fit(data, None, out=tmp_path / "broken", resume=True)
    assert len(steps_taken) == 20 - step
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")
    assert [e["train_loss"] for e in resumed.history] == [e["train_loss"] for e in whole.history]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken", "whole"]


def test_patience_and_the_best_weights_carry_over(tmp_path, monkeypatch):
    valid = make_homes(40, 1)
    options = {"valid": valid.with_columns(valid["price"].reverse()), "epochs": 50, "patience": 4}
    whole = fit(make_homes(80), "price", out=tmp_path / "whole", **options).summary
    interrupted(monkeypatch, make_homes(80), "price", whole["last_step"] - 2, out=tmp_path / "broken", **options)
    resumed = fit(make_homes(80), "price", out=tmp_path / "broken", resume=True, **options).summary
    assert (resumed["last_step"], resumed["baselines"]) == (whole["last_step"], whole["baselines"])
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_a_killed_process_resumes_to_the_same_weights(run, tmp_path):
    make_homes(300).write_csv("homes.csv")
    words = ["fit", "homes.csv", "--target", "price", "--steps", "300", "--device", "cpu", "--set", "patience=0"]
    words += ["--set", "members=2", "--set", "hidden=16"]
    process = subprocess.Popen(
        [sys.executable, "-m", "addnorm", *words, "--out", "a", "--set", "checkpoint_every=0.05"]
    )
    while process.poll() is None and not (tmp_path / "a.checkpoint/state.safetensors").exists():
        time.sleep(0.005)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert "--resume" in run("predict", "a", "homes.csv").stderr
    warnings = json.loads(run(*words, "--out", "a", "--resume", "--set", "checkpoint_every=1m", "--json").stdout)[
        "warnings"
    ]
    assert said(warnings, "Resuming from step") and not said(warnings, "from step 0")
    run(*words, "--out", "b")
    assert weights(tmp_path / "a") == weights(tmp_path / "b")


def test_a_different_run_is_not_resumed_and_the_checkpoint_survives(tmp_path, monkeypatch):
    data, out = make_homes(100), tmp_path / "m"
    interrupted(monkeypatch, data, "price", 3, out=out, steps=9, seed=3)
    saved = CheckpointDir(out).state_file.read_bytes()
    attempts = [
        (data, {}, "--resume"),
        (data, {"resume": True, "seed": 0}, "began with seed 3"),
        (data.with_columns(data["area"].clone().scatter(0, 1.0)), {"resume": True}, "differs"),
        (data.drop("price"), {"overwrite": True}, "no column"),
    ]
    for frame, options, message in attempts:
        with pytest.raises(AddnormError, match=message):
            fit(frame, "price", out=out, **options)
    with CheckpointDir(out).locked():
        with pytest.raises(AddnormError, match="Another process"):
            fit(data, "price", out=out, resume=True)
        assert CheckpointDir(out).state_file.read_bytes() == saved


def test_a_full_disk_keeps_the_last_checkpoint_and_training_goes_on(tmp_path, monkeypatch, notices):
    def filling(tensors, path, metadata):
        path.write_bytes(b"part")
        raise OSError("No space left on device")

    data, out = make_homes(100), tmp_path / "m"
    interrupted(monkeypatch, data, "price", 3, out=out, steps=9)
    with monkeypatch.context() as patch:
        patch.setattr(state, "save_file", filling)
        interrupted(monkeypatch, data, "price", 6, out=out, resume=True, checkpoint_every=1e-3)
    fit(data, "price", out=out, resume=True)
    assert said(notices, "could not be written")
    assert said(notices, "Resuming from step 3") and not said(notices, "Resuming from step 6")


@pytest.mark.parametrize(("fault", "message"), [("nan", "--lr"), ("memory", "--batch-size")])
def test_a_failure_stops_with_a_remedy_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch, fault, message):
    def failing(self, outputs, batch):
        if not CheckpointDir(tmp_path / "m").state_file.exists():
            return original(self, outputs, batch)
        return {"rows": outputs.sum() * torch.nan if fault == "nan" else torch.empty(2**60).sum()}

    original = EnsembleModule.loss
    with monkeypatch.context() as patch, pytest.raises(AddnormError, match=message):
        patch.setattr(EnsembleModule, "loss", failing)
        fit(make_homes(100), "price", out=tmp_path / "m", steps=30, checkpoint_every=1e-3)
    assert not (tmp_path / "m").exists()
    assert fit(make_homes(100), "price", out=tmp_path / "m", resume=True).summary["last_step"] == 30

"""The model folder."""

import io
import json
import pickle
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import polars as pl
import pytest
import torch
from conftest import RELEASED, close_records, make_homes, make_reviews

import addnorm
from addnorm import AddnormError
from addnorm.methods.neural import runtime
from addnorm.store.saved import Saved

STORED = sorted(path.parent for path in RELEASED.glob("*/*/*.json") if path.stem in ("model", "bundle"))
FOLDERS = [folder for folder in STORED if (folder / "model.json").exists()]
UNFINISHED = sorted(RELEASED.glob("*/unfinished*"))
PICKLES = sorted(RELEASED.glob("*/estimators/*.pickle"))
# The kind of a mixed model's table or of a second encoder is never read, and every key of `seen` has a default.
UNCHECKED = [("inputs", "table", "kind"), ("inputs", "second", "kind"), ("inputs", "reference", "seen")]


def expected_of(folder):
    return json.loads((folder / "expected.json").read_bytes())


def each_that_recorded(key):
    folders = [folder for folder in STORED if key in expected_of(folder)]
    assert folders
    return pytest.mark.parametrize("folder", folders, ids=lambda path: f"{path.parent.name}/{path.name}")


def assert_holds(found, recorded, slack=1e-4, place="the result"):
    """Everything that a release recorded is still there, within rounding. Later releases may add keys."""
    if isinstance(recorded, dict):
        assert recorded.keys() <= found.keys(), place
        for key, part in recorded.items():
            assert_holds(found[key], part, slack, f"{place}[{key!r}]")
    elif isinstance(recorded, list):
        assert len(found) == len(recorded), place
        for index, part in enumerate(recorded):
            assert_holds(found[index], part, slack, f"{place}[{index}]")
    else:
        assert found == (pytest.approx(recorded, 1e-3, slack) if isinstance(recorded, float) else recorded), place


@pytest.mark.parametrize("folder", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_folders_of_every_released_format_still_predict_the_same(run, folder):
    """These folders are never rewritten: each holds what its release predicted."""
    saved = expected_of(folder)
    opened = addnorm.load(folder)
    if opened.task == "pretrain":
        assert opened.follows(*saved["pair"]) == pytest.approx(saved["follows"], rel=1e-4)
        token, probability = opened.fill(saved["rows"][0]["text"])[0][0].values()
        assert (token, probability) == (saved["fill"]["token"], pytest.approx(saved["fill"]["probability"], rel=1e-4))
    predicted = opened.predict(saved["rows"]).to_dicts()
    assert predicted == close_records(saved["predictions"])
    assert ("this model" if folder in FOLDERS else "ONNX bundle") in run("inspect", folder).stdout


@each_that_recorded("options")
def test_a_released_model_gives_the_same_intervals_sets_decisions_and_explanations(folder):
    saved, opened = expected_of(folder), addnorm.load(folder)
    # An explanation's amount is a difference of two predictions, so it has their rounding error.
    size = abs(first) if isinstance(first := saved["predictions"][0]["prediction"], float) else 1
    for case in saved["options"]:
        predicted = opened.predict(saved["rows"], **case["given"]).to_dicts()
        assert_holds(predicted, case["predictions"], 1e-5 * size, str(case["given"]))


@each_that_recorded("evaluate")
def test_a_released_model_and_its_saved_baselines_score_the_same(folder):
    assert_holds(addnorm.load(folder).evaluate(folder / "new.csv"), expected_of(folder)["evaluate"])


@each_that_recorded("drift")
def test_a_released_model_finds_the_same_drift(folder):
    found, expected = addnorm.load(folder).drift(folder / "new.csv"), expected_of(folder)["drift"]
    assert set(expected["drifted"]) <= set(found["drifted"]) <= {*expected["drifted"], "prediction"}
    inputs = {name: one for name, one in expected["columns"].items() if name != "prediction"}
    assert_holds(found["columns"], inputs)  # Format 6 could miss a change in the share of empty predictions.


@pytest.mark.parametrize("folder", [one for one in FOLDERS if (one / "seen.csv").exists()], ids=lambda path: path.name)
def test_a_released_model_still_recognises_its_training_rows(folder):
    opened = addnorm.load(folder)
    assert opened.evaluate(folder / "seen.csv")["on_training_rows"]
    assert "on_training_rows" not in opened.evaluate(folder / "new.csv")


@each_that_recorded("embed")
def test_a_released_encoder_gives_the_same_vectors(folder):
    saved = expected_of(folder)["embed"]
    assert_holds(addnorm.load(folder).embed(saved["texts"]).tolist(), saved["vectors"])


def test_a_released_bundle_for_embeddings_gives_the_same_vectors():
    saved = expected_of(folder := RELEASED / "format-6/embeddings/bundle")
    assert_holds(addnorm.load(folder).embed(saved["texts"]).tolist(), saved["vectors"])


def test_a_released_probe_that_had_no_labels_still_predicts_the_same(run):
    saved = expected_of(folder := RELEASED / "format-6/no-labels/probe")
    assert addnorm.load(folder).predict(saved["rows"]).to_dicts() == close_records(saved["predictions"])
    assert run("inspect", folder).exit_code == 0


@pytest.mark.parametrize("name", ["model", "bundle"])
def test_a_released_forecaster_gives_the_same_forecasts_and_scores(name):
    saved = expected_of(folder := RELEASED / "format-7/forecast" / name)
    model, history = addnorm.load(folder), folder.parent / "history.csv"
    assert_holds(json.loads(model.predict(history, coverage=0.8).write_json()), saved["predictions"])
    assert_holds(model.evaluate(history), saved["evaluate"])


@pytest.mark.parametrize("name", ["head", "bundle-int3"])
def test_a_released_int8_model_predicts_the_same_but_for_this_cpus_rounding(name):
    saved = expected_of(folder := RELEASED / "format-7/int8" / name)
    assert_holds(addnorm.load(folder).predict(saved["rows"]).to_dicts(), saved["predictions"], slack=0.03)


@each_that_recorded("accepted")
def test_a_released_model_still_accepts_the_same_rows(folder):
    saved = expected_of(folder)
    found = addnorm.load(folder).predict(saved["rows"], min_precision=saved["accepted"]["min_precision"])
    assert_holds(found.to_dicts(), saved["accepted"]["rows"])


@pytest.mark.parametrize("folder", UNFINISHED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_released_unfinished_run_still_resumes(tmp_path, monkeypatch, folder):
    """It ends as its release would have ended it, even where a new run would read or split the file differently."""
    monkeypatch.chdir(kept := shutil.copytree(folder, tmp_path / "kept"))  # A run names its base by a relative path.
    (data,) = (path for path in kept.iterdir() if path.is_file() and path.name != "expected.json")
    train = addnorm.pretrain if data.suffix == ".txt" else addnorm.fit
    resumed, expected = train(data, out=kept / "model", resume=True, verbose=False), expected_of(kept)
    assert [entry["valid_loss"] for entry in resumed.history] == pytest.approx(expected["valid_loss"], rel=1e-3)
    if folder.parent.name < "format-6":  # The command must not fall to today's split, or to today's network.
        assert "split=random" in resumed.summary["command"]
        assert ("norm=none" in resumed.summary["command"]) == (folder.parts[-2:] == ("format-3", "unfinished-table"))
    if "predictions" in expected:
        saved = addnorm.load(kept / "model")
        assert (saved.columns, saved.classes) == (expected["columns"], expected["classes"])
        assert_holds(saved.summary["split"], expected["split"])
        assert_holds(saved.predict(expected["rows"]).to_dicts(), expected["predictions"], slack=1e-3)


@pytest.mark.parametrize("path", PICKLES, ids=lambda path: f"{path.parent.parent.name}/{path.stem}")
def test_an_estimator_that_a_user_pickled_with_a_release_still_predicts(path):
    own = path.with_suffix(".json")  # A pickle that was added later has its own file, as none is ever rewritten.
    saved = (json.loads(own.read_bytes()) if own.exists() else expected_of(path.parent))[path.stem]
    loaded = pickle.loads(path.read_bytes())
    for estimator in (loaded, joblib.load(io.BytesIO(path.read_bytes())), pickle.loads(pickle.dumps(loaded))):
        predict = getattr(estimator, "predict_proba", estimator.predict)
        np.testing.assert_allclose(predict(pl.DataFrame(saved["rows"])), saved["predictions"], rtol=1e-4)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*/models/*.pickle")), ids=lambda p: p.stem)
def test_a_model_that_a_user_pickled_with_a_release_still_predicts(path):
    """Each pickle was made by loading the released folder of the same name."""
    (folder,) = (one for one in STORED if one.name == path.stem)
    saved = expected_of(folder)
    assert pickle.loads(path.read_bytes()).predict(saved["rows"]).to_dicts() == close_records(saved["predictions"])


def test_a_dropout_out_of_range_is_a_damaged_folder(reviews_model, tmp_path):
    manifest = json.loads((file := shutil.copytree(reviews_model, tmp_path / "m") / "model.json").read_bytes())
    manifest["inputs"]["network"]["dropout"] = 5
    file.write_text(json.dumps(manifest))
    with pytest.raises(AddnormError, match=r"damaged .*dropout=5"):
        addnorm.load(tmp_path / "m")


def test_a_folder_needs_no_base_and_may_be_moved(tiny_bert, tmp_path):
    base, data = shutil.copytree(tiny_bert, tmp_path / "base"), make_reviews(50)
    trained = addnorm.fit(data, "label", base=base, steps=2, verbose=False)
    trained.save(tmp_path / "m")
    shutil.rmtree(base)
    moved = (tmp_path / "m").rename(tmp_path / "模型")
    assert addnorm.load(moved).predict(data).equals(trained.predict(data))
    assert {path.name for path in moved.iterdir()} == {
        "model.json",
        "weights.safetensors",
        "tokenizer.json",
        "ngrams.safetensors",
        "history.jsonl",
    }
    assert len({path.stat().st_mode for path in moved.iterdir()}) == 1


def test_a_model_is_replaced_only_when_asked_and_the_users_files_stay(homes_model, reviews_model, tmp_path):
    out = shutil.copytree(reviews_model, tmp_path / "m")
    (out / "notes.txt").write_text("mine")
    with pytest.raises(AddnormError, match="--overwrite"):
        addnorm.fit(make_homes(50), "price", out=out)
    addnorm.load(homes_model).save(out, overwrite=True)
    assert addnorm.load(out).target == "price"
    assert {path.name for path in out.iterdir()} == {"model.json", "weights.safetensors", "history.jsonl", "notes.txt"}
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("fate", ["deleted", "overwritten in place", "saved over", "saved over by itself"])
def test_a_loaded_model_keeps_its_weights_whatever_happens_to_its_folder(homes_model, tmp_path, fate):
    released = RELEASED / "format-6/text-classify"
    model, saved = addnorm.load(out := shutil.copytree(released, tmp_path / "m")), expected_of(released)
    if fate == "deleted":
        shutil.rmtree(out)
    elif fate == "overwritten in place":
        shutil.copyfile(homes_model / "weights.safetensors", out / "weights.safetensors")
    elif fate == "saved over":
        addnorm.load(homes_model).save(out, overwrite=True)
    else:
        model.save(out, overwrite=True)
        assert addnorm.load(out).predict(saved["rows"]).to_dicts() == close_records(saved["predictions"])
    assert model.predict(saved["rows"]).to_dicts() == close_records(saved["predictions"])


def test_threads_that_all_come_first_build_one_network(monkeypatch):
    build, builds = runtime.build_stored, []

    def slowly(*arguments):
        builds.append(time.sleep(0.1))
        return build(*arguments)

    monkeypatch.setattr(runtime, "build_stored", slowly)
    model, saved = addnorm.load(folder := RELEASED / "format-6/ensemble-classify"), expected_of(folder)
    assert not builds
    with ThreadPoolExecutor(4) as pool:
        found = [one.to_dicts() for one in pool.map(model.predict, [saved["rows"]] * 4)]
    assert found == close_records([saved["predictions"]] * 4) and len(builds) == 1


def test_a_model_that_first_predicts_in_inference_mode_can_still_explain(reviews_model):
    model = addnorm.load(reviews_model)
    with torch.inference_mode():
        model.predict(["好"], effort="full")
    assert not any(weight.is_inference() for weight in model.network.parameters())
    assert model.predict(["今天好"], explain=True)["explanation"][0].len()


def test_other_things_are_never_replaced(homes_model, tmp_path):
    (tmp_path / "report.txt").write_text("mine")
    for out in (tmp_path, tmp_path / "report.txt", tmp_path / "report.txt" / "m", Path()):
        with pytest.raises(AddnormError, match="--out"):
            addnorm.load(homes_model).save(out, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_failed_save_leaves_the_old_model(homes_model, reviews_model, tmp_path, monkeypatch):
    def filling(saved, path):
        (path / "weights.safetensors").write_bytes(b"part")
        raise OSError("No space left on device")

    out = shutil.copytree(reviews_model, tmp_path / "m")
    monkeypatch.setattr(Saved, "write_weights", filling)
    with pytest.raises(AddnormError, match="No space left"):
        addnorm.load(homes_model).save(out, overwrite=True)
    assert addnorm.load(out).target == "label"
    assert list(tmp_path.iterdir()) == [out]


def test_a_model_that_cannot_be_put_in_place_is_kept_beside_it(homes_model, tmp_path, monkeypatch):
    def pinned(*_):
        raise PermissionError("in use")

    monkeypatch.setattr("addnorm.store.folder._swap_in", pinned)
    with pytest.raises(AddnormError, match="The new model is in"):
        addnorm.load(homes_model).save(tmp_path / "m")
    assert [addnorm.load(path).target for path in tmp_path.iterdir()] == ["price"]


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", "tokenizer.json", "ngrams.safetensors"])
@pytest.mark.parametrize("content", [None, b"", b"{}", b"[]", b"\xff\xfe"])
def test_a_damaged_folder_gets_one_message(reviews_model, tmp_path, name, content):
    out = shutil.copytree(reviews_model, tmp_path / "m")
    (out / name).unlink()
    if content is not None:
        (out / name).write_bytes(content)
    for opener in (addnorm.load, addnorm.inspect):
        with pytest.raises(AddnormError, match=r"damaged or incomplete|has no model\.json"):
            opener(out)


def paths_in(value, path=()):
    """Every place in a JSON value, down to the first item of each list."""
    parts = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else []
    return [deeper for key, part in parts for deeper in [(*path, key), *paths_in(part, (*path, key))]]


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: path.name)
def test_a_missing_or_mistyped_entry_never_gives_a_traceback(tmp_path, folder):
    out, saved = shutil.copytree(folder, tmp_path / "m"), (folder / "model.json").read_bytes()
    for *parents, key in paths_in({name: json.loads(saved)[name] for name in ("task", "inputs")}):
        for wrong in ("absent", {"a": None}):
            holder = manifest = json.loads(saved)
            for parent in parents:
                holder = holder[parent]
            holder.pop(key) if wrong == "absent" else holder.__setitem__(key, wrong)
            (out / "model.json").write_text(json.dumps(manifest))
            try:
                addnorm.load(out).inference.predictor.preload()
            except AddnormError as error:
                assert "damaged or incomplete" in str(error)
            else:  # An entry with a default can be left out.
                assert wrong == "absent" or (*parents, key) in UNCHECKED


@pytest.mark.parametrize("bug", [KeyError, TypeError, AttributeError, ValueError, RuntimeError, IndexError])
@pytest.mark.parametrize(
    "place", ["addnorm.nn.heads.BertClassifier.__init__", "addnorm.methods.neural.text.stored_tokenizer"]
)
def test_a_bug_while_opening_a_folder_surfaces_as_itself(reviews_model, monkeypatch, bug, place):
    def broken(*_, **__):
        raise bug("a bug")

    monkeypatch.setattr(place, broken)
    with pytest.raises(bug, match="a bug") as raised:
        addnorm.load(reviews_model).predict(["好"], effort="full")
    assert raised.type is bug


@pytest.mark.parametrize("fixture", ["homes_model", "tagger", "translator", "pretrained"])
def test_a_model_survives_the_users_own_pickling(request, fixture):
    original = addnorm.load(request.getfixturevalue(fixture))
    row = [{name: "一[MASK]" if kind == "text" else 1 for name, kind in original.columns.items()}]
    assert pickle.loads(pickle.dumps(original)).predict(row).equals(original.predict(row))


def test_a_newer_format_asks_for_an_upgrade(homes_model, tmp_path):
    out = shutil.copytree(homes_model, tmp_path / "m")
    (out / "model.json").write_text('{"format": 99}')
    with pytest.raises(AddnormError, match=r"format 99.*Upgrade"):
        addnorm.load(out)

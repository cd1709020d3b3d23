"""Fine-tuning above frozen layers that run once, in int8, and predicting in int8."""

import json
import pickle
from collections import Counter

import numpy as np
import pytest
from conftest import close_records, ctrl_c_at, make_entities, make_listings, make_reviews
from safetensors.numpy import load_file, save_file

import addnorm
from addnorm import AddnormError
from addnorm.nn.int8 import Int8Encoder, has_int8_kernel

pytestmark = pytest.mark.skipif(not has_int8_kernel(), reason="needs an x86 CPU with AVX2")
TRAIN, VALID = make_reviews(160), make_reviews(60, seed=1)
SETTINGS = {"layers": 3, "freeze": 2, "epochs": 4, "lr": 3e-4, "ngrams": False, "report": False, "verbose": False}


def fit(base, **more):
    return addnorm.fit(TRAIN, "label", valid=VALID, base=base, **SETTINGS | more)


def positive(model, rows=VALID):
    return model.predict(rows)["probability_好评"].to_numpy()


@pytest.fixture(scope="module")
def folder(tmp_path_factory, wide_bert):
    fit(wide_bert, out=(out := tmp_path_factory.mktemp("models") / "int8"))
    return out


@pytest.fixture
def passes(monkeypatch):
    """How often each text has passed through frozen layers alone, by the bytes of its embeddings."""
    counts, through = Counter(), Int8Encoder.through

    def counting(self, x, layout, start, stop):
        counts.update(one.numpy().tobytes() for one in x.split(layout.lengths))
        return through(self, x, layout, start, stop)

    monkeypatch.setattr(Int8Encoder, "through", counting)
    return counts


def test_the_summary_gives_the_scores_of_the_stored_int8_model(folder):
    model = addnorm.load(folder)
    assert model.summary["int8_layers"] == 3 and model.summary["metrics"]["roc_auc"] > 0.8
    assert model.evaluate(VALID)["metrics"] == close_records(model.summary["metrics"])
    np.testing.assert_array_equal(positive(pickle.loads(pickle.dumps(model))), positive(model))
    np.testing.assert_allclose([positive(model, VALID[row])[0] for row in range(9)], positive(model)[:9], atol=1e-6)


def test_only_trained_layers_are_stored_in_fp32_too(folder):
    stored = load_file(folder / "weights.safetensors")
    assert [f"bert.encoder.layers.{place}.attention.qkv.weight" in stored for place in range(3)] == [False, False, True]
    assert stored["int8.bert.embeddings.tokens.values"].dtype == np.int8


def test_a_cpu_with_no_kernel_and_a_bundle_run_the_same_weights_in_fp32(folder, monkeypatch, tmp_path):
    rounded = positive(model := addnorm.load(folder))
    model.export(tmp_path / "bundle", format="onnx")
    monkeypatch.setattr("addnorm.nn.int8.has_int8_kernel", lambda: False)
    exact = positive(addnorm.load(folder))
    assert 1e-5 < np.abs(exact - rounded).max() < 0.05
    np.testing.assert_allclose(positive(addnorm.load(tmp_path / "bundle")), exact, atol=1e-4)


def test_trained_layers_stay_in_fp32_if_int8_loses(wide_bert, monkeypatch, tmp_path):
    monkeypatch.setattr("addnorm.methods.finetune.training._LOSS_MARGIN", -1.0)
    fit(wide_bert, out=tmp_path / "m")
    model = addnorm.load(tmp_path / "m")
    assert model.summary["int8_layers"] == 2
    assert model.evaluate(VALID)["metrics"] == close_records(model.summary["metrics"])
    assert not any(
        name.startswith("int8.bert.encoder.layers.2") for name in load_file(tmp_path / "m/weights.safetensors")
    )


def test_a_given_precision_leaves_int8_out(wide_bert, tmp_path):
    fit(wide_bert, out=tmp_path / "m", precision="fp32", epochs=1)
    assert {value.dtype for value in load_file(tmp_path / "m/weights.safetensors").values()} == {np.dtype("float32")}


def test_epochs_validations_folds_and_variants_share_one_pass(wide_bert, passes):
    addnorm.fit(TRAIN, "label", base=wide_bert, folds=2, **SETTINGS | {"epochs": 1})
    assert len(passes) == TRAIN["review"].n_unique() and set(passes.values()) == {1}
    passes.clear()
    addnorm.compare(
        TRAIN, "label", vary={"lr": [1e-4, 1e-3]}, seeds=2, base=wide_bert, freeze=3, steps=5, verbose=False
    )
    assert set(passes.values()) == {1}


def test_a_full_cache_costs_time_and_changes_no_weight(wide_bert, folder, passes, monkeypatch, tmp_path):
    monkeypatch.setattr("addnorm.methods.neural.frozen.CACHE_BYTES", 500_000)
    fit(wide_bert, out=tmp_path / "m")
    assert 20 < list(passes.values()).count(1) < 60
    assert (tmp_path / "m/weights.safetensors").read_bytes() == (folder / "weights.safetensors").read_bytes()


def test_a_resumed_run_gives_the_same_weights(wide_bert, folder, tmp_path):
    with ctrl_c_at(13):
        fit(wide_bert, out=tmp_path / "m")
    addnorm.fit(TRAIN, valid=VALID, out=tmp_path / "m", resume=True, verbose=False)
    assert (tmp_path / "m/weights.safetensors").read_bytes() == (folder / "weights.safetensors").read_bytes()


def test_an_int8_model_is_a_base_for_the_next(folder):
    model = addnorm.fit(
        make_reviews(100, seed=7), "label", base=folder, **SETTINGS | {"epochs": None, "steps": 1, "lr": 1e-6}
    )
    assert model.evaluate(VALID)["metrics"]["roc_auc"] > 0.8


def test_entities_and_mixed_tables_train_on_cached_states(wide_bert, passes):
    own = {name: value for name, value in SETTINGS.items() if name != "ngrams"}
    tagger = addnorm.fit(make_entities(200), valid=(valid := make_entities(40, seed=1)), base=wide_bert, **own)
    assert tagger.evaluate(valid)["metrics"] == close_records(tagger.summary["metrics"]) and set(passes.values()) == {1}
    mixed = addnorm.fit(make_listings(150), "price", base=wide_bert, **own)
    assert mixed.summary["int8_layers"] >= 2 and mixed.predict(make_listings(3, 5), explain=True).height == 3


def test_int8_weights_that_do_not_fit_are_refused(folder, tmp_path):
    addnorm.load(folder).save(copy := tmp_path / "copy")
    weights = load_file(copy / "weights.safetensors")
    save_file(weights | {"int8.bert.embeddings.tokens.scales": np.ones(3, np.float32)}, copy / "weights.safetensors")
    (copy / "model.json").write_text(json.dumps(json.loads((copy / "model.json").read_bytes()) | {"checksums": {}}))
    with pytest.raises(AddnormError, match="do not fit"):
        addnorm.load(copy)

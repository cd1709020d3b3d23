"""Encoder layers in int8."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import RELEASED
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import addnorm
from addnorm.core.shapes import BertConfig
from addnorm.nn import Layout, Packed
from addnorm.nn.backbones import build_backbone
from addnorm.nn.int8 import (
    Int8Linear,
    Quantised,
    has_int8_kernel,
    in_int8,
    quantise_for_good,
    quantise_layers,
    quantised_modules,
)
from addnorm.nn.packed import WithStates
from addnorm.store.int8 import PARTS, with_float_weights, without_float_weights

pytestmark = pytest.mark.skipif(not has_int8_kernel(), reason="needs an x86 CPU with AVX2")
FAMILIES = {"bert": {}, "modernbert": {"activation": "geglu", "segments": 0, "positions": "rotary", "window": 8}}


def sequences(count, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.integers(50, size=length) for length in rng.integers(2, 30, count)]


def encoder(family="bert"):
    """Like BERT's, its states have a few columns that are far larger than the others."""
    torch.manual_seed(0)
    shape = {"vocab_size": 50, "width": 96, "heads": 3, "inner_width": 160, "layers": 3, "family": family}
    bert = build_backbone(BertConfig(**shape, **FAMILIES[family])).eval().requires_grad_(False)
    for module in bert.encoder.modules():
        if isinstance(module, torch.nn.Linear):
            module.weight.normal_(std=0.1)[:, :2] /= 40
    bert.embeddings.norm.weight[:2] = 40
    return bert


@pytest.fixture(scope="module", params=FAMILIES)
def both(request):
    quantise_layers(bert := encoder(request.param), Packed.of(sequences(8, seed=9)))
    return bert, in_int8(bert)


@given(seed=st.integers(0, 1000), rows=st.integers(1, 70))
def test_a_layer_gives_numpys_product_of_whole_numbers(seed, rows):
    rng = np.random.default_rng(seed)
    values = rng.choice([-63, 63, 5], (24, 40)).astype(np.int8)  # The largest values would show a saturated sum.
    scales, factors, bias = (rng.uniform(0.5, 2, size).astype(np.float32) for size in (24, 40, 24))
    whole, steps = rng.choice([-127, 127, 3], (rows, 40)), rng.uniform(0.01, 9, (rows, 1))
    whole[:, 0] = 127
    layer = Int8Linear(Quantised(*map(torch.tensor, (values, scales, factors, bias))))
    found = layer(torch.tensor(whole * steps / factors, dtype=torch.float32))
    np.testing.assert_allclose(found, (whole @ values.T.astype(int)) * steps * scales + bias, rtol=1e-5, atol=1e-3)


def test_the_states_are_near_those_of_fp32_despite_outlier_columns(both):
    exact, rounded = (one(Packed.of(sequences(20)))[:, 2:] for one in both)
    assert 0 < (rounded - exact).norm() / exact.norm() < 0.06


@given(rows=st.lists(st.integers(0, 11), min_size=1, max_size=9), threads=st.sampled_from([1, 2, 5]))
def test_a_sequence_has_the_same_bits_in_any_batch(both, rows, threads):
    fast, every = both[1], sequences(12)
    alone = [fast(Packed.of([every[row]])) for row in rows]
    torch.set_num_threads(threads)
    try:
        together = (batch := Packed.of([every[row] for row in rows])).split(fast(batch))
    finally:
        torch.set_num_threads(1)
    assert all(map(torch.equal, alone, together))


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_going_on_from_hidden_states_gives_the_whole_passs_result(both, depth):
    batch = Packed.of(sequences(6))
    for bert in both:
        states = bert.encoder.through(bert.embeddings(batch), Layout.of(batch.lengths), 0, depth)
        lifted = WithStates(**vars(batch), states=states, depth=depth)
        firsts = torch.stack([one[0] for one in batch.split(bert(batch))])
        torch.testing.assert_close(bert(lifted), bert(batch))
        assert (bert.pooled(lifted) - bert.pool(firsts)).abs().max() < 0.02


def test_without_a_kernel_the_network_runs_as_it_is(both, monkeypatch):
    monkeypatch.setattr("addnorm.nn.int8.has_int8_kernel", lambda: False)
    assert in_int8(both[0]) is both[0]


@pytest.mark.parametrize(("quantise", "left_out"), [(quantise_for_good, 13), (quantise_layers, 0)])
def test_float_weights_are_left_out_only_if_int8_ones_give_them_exactly(quantise, left_out):
    quantise(bert := encoder(), Packed.of(sequences(8)))
    weights = {name: value.numpy() for name, value in bert.state_dict().items()}
    for name, one in quantised_modules(bert).items():
        weights |= {f"int8.{name}.{part}": value.numpy() for part, value in vars(one).items()}
    stored = without_float_weights(weights)
    assert len(weights) - len(stored) == left_out
    np.testing.assert_equal(with_float_weights(stored), weights)


def test_a_stored_model_predicts_without_its_float_weights_and_gives_them_when_asked(monkeypatch):
    folder = RELEASED / "format-7/int8/head"
    rows, whole = json.loads((folder / "expected.json").read_bytes())["rows"], addnorm.load(folder)
    stored, weights = load_file(folder / "weights.safetensors"), whole.network.state_dict()
    implied = weights.keys() - stored.keys()
    assert any(name.endswith("tokens.weight") for name in implied) and len(implied) > 1
    for name in implied:
        values, scales, factors = (stored[f"int8.{name.removesuffix('weight')}{part}"] for part in PARTS[:3])
        np.testing.assert_array_equal(weights[name], values * scales[:, None] * factors)
    monkeypatch.setattr(Quantised, "write_weight", None)
    assert addnorm.load(folder).predict(rows, effort="full").equals(whole.predict(rows, effort="full"))


@pytest.mark.parametrize("instructions", ["AVX2", "AVX512_CORE_VNNI"])
def test_older_instruction_sets_give_the_same_sums_by_a_fast_kernel(instructions):
    program = (
        "import torch; from addnorm.nn.int8 import Int8Linear, Quantised; ones = torch.ones(384);"
        "layer = Int8Linear(Quantised(torch.full((384, 384), 63, dtype=torch.int8), ones, ones, 0 * ones));"
        "print(layer(torch.full((64, 384), 127.0)).unique().tolist())"
    )
    limits = {"ONEDNN_MAX_CPU_ISA": instructions, "ONEDNN_VERBOSE": "1"}
    *log, sums = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | limits, text=True
    ).splitlines()
    assert json.loads(sums) == [384 * 63 * 127]
    assert (kernels := [line for line in log if ",matmul," in line]) and not any("ref" in one for one in kernels)

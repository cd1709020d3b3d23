"""`pretrain`, from scratch and continued."""

import json
import math
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from conftest import (
    VOCAB,
    ctrl_c_at,
    make_documents,
    make_reviews,
    review_documents,
    said,
    save_bert,
    training_of,
    write_corpus,
)
from safetensors.torch import load_file
from torch.nn.utils.rnn import pad_sequence

import addnorm
from addnorm import AddnormError
from addnorm.nn import Bert, BertConfig, BertPretrainer, Layout, Packed
from addnorm.nn.pretraining_init import init_pretraining
from addnorm.train.muon import Muon, orthogonalised

SMALL = {"width": 32, "max_length": 24, "batch_size": 8, "verbose": False}


def weights(folder):
    return load_file(folder / "weights.safetensors")


def stepper_for(data, **given):
    return training_of(data, corpus=True, **{"width": 32, "max_length": 24, **given}).stepper()


@pytest.fixture
def reviews(tmp_path):
    return write_corpus(tmp_path / "reviews.txt", review_documents(40))


def test_both_objectives_are_learnt_and_scored_from_before_the_first_step(pretrained):
    model = addnorm.load(pretrained)
    metrics, unigram = model.summary["metrics"], model.summary["baselines"]["unigram"]["metrics"]
    assert unigram["mlm_loss"] == pytest.approx(math.log(60), rel=0.1)
    assert metrics["mlm_loss"] < 1.5 and metrics["mask_accuracy"] > 0.6 and metrics["nsp_accuracy"] > 0.8
    assert model.summary["not_beaten"] == []
    assert model.history[0]["step"] == 0 and model.history[0]["metrics"] == model.summary["before"]
    assert len(model.history) > 3
    assert model.fill("一丁丂七丄一丁[MASK]七丄。")[0][0]["token"] == "丂"
    assert (
        model.follows("一丁丂七丄一丁。", "丂七丄一丁丂。") > 0.5 > model.follows("一丁丂七丄一丁。", "丅丆万丈三丅。")
    )


def test_a_model_that_learnt_nothing_says_so_first(run, corpus):
    result = run("pretrain", corpus, "--steps", 1, "--lr", 1e-9, "--set", "width=8", "--verbose")
    assert result.stdout.startswith("This model fills masks no better than token frequencies")
    assert result.stderr.index("before step 1") < result.stderr.index("step 1/1")


@pytest.mark.parametrize(("positions", "activation"), list(product(["learned", "sinusoidal"], ["relu", "gelu"])))
def test_every_kind_of_network_trains_saves_and_loads(corpus, tmp_path, positions, activation):
    model = addnorm.pretrain(corpus, out=tmp_path / "m", positions=positions, activation=activation, steps=80, **SMALL)
    assert model.summary["metrics"]["mlm_loss"] < model.summary["before"]["mlm_loss"] - 0.3
    assert addnorm.load(tmp_path / "m").fill("一[MASK]丂") == model.fill("一[MASK]丂")
    config = addnorm.load_bert(tmp_path / "m")[0].config
    assert (config.positions, config.activation, config.dropout) == (positions, activation, 0.1)


@pytest.mark.parametrize("shape", [{"layers": 1}, {"width": 7}, {"heads": 1}, {"width": 48, "heads": 3, "layers": 3}])
def test_odd_shapes_train(corpus, shape):
    model = addnorm.pretrain(corpus, steps=2, **{**SMALL, **shape})
    assert math.isfinite(model.summary["metrics"]["mlm_loss"])


@pytest.mark.parametrize(("off", "on"), [("nsp", "mlm"), ("mlm", "nsp")])
def test_either_objective_can_be_switched_off(corpus, tmp_path, off, on):
    addnorm.pretrain(corpus, out=tmp_path / "m", steps=3, **SMALL, **{off: False})
    model = addnorm.load(tmp_path / "m")
    for metrics in (model.summary["metrics"], model.evaluate(corpus, valid_rows=20)["metrics"]):
        assert f"{on}_accuracy" in metrics and f"{off}_accuracy" not in metrics
    with pytest.raises(AddnormError, match=r"has no .* head"):
        model.fill("[MASK]") if off == "mlm" else model.follows("一", "丁")


def test_a_corpus_of_three_tokens_trains_and_says_that_its_scores_prove_nothing(notices):
    model = addnorm.pretrain({"text": ["你好吗"]}, steps=3, **{**SMALL, "batch_size": 1})
    assert math.isfinite(model.summary["metrics"]["mlm_loss"]) and said(notices, "prove nothing")


def test_a_batch_with_no_target_gives_no_nan():
    stepper = stepper_for(
        {"text": ["一。二。", "三。四。"] * 10 + ["五"] * 40}, mlm=False, batch_size=1, valid_share=0.01, split="random"
    )
    batches = stepper.passes(np.array([len(stepper.module.train_work) - 1]))
    assert batches[0].counts == {"nsp": 0} and stepper.backward(batches) == 0
    stepper.update(1.0)
    assert all(parameter.isfinite().all() for parameter in stepper.network.parameters())


def test_the_losses_are_the_cross_entropies_of_padded_logits(corpus):
    stepper = stepper_for(corpus, bag_of_words=0.5)
    (batch,), network = stepper.passes(np.arange(6)), stepper.network
    (packed, chosen), found = batch.inputs, stepper.module.loss(network(*batch.inputs), batch)
    originals, count = packed.ids.clone(), batch.counts["mlm"]
    originals[chosen[:count]] = batch.targets["mlm"]
    ids, segments, texts = (pad_sequence(packed.split(x), True) for x in (packed.ids, packed.segments, originals))
    real = texts != 0
    logits = network(ids, padding_mask=real, segments=segments)["mlm"]
    bags = [
        F.cross_entropy(row[0].expand(len(text), -1), text, reduction="none")[text > 4]
        for row, text in zip(logits, texts, strict=True)
    ]
    assert batch.counts["bag_of_words"] == len(torch.cat(bags))
    torch.testing.assert_close(found["bag_of_words"], 0.5 * torch.cat(bags).sum())
    torch.testing.assert_close(
        found["mlm"], F.cross_entropy(logits[real][chosen[:count]], batch.targets["mlm"], reduction="sum")
    )


def test_cls_learns_its_texts_words_unless_that_is_off_or_there_is_a_base(pretrained, corpus):
    model = addnorm.load(pretrained)
    batch = model.tokenizer("一丁丂七丄一丁丂")
    best = model.network(batch.ids.to(model.network.mlm.bias.device))["mlm"][0, 0].topk(6).indices
    assert set(model.tokenizer.decode(best)) >= set("一丁丂七丄")
    for settings in ({**SMALL, "bag_of_words": 0}, {"base": pretrained, "verbose": False}):
        assert "bag_of_words_loss" not in addnorm.pretrain(corpus, steps=1, valid_rows=8, **settings).summary["metrics"]


def test_masks_are_fresh_at_every_step_and_examples_start_short(corpus):
    stepper, rows = stepper_for(corpus, max_length=128, steps=10), np.arange(8)
    early, again, later, late = (stepper.passes(rows, step)[0].inputs for step in (0, 0, 1, 9))
    assert early[0].ids.equal(again[0].ids) and not np.array_equal(early[1], later[1])
    assert max(early[0].lengths) <= 32 < max(late[0].lengths)


def test_the_loss_and_its_gradient_are_those_of_transformers(corpus, tmp_path):
    stepper = stepper_for(corpus, batch_size=6, precision="fp32", bag_of_words=0)
    addnorm.pretrain(corpus, steps=5, **SMALL).export(tmp_path / "hf", format="hf")
    stepper.network = addnorm.load(tmp_path / "hf").network
    theirs = transformers.BertForPreTraining.from_pretrained(tmp_path / "hf")
    (batch,) = stepper.passes(np.arange(6))
    packed, chosen = batch.inputs
    labels = torch.full_like(packed.ids, -100).index_copy(0, torch.as_tensor(chosen), batch.targets["mlm"])

    def padded(flat, value=0):
        return torch.nn.utils.rnn.pad_sequence(packed.split(flat), batch_first=True, padding_value=value)

    out = theirs(padded(packed.ids), padded(torch.ones_like(labels)), padded(packed.segments))
    masked = torch.nn.functional.cross_entropy(out.prediction_logits.transpose(1, 2), padded(labels, -100))
    expected = masked + 0.3 * torch.nn.functional.cross_entropy(out.seq_relationship_logits, batch.targets["nsp"])
    expected.backward()
    assert stepper.backward([batch]) == pytest.approx(expected.item(), rel=1e-5)
    ours = stepper.network.bert.embeddings.tokens.weight.grad
    torch.testing.assert_close(ours[1:], theirs.bert.embeddings.word_embeddings.weight.grad[1:], atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("stop", [7, 14])
def test_a_resumed_run_ends_with_the_same_weights(corpus, tmp_path, stop):
    given = {**SMALL, "steps": 20, "max_length": 64, "dropout": 0.1, "validate_every": 5}
    whole = addnorm.pretrain(corpus, out=tmp_path / "whole", **given)
    with ctrl_c_at(stop):
        addnorm.pretrain(corpus, out=tmp_path / "m", **given)
    with pytest.raises(AddnormError, match="differs"):
        addnorm.pretrain(write_corpus(tmp_path / "b.txt", make_documents(9)), out=tmp_path / "m", resume=True)
    resumed = addnorm.pretrain(corpus, out=tmp_path / "m", resume=True, verbose=False)
    torch.testing.assert_close(weights(tmp_path / "m"), weights(tmp_path / "whole"), atol=0, rtol=0)
    assert [entry["metrics"] for entry in resumed.history] == [entry["metrics"] for entry in whole.history]


def test_the_printed_command_repeats_a_timed_run(run, corpus, tmp_path):
    first = json.loads(run("pretrain", corpus, "--time", "2s", "--set", "width=32", "--out", "a", "--json").stdout)
    assert "--time" not in first["command"] and first["epochs"] < 40
    run(*(word.strip("'") for word in first["command"].split()[1:]), "--out", "b")
    torch.testing.assert_close(weights(tmp_path / "a"), weights(tmp_path / "b"), atol=0, rtol=0)


def test_a_validation_file_gets_the_scores_that_evaluate_gives(corpus, tmp_path):
    test = write_corpus(tmp_path / "test.txt", make_documents(20, seed=1))
    model = addnorm.pretrain(corpus, valid=test, steps=3, valid_rows=999, **SMALL)
    del model.summary["metrics"]["bag_of_words_loss"]  # Other models do not train on it, so `evaluate` leaves it out.
    assert model.evaluate(test)["metrics"] == model.evaluate(test)["metrics"] == model.summary["metrics"]


def test_continued_training_starts_from_the_base_and_lowers_its_loss(reviews, tiny_bert, notices):
    model = addnorm.pretrain(reviews, base=tiny_bert, valid=reviews, steps=30, lr=3e-3, verbose=False)
    assert model.summary["before"] == pytest.approx(addnorm.load(tiny_bert).evaluate(reviews)["metrics"])
    assert model.summary["metrics"]["mlm_loss"] < model.summary["before"]["mlm_loss"] - 0.3
    assert said(notices, "blind guess") and said(notices, "lower-cases")


def test_a_run_that_harms_its_base_says_so_first(run, corpus, pretrained):
    result = run("pretrain", corpus, "--base", pretrained, "--steps", 2, "--lr", 0.5)
    assert result.stdout.startswith("Training did not improve on the base")


def test_a_base_without_heads_gets_new_ones_with_a_notice(reviews, tmp_path, notices):
    model = addnorm.pretrain(reviews, base=save_bert(tmp_path / "b", transformers.BertModel), steps=1, verbose=False)
    assert said(notices, "no masked LM head") and said(notices, "no next-sentence head")
    assert len(model.fill("[MASK]")[0]) == 5


def test_added_characters_leave_the_old_rows_alone_and_survive_saving(tmp_path, tiny_bert):
    path = write_corpus(tmp_path / "a.txt", [["今天的饭菜“鲜”ß", "很好"]] * 6 + [["今天的麤", "好"]])
    given = {"base": tiny_bert, "add_characters": True, "steps": 1, "lr": 1e-30, "verbose": False}
    with pytest.raises(AddnormError, match="untrained"):
        addnorm.pretrain(path, freeze=1, **given)
    model = addnorm.pretrain(path, out=tmp_path / "m", **given)
    old, new = load_file(tiny_bert / "model.safetensors"), weights(tmp_path / "m")
    rows, vocab = len(VOCAB) + 3, addnorm.load_bert(tmp_path / "m")[1].vocab
    assert [vocab[token] for token in VOCAB] == list(range(len(VOCAB)))
    assert {token for token, place in vocab.items() if place >= rows} == {"“", "鲜", "”", "ß", "##ß"}
    assert len(new["bert.embeddings.tokens.weight"]) == len(new["mlm.bias"]) == rows + 5
    assert new["bert.embeddings.tokens.weight"][:rows].equal(old["bert.embeddings.word_embeddings.weight"])
    assert new["mlm.bias"][:rows].equal(old["cls.predictions.bias"])
    assert addnorm.load(tmp_path / "m").fill("“鲜[MASK]", top=999) == model.fill("“鲜[MASK]", top=999)
    model.export(tmp_path / "hf", format="hf")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "hf").tokenize("鲜aß麤") == ["鲜", "a", "##ß", "[UNK]"]


def test_a_pretrained_model_is_a_base_for_fit(pretrained, tmp_path):
    data = make_reviews(30)
    model = addnorm.fit(data, "label", base=pretrained, steps=1, lr=1e-30, out=tmp_path / "m", verbose=False)
    name = "bert.encoder.layers.1.feed_forward.up.weight"
    assert (
        weights(tmp_path / "m")[name].equal(weights(pretrained)[name]) and "up to 32 tokens" in model.summary["network"]
    )
    addnorm.fit(data, "label", base=pretrained, pretrained=False, steps=1, out=tmp_path / "r", verbose=False)
    assert weights(tmp_path / "r")[name].std() == pytest.approx(0.02, rel=0.1)


def test_a_base_trained_with_muon_is_fine_tuned_with_larger_steps(corpus, tmp_path):
    addnorm.pretrain(corpus, out=tmp_path / "m", steps=1, verbose=False)
    given = {"base": tmp_path / "m", "steps": 1, "verbose": False}
    models = [addnorm.fit(make_reviews(30), "label", pretrained=flag, **given) for flag in (True, False)]
    assert [model.summary["recipe"]["lr"] for model in models] == [8e-4, 2.4e-4]


def test_fit_can_start_from_a_new_bert():
    model = addnorm.fit(make_reviews(300), "label", size="tiny", width=32, epochs=8, lr=3e-3, verbose=False)
    assert model.evaluate(make_reviews(100, seed=1))["metrics"]["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"base": "tiny"}, "--size tiny"),
        ({"base": "x", "size": "tiny"}, "own shape"),
        ({"mlm": False, "nsp": "no"}, "nothing to learn"),
        ({"width": 30, "heads": 4}, "divisor"),
        ({"width": 10**6}, "limit"),
        ({"activation": "tanh"}, "relu or gelu"),
        ({"freeze": 1}, "random weights"),
        ({"valid": "none.txt"}, "no file"),
    ],
)
def test_bad_settings_are_refused(corpus, given, message):
    with pytest.raises(AddnormError, match=message):
        addnorm.pretrain(corpus, **given)


@pytest.mark.parametrize("shape", [(5, 9), (9, 5)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(shape):
    x = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    u, _, vh = torch.linalg.svd(x, full_matrices=False)
    middle = u.mT @ orthogonalised(x) @ vh.mT
    torch.testing.assert_close(middle, torch.eye(5).expand(3, 5, 5), atol=0.35, rtol=0)
    torch.testing.assert_close(middle, middle.diagonal(dim1=1, dim2=2).diag_embed(), atol=1e-4, rtol=0)


def test_muon_follows_pytorchs_and_treats_stacked_matrices_apart():
    torch.manual_seed(0)
    start = torch.randn(3, 8, 16)
    ours, theirs = torch.nn.Parameter(start.flatten(0, 1).clone()), [torch.nn.Parameter(m.clone()) for m in start]
    reference = torch.optim.Muon(theirs, 0.1, weight_decay=0.3, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    optimizer = Muon({ours: 3}, 0.1, 0.3)
    for gradients in torch.randn(4, 3, 8, 16):
        ours.grad = gradients.flatten(0, 1).clone()
        for matrix, gradient in zip(theirs, gradients, strict=True):
            matrix.grad = gradient.clone()
        optimizer.step()
        reference.step()
    torch.testing.assert_close(ours, torch.cat(theirs), atol=8e-3, rtol=0)  # Theirs works in bf16.


def primed(**shape):
    torch.manual_seed(0)
    config = BertConfig(**{"vocab_size": 3000, "layers": 2, "width": 128, "heads": 4, "inner_width": 64, **shape})
    network = BertPretrainer(Bert(config)).eval().requires_grad_(False)
    init_pretraining(network)
    return network


def test_primed_heads_start_out_looking_at_their_neighbours():
    bert, batch = primed().bert, Packed.of([range(100, 228)])
    attention, x = bert.encoder.layers[0].attention, bert.embeddings(batch)
    values = attention.qkv(x)[:, 256:]
    attention.out = torch.nn.Identity()
    found = attention(x, Layout.of([128]))
    torch.testing.assert_close(found[1:, :32], values[:-1, :32], atol=0.1, rtol=0)
    torch.testing.assert_close(found[:-1, 32:64], values[1:, 32:64], atol=0.1, rtol=0)


@pytest.mark.parametrize("shape", [{}, {"positions": "sinusoidal"}, {"layers": 4, "width": 256}])
def test_a_primed_network_starts_out_ranking_pairs_by_their_shared_tokens(shape):
    rng, segments = np.random.default_rng(0), [[0] * 42 + [1] * 41] * 20

    def odds(shared):
        rows = [rng.permutation(np.arange(5, 3000))[:80] for _ in segments]
        ids = [[2, *row[:40], 3, *row[:shared], *row[40 + shared :], 3] for row in rows]
        return network(Packed.of(ids, segments))["nsp"].softmax(dim=1)[:, 0]

    network = primed(**shape)
    assert (odds(12)[:, None] > odds(0)).float().mean() > 0.9

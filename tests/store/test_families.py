"""Every encoder family and kind of tokenizer, against transformers."""

import json
import os
import shutil

import numpy as np
import pytest
import torch
import transformers
from conftest import (
    QUICK,
    ctrl_c_at,
    labelled_rows_of,
    make_entities,
    make_listings,
    make_questions,
    make_reviews,
    review_documents,
    said,
    write_corpus,
)
from encoders import FAMILIES, as_sentence_encoder, byte_level_bpe, save_encoder, sentencepiece
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import addnorm
from addnorm import AddnormError
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.nn import Packed
from addnorm.store.bases import open_base
from addnorm.store.pretrained import load_encoder

TEXTS = ["送餐太慢了，饭都凉了", "The food (cold)  is 😡😡 naïve!", "好", "the soup " * 6 + "."]
STEPS = {**QUICK, "layers": 3, "steps": 2, "ngrams": False, "report": False}


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    return {family: save_encoder(tmp_path_factory.mktemp("bases") / family, family) for family in FAMILIES}


@pytest.fixture(params=FAMILIES)
def base(request, bases):
    return bases[request.param]


def their_outputs(kind, folder, *sides, max_length=100):
    """Run transformers on a padded batch. Every weight that the model needs must be in the folder."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(*sides, padding=True, truncation=True, max_length=max_length, return_tensors="pt")
    network, loading = kind.from_pretrained(folder, output_loading_info=True)
    assert all(name.startswith("pooler.") for name in loading["missing_keys"])
    with torch.no_grad():
        return network.eval()(**batch), batch


@pytest.mark.parametrize("sides", [[TEXTS], [TEXTS, TEXTS[::-1]]], ids=["texts", "pairs"])
def test_hidden_states_agree_with_transformers(base, sides):
    bert, tokenizer = addnorm.load_bert(base)
    expected, theirs = their_outputs(transformers.AutoModel, base, *sides)
    ours, real = tokenizer.encode(*sides, max_length=100), theirs.attention_mask.bool()
    batch = Packed.of(map(ours.ids, range(4)), map(ours.segments, range(4)), multiple=16)
    assert ours.flat.tolist() == theirs.input_ids[real].tolist()
    with torch.no_grad():
        torch.testing.assert_close(torch.cat(batch.split(bert(batch))), expected[0][real], atol=1e-4, rtol=0)


def test_fill_agrees_with_transformers(base):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    outputs, batch = their_outputs(transformers.AutoModelForMaskedLM, base, [f"the {tokenizer.mask_token} 很好"])
    expected = outputs.logits[batch.input_ids == tokenizer.mask_token_id].softmax(-1)[0].topk(3)
    (found,) = addnorm.load(base).fill("the [MASK] 很好", top=3)
    assert [one["probability"] for one in found] == pytest.approx(expected.values.tolist(), rel=1e-3)


def test_a_classifier_is_exported_and_imported_with_the_same_outputs(base, tmp_path):
    model = addnorm.fit(make_reviews(40), "label", base=base, out=tmp_path / "model", **STEPS)
    expected = model.predict(TEXTS)["probability_差评"].to_list()
    model.export(tmp_path / "hf", format="hf")
    logits = their_outputs(transformers.AutoModelForSequenceClassification, tmp_path / "hf", TEXTS)[0].logits
    assert logits.softmax(-1)[:, model.classes.index("差评")].tolist() == pytest.approx(expected, abs=1e-5)
    for name in ("model", "hf"):
        assert addnorm.load(tmp_path / name).predict(TEXTS)["probability_差评"].to_list() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        (make_entities(40), transformers.AutoModelForTokenClassification),
        (make_questions(40), transformers.AutoModelForQuestionAnswering),
    ],
    ids=["entities", "answers"],
)
def test_a_span_model_is_exported_and_imported_with_the_same_outputs(base, tmp_path, rows, kind):
    model = addnorm.fit(rows, base=base, **STEPS)
    model.export(tmp_path / "hf", format="hf", data=rows[:3], force=True)
    sides = [[rows[0][name]] for name in model.columns]
    outputs, _ = their_outputs(kind, tmp_path / "hf", *sides)
    expected = outputs.logits[0] if "logits" in outputs else torch.stack(outputs[:2], dim=-1)[0]
    table = labelled_rows_of(model, rows[:1])
    for predictor in (model.rows.predictor.inner, addnorm.load(tmp_path / "hf").rows.predictor):
        found = predictor.forward(predictor.encode(table), np.arange(1), lambda _: None)
        np.testing.assert_allclose(found[:, : predictor.task.head.outputs], expected, atol=1e-4)


@pytest.mark.parametrize("family", ["xlm-roberta", "modernbert"])
def test_int8_quantises_every_matrix_of_the_layers(bases, family, tmp_path):
    import onnx

    rows = make_reviews(40)
    model = addnorm.fit(rows, "label", base=bases[family], **STEPS)
    assert model.export(tmp_path / "b", format="onnx", int8=True, data=rows, force=True)["difference"] < 1e-4
    operators = [node.op_type for node in onnx.load(tmp_path / "b" / "model.onnx").graph.node]
    assert operators.count("MatMulInteger") == 4 * 3
    found = addnorm.load(tmp_path / "b").predict(TEXTS)["probability_差评"]
    np.testing.assert_allclose(found, model.predict(TEXTS)["probability_差评"], atol=0.02)


@pytest.mark.parametrize("family", ["roberta", "modernbert"])
@pytest.mark.usefixtures("brief_ensembles")
def test_text_beside_numbers_trains_and_resumes(bases, family, tmp_path):
    rows, settings = make_listings(60), {**STEPS, "base": bases[family], "steps": 4, "dropout": 0.1}
    whole = addnorm.fit(rows, "price", **settings).predict(rows)
    with ctrl_c_at(2):
        addnorm.fit(rows, "price", out=tmp_path / "m", **settings)
    assert addnorm.fit(rows, "price", out=tmp_path / "m", resume=True, **settings).predict(rows).equals(whole)


def test_continued_pretraining_learns_and_exports(base, tmp_path, notices):
    corpus = write_corpus(tmp_path / "corpus.txt", review_documents(60))
    settings = {"steps": 20, "lr": 3e-3, "max_length": 32, "whole_word": True, "report": False, "verbose": False}
    model = addnorm.pretrain(corpus, base=base, **settings)
    has_pairs = base.name in ("bert", "ernie")
    assert model.summary["objectives"] == {"mlm": True, "nsp": has_pairs}
    assert said(notices, "masked LM alone") != has_pairs
    assert model.summary["metrics"]["mlm_loss"] < model.summary["before"]["mlm_loss"]
    model.export(tmp_path / "hf", format="hf")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")
    outputs, batch = their_outputs(transformers.AutoModelForMaskedLM, tmp_path / "hf", [f"很{tokenizer.mask_token}"])
    expected = outputs.logits[batch.input_ids == tokenizer.mask_token_id].softmax(-1).max().item()
    assert model.fill("很[MASK]")[0][0]["probability"] == pytest.approx(expected, rel=1e-3)


def test_next_sentence_prediction_is_refused_for_a_family_without_it(bases, corpus):
    with pytest.raises(AddnormError, match="no next-sentence prediction"):
        addnorm.pretrain(corpus, base=bases["roberta"], nsp=True)
    with pytest.raises(AddnormError, match="is a DistilBERT, which has no next-sentence head"):
        addnorm.load(bases["distilbert"]).follows("好", "差")


def test_characters_are_added_to_a_sentencepiece_vocabulary(bases, tmp_path):
    corpus = write_corpus(tmp_path / "corpus.txt", [[line + "龘" for line in one] for one in review_documents(30)])
    settings = {"base": bases["xlm-roberta"], "add_characters": True, "steps": 1, "verbose": False}
    addnorm.pretrain(corpus, out=tmp_path / "m", **settings)
    old, new = addnorm.load_bert(bases["xlm-roberta"])[1], addnorm.load_bert(tmp_path / "m")[1]
    assert (old.pieces(["龘"])[0][-1], new.pieces(["龘"])[0]) == (old.unk_id, [old.size])


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("modernbert", {"attention_bias": True}),
        ("modernbert", {"layer_types": ["sliding_attention", "full_attention", "full_attention"]}),
        ("roberta", {"is_decoder": True}),
        ("distilbert", {"activation": "silu"}),
    ],
)
def test_a_variant_that_is_not_implemented_is_refused_by_name(tmp_path, family, changes):
    with pytest.raises(AddnormError, match=f"has {next(iter(changes))}="):
        addnorm.load_bert(save_encoder(tmp_path, family, **changes))


def test_roberta_is_read_from_its_older_tokenizer_files(bases, tmp_path):
    old = shutil.copytree(bases["roberta"], tmp_path / "old", ignore=shutil.ignore_patterns("tokenizer*"))
    byte_level_bpe().model.save(str(old))
    expected = their_outputs(transformers.AutoModel, old, TEXTS, TEXTS)[1]
    found = addnorm.load_bert(old)[1].encode(TEXTS, TEXTS, max_length=100)
    assert found.flat.tolist() == expected.input_ids[expected.attention_mask.bool()].tolist()


class TestPickledWeights:
    @pytest.fixture
    def copy(self, bases, tmp_path):
        return shutil.copytree(bases["ernie"], tmp_path / "base", ignore=shutil.ignore_patterns("*.safetensors"))

    @pytest.mark.parametrize("layout", ["zip", "old", "shards"])
    def test_they_load(self, bases, copy, layout):
        weights = load_file(bases["ernie"] / "model.safetensors")
        files = {name: f"part-{place % 2}.bin" for place, name in enumerate(weights)}
        if layout == "shards":
            (copy / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
            for file in set(files.values()):
                torch.save({name: value for name, value in weights.items() if files[name] == file}, copy / file)
        else:
            torch.save(weights, copy / "pytorch_model.bin", _use_new_zipfile_serialization=layout == "zip")
        np.testing.assert_array_equal(addnorm.load(copy).embed(TEXTS), addnorm.load(bases["ernie"]).embed(TEXTS))

    def test_code_in_them_is_refused_and_never_run(self, copy, tmp_path):
        class MakesFolder:
            def __reduce__(self):
                return os.mkdir, (str(tmp_path / "ran"),)

        for content in ({"weight": MakesFolder()}, {"state": {"weight": torch.ones(1)}}, [torch.ones(1)]):
            torch.save(content, copy / "pytorch_model.bin")
            with pytest.raises(AddnormError, match="other than named tensors"):
                addnorm.load(copy)
        assert not (tmp_path / "ran").exists()

    def test_safetensors_beside_them_win(self, bases, copy):
        (copy / "pytorch_model.bin").write_bytes(b"never read")
        shutil.copy(bases["ernie"] / "model.safetensors", copy)
        assert addnorm.load(copy).embed(TEXTS).shape == (4, 24)


class TestSentenceEncoders:
    MEAN, CLS = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, {"pooling_mode": "cls"}

    @pytest.mark.parametrize(("pooling", "more"), [(MEAN, []), (CLS, ["Normalize"])], ids=["mean", "cls"])
    def test_embed_uses_their_own_pooling_and_length(self, tmp_path, pooling, more):
        folder = as_sentence_encoder(save_encoder(tmp_path / "e", "roberta", transformers.AutoModel), pooling, *more)
        outputs, batch = their_outputs(transformers.AutoModel, folder, TEXTS, max_length=20)
        states, mask = outputs[0], batch.attention_mask[..., None]
        expected = torch.nn.functional.normalize(states[:, 0]) if more else (states * mask).sum(1) / mask.sum(1)
        model = addnorm.load(folder)
        model.save(tmp_path / "saved")
        model.export(tmp_path / "hf", format="hf")
        model.export(tmp_path / "onnx", format="onnx")
        for name in ("e", "saved", "hf", "onnx"):
            np.testing.assert_allclose(addnorm.load(tmp_path / name).embed(TEXTS), expected, atol=1e-4)
        np.testing.assert_allclose(model.embed(TEXTS, pooling="cls"), states[:, 0], atol=1e-4)

    @pytest.mark.parametrize("family", ["bert", "xlm-roberta", "distilbert"])
    def test_fine_tuning_reads_the_mean_and_exports_it(self, tmp_path, family):
        folder = as_sentence_encoder(save_encoder(tmp_path / "e", family, transformers.AutoModel), self.MEAN)
        opened = open_base(str(folder))
        bert, tokenizer = load_encoder(opened, opened.config), opened.tokenizer
        mean = torch.tensor(addnorm.load(folder).embed(TEXTS[:1]))
        start = (mean - mean.mean()) / mean.std(correction=0)
        found = bert.pooled(Packed.of([tokenizer.encode(TEXTS).ids(0)]))
        torch.testing.assert_close(found, start.relu() if family == "distilbert" else start.tanh())

        model = addnorm.fit(make_reviews(40), "label", base=folder, max_length=100, **STEPS)
        model.export(tmp_path / "hf", format="hf")
        logits = their_outputs(transformers.AutoModelForSequenceClassification, tmp_path / "hf", TEXTS)[0].logits
        expected = model.predict(TEXTS)[f"probability_{model.classes[1]}"]
        np.testing.assert_allclose(logits.softmax(-1)[:, 1], expected, atol=1e-5)

    @pytest.mark.parametrize(
        ("pooling", "more", "settings", "named"),
        [
            ({"pooling_mode_max_tokens": True}, [], {}, "max_tokens pooling"),
            ({"pooling_mode": ["cls", "mean"]}, [], {}, "cls + mean pooling"),
            (MEAN, ["Dense", "Normalize"], {}, "a Dense module"),
            (CLS, [], {"prompts": {"query": "query: "}, "default_prompt_name": "query"}, "prompt 'query: '"),
            (MEAN, [], {"truncate_dim": 8}, "truncate_dim"),
        ],
    )
    def test_other_steps_are_refused_for_vectors_but_not_for_training(
        self, run, tmp_path, pooling, more, settings, named
    ):
        folder = as_sentence_encoder(save_encoder(tmp_path / "e", "bert", transformers.AutoModel), pooling, *more)
        (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))
        for words in (["embed", folder, "--text", "好"], ["export", folder, "--format", "hf"]):
            result = run(*words)
            assert (result.exit_code, named in result.stderr) == (2, True), result.stderr
        assert addnorm.fit(make_reviews(40), "label", base=folder, **STEPS).predict(TEXTS).height == len(TEXTS)

    def test_a_prompt_that_is_not_the_default_changes_nothing(self, tmp_path):
        folder = as_sentence_encoder(save_encoder(tmp_path, "bert", transformers.AutoModel), self.CLS)
        settings = {"prompts": {"query": "query: ", "document": ""}, "default_prompt_name": "document"}
        (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))
        states = their_outputs(transformers.AutoModel, folder, TEXTS, max_length=20)[0][0]
        np.testing.assert_allclose(addnorm.load(folder).embed(TEXTS), states[:, 0], atol=1e-4)

    def test_a_download_that_lacks_the_pooling_folder_is_refused(self, tmp_path):
        folder = as_sentence_encoder(save_encoder(tmp_path, "bert", transformers.AutoModel), self.CLS)
        (folder / "1_Pooling" / "config.json").unlink()
        with pytest.raises(AddnormError, match=r"lacks 1_Pooling/config\.json"):
            addnorm.load(folder)


TOKENIZERS = {
    "trimmed bytes": Tokenizer(byte_level_bpe().to_str()),
    "bytes": Tokenizer(byte_level_bpe(trims_offsets=False).to_str()),
    "sentencepiece": Tokenizer(sentencepiece().to_str()),
}
WORDS = ["the", "food", "Zoë", "😡", "👍", "𠮷", "很", "好", "(", ").", "ＡＢ"]


@pytest.mark.parametrize("kind", TOKENIZERS)
@given(st.lists(st.tuples(st.sampled_from([" ", "  ", "\n", "\u3000"]), st.sampled_from(WORDS)), min_size=1))
def test_every_word_has_tokens_with_its_exact_offsets(kind, words):
    text, places = "", set()
    for gap, word in words:
        places.add((len(text + gap), len(text := text + gap + word)))
    (tokens,) = TOKENIZERS[kind].located([text])
    firsts = np.flatnonzero(tokens.begins_word)
    starts, ends = tokens.offsets[firsts, 0], tokens.offsets[np.append(firsts[1:], len(tokens.ids)) - 1, 1]
    assert {start for start, _ in places} <= set(starts) and {end for _, end in places} <= set(ends)
    assert "".join(text[start:end] for start, end in zip(starts, ends, strict=True)) == "".join(text.split())


@pytest.mark.parametrize("family", ["roberta", "xlm-roberta"])
def test_entities_are_found_at_their_exact_characters(bases, family, notices):
    def with_emoji(rows):
        return [{**row, "text": row["text"].replace("棒", "😡").replace("家", " ")} for row in rows]

    settings = {**QUICK, "lr": 6e-3, "layers": 2, "steps": 200, "report": False}
    model = addnorm.fit(with_emoji(make_entities(500)), base=bases[family], **settings)
    assert said(notices, "splits off each Chinese character")
    assert not any(notice.id.startswith("spans-inside") for notice in notices)
    rows = with_emoji(make_entities(60, seed=1))
    found = model.predict([row["text"] for row in rows])["prediction"].to_list()
    pairs = [(row, one) for row, spans in zip(rows, found, strict=True) for one in spans]
    assert all(row["text"][one["start"] : one["end"]] == one["text"] == one["text"].strip() for row, one in pairs)
    assert any("😡" in one["text"] and [one["start"], one["end"], "PER"] in row["label"] for row, one in pairs)

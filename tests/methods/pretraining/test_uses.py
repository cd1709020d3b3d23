"""fill, follows, embed, evaluate and export, against transformers."""

import json
import math

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from conftest import make_reviews, released, review_documents, said, save_bert, write_corpus

import addnorm
from addnorm import AddnormError
from addnorm.nn import Packed

TEXTS = ["今天的饭菜很好", "汤 iPhone15 还是咸😡", "", "一丁丂“七”"]


def reference(name, kind=transformers.BertForPreTraining):
    network, report = kind.from_pretrained(name, output_loading_info=True)
    assert not report["missing_keys"] and not report["mismatched_keys"]
    return network.requires_grad_(False), transformers.AutoTokenizer.from_pretrained(name)


def assert_heads_agree(model, name, first, second):
    network, tokenizer = reference(name)
    batch = tokenizer(first, second, return_tensors="pt")
    theirs, encoded = network(**batch), model.inference.predictor.tokenizer.encode([first], [second])
    assert encoded.ids(0).tolist() == batch["input_ids"][0].tolist()
    with torch.no_grad():
        ours = model.network(Packed.of([encoded.ids(0)], [encoded.segments(0)]), range(len(encoded.flat)))
    torch.testing.assert_close(ours["mlm"], theirs.prediction_logits[0], atol=1e-3, rtol=0)
    torch.testing.assert_close(ours["nsp"], theirs.seq_relationship_logits, atol=1e-3, rtol=0)
    assert model.follows(first, second) == pytest.approx(
        theirs.seq_relationship_logits.softmax(1)[0, 0].item(), abs=1e-4
    )

    batch = tokenizer(first, return_tensors="pt")
    tops = network(**batch).prediction_logits[batch["input_ids"] == tokenizer.mask_token_id].softmax(1)
    for answers, row in zip(model.fill(first, top=3), tops[:, : len(tokenizer)], strict=True):
        assert [answer["token"] for answer in answers] == tokenizer.convert_ids_to_tokens(row.topk(3).indices)
        assert [answer["probability"] for answer in answers] == pytest.approx(row.topk(3).values.tolist(), abs=1e-4)


@pytest.mark.hub
def test_bert_base_chinese_agrees_on_both_heads():
    released(name := "google-bert/bert-base-chinese")
    assert_heads_agree(addnorm.load(name), name, "我[MASK]天去[MASK]试", "准备好了简历")


@pytest.mark.parametrize("activation", ["gelu", "relu"])
def test_a_hugging_face_folder_agrees_on_both_heads(tmp_path, activation):
    folder = save_bert(tmp_path, hidden_act=activation)
    assert_heads_agree(addnorm.load(folder), folder, "今[MASK]的饭[MASK]", "很好")


@pytest.mark.parametrize("settings", [{}, {"positions": "sinusoidal", "activation": "relu", "lowercase": False}])
def test_an_exported_pretrained_model_gives_the_same_ids_and_logits(run, corpus, tmp_path, settings):
    model = addnorm.pretrain(corpus, out="m", width=32, steps=5, verbose=False, **settings)
    assert run("export", "m", "--format", "hf").exit_code == 0
    assert_heads_agree(model, tmp_path / "m-hf", "一[MASK]丂 Café iPhone ＡＢ", "七[MASK]\u200b丄😡")
    assert addnorm.load(tmp_path / "m-hf").fill("一[MASK]") == model.fill("一[MASK]")


@pytest.mark.parametrize("labels", [["差", "好"], ["a", "b", "c"], [1000.5, 2000.25, 3500.0]])
def test_an_exported_fine_tuned_model_gives_the_same_answers(tiny_bert, tmp_path, labels):
    data = make_reviews(60).with_columns(label=pl.Series((labels * 30)[:60]))
    model = addnorm.fit(data, "label", base=tiny_bert, steps=5, lr=0.01, ngrams=False, verbose=False)
    model.export(tmp_path / "hf", format="hf")
    network, tokenizer = reference(tmp_path / "hf", transformers.AutoModelForSequenceClassification)
    logits, ours = network(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits, model.predict(TEXTS)
    if model.task == "regress":
        np.testing.assert_allclose(logits[:, 0], ours["prediction"], rtol=1e-5)
    else:
        columns = [f"probability_{network.config.id2label[place]}" for place in range(len(labels))]
        np.testing.assert_allclose(logits.softmax(1), ours.select(columns).to_numpy(), atol=1e-5)


def test_export_replaces_only_its_own_folders_and_only_when_asked(run, pretrained, tiny_bert, tmp_path):
    words = ["export", pretrained, "--format", "hf", "--out"]
    assert run(*words, "hf").exit_code == 0
    (tmp_path / "hf" / "README.md").write_text("mine")
    assert "--overwrite" in run(*words, "hf").stderr
    assert run(*words, "hf", "--overwrite").exit_code == 0 and (tmp_path / "hf" / "README.md").exists()
    assert all("never replaced" in run(*words, other, "--overwrite").stderr for other in (pretrained, tiny_bert))


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_embeddings_agree_with_transformers(tiny_bert, pooling):
    network, tokenizer = reference(tiny_bert, transformers.BertModel)
    states = [network(**tokenizer(text, return_tensors="pt")).last_hidden_state[0] for text in TEXTS]
    expected = [state.mean(0) if pooling == "mean" else state[0] for state in states]
    np.testing.assert_allclose(addnorm.load(tiny_bert).embed(TEXTS, pooling=pooling), torch.stack(expected), atol=1e-5)


def test_embed_writes_one_vector_per_row_in_every_format(run, reviews_model, tmp_path):
    expected = addnorm.load(reviews_model).embed(TEXTS)
    (tmp_path / "a.txt").write_text("\r\n".join(TEXTS) + "\r\n", "utf-8-sig")
    pl.DataFrame({"id": ["007", "2", "3", "4"], "review": TEXTS}).write_csv("a.csv")
    for out in ("v.npy", "v.jsonl", "v.csv"):
        assert run("embed", reviews_model, "a.csv", "--out", out).exit_code == 0
    table = pl.read_csv("v.csv", schema_overrides={"id": pl.String})
    assert table["id"][0] == "007"
    printed = json.loads(run("embed", reviews_model, "a.txt", "--json").stdout)["embeddings"]
    for found in (np.load("v.npy"), pl.read_ndjson("v.jsonl")["embedding"].to_list(), table[:, 2:].to_numpy(), printed):
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_long_texts_are_cut_around_what_matters_with_a_notice(tiny_bert, notices):
    model, far = addnorm.load(tiny_bert), "面" * 200
    assert model.fill(f"{far}今[MASK]的{far}") == model.fill(f"{far[:30]}今[MASK]的{far[:29]}")
    assert model.follows(f"好{far}今", "很好") == model.follows(f"{far[:58]}今", "很好")
    np.testing.assert_allclose(model.embed([far]), model.embed([far[:62]]))
    assert said(notices, "around it") and said(notices, "The pair ran past 64") and said(notices, "1 text", "past 64")


def test_a_byte_that_the_console_could_not_decode_is_read_as_a_question_mark(tiny_bert):
    model = addnorm.load(tiny_bert)
    assert model.fill("今\udcb5[MASK]") == model.fill("今?[MASK]")
    assert model.follows("今\udcb5", "\udcb5好") == model.follows("今?", "?好")


def test_a_mask_may_be_typed_in_other_ways_and_predict_fills_it(pretrained):
    model, text = addnorm.load(pretrained), "一丁丂七丄一丁{}七丄。"
    typed = [text.format(mask) for mask in ("[MASK]", "[mask]", "【MASK】", "［ＭＡＳＫ］")]
    assert all(model.fill(one) == model.fill(typed[0]) for one in typed)
    assert model.predict([*typed, "无"])["prediction"].to_list() == [text.format("丂")] * 4 + ["无"]


def test_evaluate_scores_any_checkpoint_as_a_plain_count_would(tmp_path):
    """A head that ignores its input makes the right scores easy to work out."""
    network = transformers.BertForMaskedLM.from_pretrained(save_bert(tmp_path / "b", transformers.BertForMaskedLM))
    with torch.no_grad():
        for parameter in network.cls.predictions.transform.LayerNorm.parameters():
            parameter.zero_()
        network.cls.predictions.bias.zero_()[6] = 3.0  # 好
    network.save_pretrained(tmp_path / "b")
    result = addnorm.load(tmp_path / "b").evaluate({"text": ["好" * 20, "差" * 20, "差" * 20, "差" * 20] * 5})
    loss = math.log(network.config.vocab_size - 1 + math.exp(3)) - 3 / 4
    assert [result["metrics"][name] for name in ("mlm_loss", "mlm_accuracy")] == pytest.approx([loss, 0.25])
    assert result["baselines"]["unigram"]["metrics"]["mlm_accuracy"] == 0.75
    assert said(result["warnings"], "no next-sentence head")


def test_a_head_that_was_never_trained_is_called_random(tiny_bert, tmp_path, notices):
    folder = save_bert(tmp_path / "b")
    transformers.BertForPreTraining(transformers.BertConfig.from_pretrained(folder)).save_pretrained(folder)
    addnorm.load(tiny_bert).fill("[MASK]")
    assert not notices
    with pytest.raises(addnorm.AddnormError, match=r"masked LM head .* never trained"):
        addnorm.load(folder).fill("[MASK]")
    addnorm.load(folder).evaluate(write_corpus(tmp_path / "a.txt", review_documents(10)))
    assert said(notices, "next-sentence head", "never trained") and said(notices, "blind guess")


def test_a_head_that_is_not_tied_is_left_out_rather_than_misread(tmp_path):
    with pytest.raises(AddnormError, match="no masked LM head"):
        addnorm.load(save_bert(tmp_path, tie_word_embeddings=False)).fill("[MASK]")


def test_the_commands_print_the_json_that_the_reference_names(run, pretrained, corpus):
    def printed(*words):
        assert run(*words).stdout
        return json.loads(run(*words, "--json").stdout)

    masks = printed("fill", pretrained, "[MASK]丁[MASK]", "--top", 2)["masks"]
    assert [[set(answer) for answer in tops] for tops in masks] == [[{"token", "probability"}] * 2] * 2
    assert 0 < printed("follows", pretrained, "一", "丁")["probability"] < 1
    scores = printed("evaluate", pretrained, corpus, "--set", "valid_rows=70")
    assert (scores["task"], scores["rows"]) == ("pretrain", 70)
    assert {"mlm_loss", "mlm_accuracy", "nsp_accuracy"} < set(scores["metrics"])
    assert printed("inspect", corpus)["documents"] == printed("inspect", pretrained)["documents"] == 400


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fill PRETRAINED 没有", "no [MASK]"),
        ("fill PRETRAINED [MASK] --top 0", "1 or more"),
        ("fill TUNED [MASK]", "no pre-training heads"),
        ("fill models/none [MASK]", "no model folder"),
        ("follows PRETRAINED 一 \u200b", "second sentence is empty"),
        ("predict PRETRAINED --text 你好", "fit as --base"),
        ("embed TABLE --text 你好", "table model"),
        ("embed TUNED --text 你好 --pooling max", "mean or cls"),
        ("embed TUNED --text 你好 --out v.pkl", ".npy"),
        ("export TABLE --format hf", "table model"),
        ("export TUNED --format pt", "Give onnx, or hf"),
        ("evaluate PRETRAINED models", "holds no"),
        ("fit a.csv b.csv", "no file a.csv"),
    ],
)
def test_mistakes_give_one_message(run, tmp_path, pretrained, reviews_model, homes_model, words, message):
    (tmp_path / "models").mkdir()
    models = {"PRETRAINED": pretrained, "TUNED": reviews_model, "TABLE": homes_model}
    result = run(*(models.get(word, word) for word in words.split()))
    assert result.exit_code == 2 and message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["models"]

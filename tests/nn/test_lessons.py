"""Masking and sentence pairs on plain tensors and strings, tokenizers, and a model's own network."""

import numpy as np
import pytest
import torch
from conftest import make_pairs, make_reviews
from hypothesis import given
from hypothesis import strategies as st

import addnorm
from addnorm import AddnormError
from addnorm.nn import generate, mask_tokens, next_sentence_pairs

MASKING = {"mask_id": 3, "vocab_size": 500, "special_ids": [0, 1, 2]}


def test_mask_tokens_chooses_15_percent_and_splits_them_80_10_10():
    torch.manual_seed(0)
    ids = torch.randint(4, 500, (2000, 50))
    ids[:, 0], ids[:, 41:] = 1, 0
    before, (inputs, labels) = ids.clone(), mask_tokens(ids, **MASKING)
    chosen = labels != -100
    assert torch.equal(ids, before) and torch.equal(torch.where(chosen, labels, inputs), ids)
    assert not chosen[ids < 4].any() and chosen.sum(dim=1).tolist() == [6] * 2000
    shares = [(inputs[chosen] == one).float().mean() for one in (3, labels[chosen])]
    assert shares == pytest.approx([0.8, 0.1], abs=0.012)
    assert inputs[chosen].min() == 3


def test_torchs_seed_decides_the_mask_of_one_sequence():
    found = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        found.append(mask_tokens(torch.arange(4, 100), **MASKING)[1].tolist())
    assert found[0] == found[1] != found[2] and len(found[0]) == 96


@given(st.lists(st.integers(1, 5), min_size=1, max_size=6), st.booleans())
def test_a_pairs_label_is_true(sizes, as_text):
    documents = [[f"第{place}篇第{line}句。" for line in range(size)] for place, size in enumerate([2, *sizes])]
    pairs = next_sentence_pairs(["".join(one) for one in documents] if as_text else documents)
    assert [pair.first for pair in pairs] == [line for one in documents for line in one[:-1]]
    for first, second, label in pairs:
        assert (label == 0) == any(first + second in "".join(one) for one in documents) == (first[:3] == second[:3])


def test_half_of_the_pairs_are_true_and_one_document_is_refused():
    torch.manual_seed(0)
    pairs = next_sentence_pairs([[f"{place}a", f"{place}b"] for place in range(2000)])
    assert np.mean([pair.label for pair in pairs]) == pytest.approx(0.5, abs=0.04)
    with pytest.raises(AddnormError, match="two documents"):
        next_sentence_pairs("第一句。第二句。")


def test_a_learnt_tokenizer_shows_its_tokens_and_decodes():
    tokenizer = addnorm.learn_tokenizer(["我爱中国，love it"], vocab_size=300)
    assert tokenizer.tokenize("我爱ab") == ["我", "爱", "a", "##b"]
    batch = tokenizer("我爱[MASK]国")
    assert batch.tokens == [["[CLS]", "我", "爱", "[MASK]", "国", "[SEP]"]]
    assert tokenizer.decode(batch.ids[0]) == "我爱[MASK]国"
    assert tokenizer.decode(batch.ids[0], keep_special=True) == "[CLS]我爱[MASK]国[SEP]"
    assert tokenizer.decode(tokenizer(["我爱中国，love it", "猫"]).ids) == ["我爱中国，love it", "[UNK]"]


def test_a_text_models_network_and_tokenizer_give_its_predictions(tiny_bert):
    reviews = make_reviews(40)
    model = addnorm.fit(reviews, "label", base=tiny_bert, steps=2, ngrams=False, device="cpu", verbose=False)
    batch = model.tokenizer(reviews["review"].to_list())
    assert isinstance(model.network, torch.nn.Module) and not model.network.training
    found = model.network(batch.ids, batch.padding_mask).sigmoid()[:, 0].detach()
    assert found.tolist() == pytest.approx(
        model.predict(reviews)[f"probability_{model.classes[1]}"].to_list(), abs=1e-5
    )
    assert model.target_tokenizer is None


def test_generating_from_a_translators_network_gives_its_greedy_translations(translator, homes_model):
    model, texts = addnorm.load(translator, device="cpu"), make_pairs(5, seed=3)["zh"].to_list()
    batch, words = model.tokenizer(texts), model.target_tokenizer
    written = generate(model.network, batch.ids, batch.padding_mask, start_id=words.start_id, end_id=words.end_id)
    assert words.decode(written) == model.predict(texts, beam=1)["prediction"].to_list()
    assert "".join(model.tokenizer.tokenize(texts[0])) == texts[0]
    table = addnorm.load(homes_model)
    assert table.tokenizer is None and isinstance(table.network, torch.nn.Module)

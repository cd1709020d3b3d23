"""Pairs and masks."""

import sys

import numpy as np
import pytest
from conftest import problem_of
from hypothesis import given
from hypothesis import strategies as st

from addnorm import AddnormError
from addnorm.methods.pretraining.examples import draw_examples, mask_examples
from addnorm.nn.objectives import NO_LABEL, Masker
from addnorm.train.batching import BatchSampler

FIRST = 0x4E00


def numbered(shape):
    """Every token of the corpus is a character of its own, so each tells where it came from."""
    characters = (chr(FIRST + place) for place in range(20_000))
    return ["\n".join("".join(next(characters) for _ in range(n)) for n in lengths) for lengths in shape]


def dataset_of(texts, **settings):
    return problem_of({"text": texts}, corpus=True, **settings)


def epoch(documents, seed=0, **options):
    return draw_examples(documents, np.arange(len(documents.rows)), np.random.default_rng(seed), **options)


def masked_examples(examples, tokenizer):
    masker = Masker(tokenizer.mask_id, tokenizer.size, tokenizer.special_ids)
    return mask_examples(examples, masker, 0.15, np.random.default_rng(0))


def sides(example, tokenizer):
    tokens = [tokenizer.token(place) for place in example.ids.tolist()]
    assert tokens[0] == "[CLS]" and tokens[-1] == "[SEP]"
    return "".join(tokens[1:-1]).split("[SEP]")


@given(
    st.lists(st.lists(st.integers(1, 60), min_size=1, max_size=5), min_size=5, max_size=12),
    st.integers(5, 64),
    st.sampled_from([None, 8]),
)
def test_every_example_fits_and_its_label_is_true(shape, max_length, length):
    texts = numbered(shape)
    found = dataset_of(texts, max_length=max_length)
    flat = [text.replace("\n", "") for text in texts]
    seen = {}
    for name, part in (("train", found.train), ("valid", found.valid)):
        seen[name] = set()
        for example in epoch(part, pairs=True, length=length):
            parts = sides(example, found.train.cache.tokenizer)
            homes = [next(n for n, text in enumerate(flat) if side in text) for side in parts]
            seen[name] |= set(homes)
            assert all(parts) and len(example.ids) <= min(max_length, length or max_length)
            assert example.segments.tolist() == [0] * (len(parts[0]) + 2) + [1] * (len(example.ids) - len(parts[0]) - 2)
            if len(parts) == 1:
                assert example.label == NO_LABEL
            else:
                assert (example.label == 0) == ("".join(parts) in flat[homes[0]]) == (homes[0] == homes[1])
    assert seen["valid"] and not seen["train"] & seen["valid"]


def test_pairs_meet_at_sentence_ends_and_are_half_true_with_no_cue_in_their_length():
    texts = numbered(np.random.default_rng(0).integers(3, 30, (100, 8)))
    found = dataset_of(texts, max_length=48)
    examples = [example for seed in range(20) for example in epoch(found.train, seed, pairs=True)]
    labels, lengths = np.array([(example.label, len(example.ids)) for example in examples]).T
    assert labels.mean() == pytest.approx(0.5, abs=0.02) and abs(np.corrcoef(labels, lengths)[0, 1]) < 0.04
    lines = [line for text in texts for line in text.split("\n")]
    starts, ends = {line[0] for line in lines}, {line[-1] for line in lines}
    assert all(
        a[-1] in ends and b[0] in starts for a, b in (sides(one, found.train.cache.tokenizer) for one in examples)
    )


def test_a_true_next_sentence_from_a_repeated_document_is_labelled_true():
    found = dataset_of(["甲乙丙。丁戊己。"] * 30)
    assert {example.label for example in epoch(found.train, pairs=True)} == {0}


def test_a_very_long_line_is_all_used_in_pairs_that_fit():
    found = dataset_of(numbered([[5000]]), max_length=64, valid_share=0.01)
    examples = [example for seed in range(40) for example in epoch(found.train, seed, pairs=True)]
    assert all(len(one.ids) <= 64 and all(sides(one, found.train.cache.tokenizer)) for one in examples)
    assert {example.label for example in examples} == {0, 1}
    assert len(set(np.concatenate([example.ids for example in examples]))) - 2 >= 0.99 * len(found.train.tokens)


@pytest.mark.parametrize("whole_word", [False, True])
def test_masking_takes_15_percent_split_80_10_10_and_spares_special_tokens(whole_word):
    texts = ["我们今天去北京大学面试。他喜欢弹琵琶，也喜欢计算机科学。" * 4 + text for text in numbered([[9]] * 100)]
    found = dataset_of(texts, whole_word=whole_word)
    tokenizer, examples = found.train.cache.tokenizer, epoch(found.train, pairs=True) * 30
    masked = masked_examples(examples, tokenizer)
    now, was = (
        np.concatenate([ids[one.chosen] for one, ids in zip(masked, rows, strict=True)])
        for rows in ([m.ids for m in masked], [e.ids for e in examples])
    )
    assert len(was) / sum(len(one.ids) - 3 for one in examples) == pytest.approx(0.15, abs=0.004)
    assert [(now == tokenizer.mask_id).mean(), (now == was).mean()] == pytest.approx([0.8, 0.1], abs=0.01)
    assert not np.isin(was, tokenizer.special_ids).any()
    assert not np.isin(now[now != tokenizer.mask_id], tokenizer.special_ids).any()
    assert all((np.delete(one.ids, one.chosen) == np.delete(one.example.ids, one.chosen)).all() for one in masked)


@pytest.mark.parametrize(("whole_word", "expected"), [(True, {"我", "喜欢", "琵琶"}), (False, set("我喜欢琵琶"))])
def test_what_is_masked_together(whole_word, expected):
    found = dataset_of(["我喜欢琵琶"], whole_word=whole_word)
    masked = masked_examples(epoch(found.train, pairs=False) * 100, found.train.cache.tokenizer)
    assert {
        "".join(map(found.train.cache.tokenizer.token, one.example.ids[one.chosen].tolist())) for one in masked
    } == expected


def test_the_pieces_of_an_english_word_are_masked_together():
    found = dataset_of(["zq café"], whole_word=True)
    masked = masked_examples(epoch(found.train, pairs=False) * 50, found.train.cache.tokenizer)
    assert {tuple(one.chosen) for one in masked} == {(1, 2), (3, 4, 5, 6)}


def test_whole_words_without_a_segmenter_is_an_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "rjieba", None)
    with pytest.raises(AddnormError, match="rjieba"):
        dataset_of(["没有分词器"], whole_word=True)


def test_a_huge_order_still_visits_each_row_once_and_differs_by_epoch():
    order = BatchSampler(2**20 + 6, 2**18, seed=0, lean=True)
    first = np.concatenate([order.at(step) for step in range(4)])
    assert np.array_equal(np.sort(first), np.arange(order.rows))
    assert np.ptp(first[:8]) > order.rows / 2 and not np.array_equal(order.at(4), order.at(0))

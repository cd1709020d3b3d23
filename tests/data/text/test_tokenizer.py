import polars as pl
import pytest
import transformers
from conftest import FILLER, VOCAB
from hypothesis import given
from hypothesis import strategies as st

import addnorm
from addnorm.data.text.language import detect_language
from addnorm.methods.translation.subwords import Subwords

texts = st.text(st.sampled_from(FILLER + "abcXY 12，é😡\u200b\n"), min_size=1, max_size=30)


@pytest.fixture(scope="module")
def both(tiny_bert):
    return addnorm.load_bert(tiny_bert)[1], transformers.AutoTokenizer.from_pretrained(tiny_bert)


@given(first=texts, second=st.none() | texts, limit=st.integers(5, 40))
def test_ids_and_cuts_equal_the_reference(both, first, second, limit):
    ours, theirs = both
    encoded = ours.encode([first], second and [second], max_length=limit)
    expected = theirs(first, second, truncation=True, max_length=limit)
    assert encoded.ids(0).tolist() == expected.input_ids
    assert encoded.segments(0).tolist() == expected.token_type_ids
    assert encoded.full_lengths[0] == len(theirs(first, second).input_ids)


def test_a_bare_string_is_one_text(both):
    ours, theirs = both
    for sides in (["很好吃"], ["很好吃", "汤很咸"], [""]):
        encoded = ours.encode(*sides)
        assert [encoded.ids(row).tolist() for row in range(len(encoded.lengths))] == [theirs(*sides).input_ids]
    expected = theirs("很好 ab", add_special_tokens=False, return_offsets_mapping=True)
    assert ours.pieces("很好 ab") == [one.ids for one in ours.located("很好 ab")] == [expected.input_ids]
    assert ours.pieces_with_offsets("很好 ab") == [(expected.input_ids, expected.offset_mapping)]
    assert ours.origins("很好", 9, "head").tolist() == [[-1, -1], [0, 0], [0, 1], [-1, -1]]
    assert ours.unknown_pieces("好 OK") == {"OK": 1}
    assert ours.extended("麤麤", ours.size).size == ours.size + 1


def test_subwords_take_a_bare_string_as_one_text():
    subwords = Subwords.learn("tasty soup " * 20, 300)
    (ids,) = subwords.encode("tasty soup")
    assert subwords.decode(ids.tolist()) == "tasty soup" and len(ids) == 3


def test_lists_of_unequal_length_are_not_paired(both):
    with pytest.raises(addnorm.AddnormError, match=r"lengths \[1, 2\]"):
        both[0].encode("很好", ["汤", "咸"])


def spelt(encoded):
    return " ".join(VOCAB[token] for token in encoded.ids(0))


def test_head_and_tail_are_kept(both):
    assert spelt(both[0].encode(["今天的饭菜很好"], max_length=6, truncate="head_tail")) == "[CLS] 今 天 很 好 [SEP]"


@pytest.mark.parametrize("text", ["", "   ", "\u200b"])
def test_an_empty_text_is_a_valid_input(both, text):
    assert spelt(both[0].encode([text])) == "[CLS] [SEP]"


def test_a_vocabulary_without_capitals_is_noticed(both):
    tokenizer = both[0]
    assert tokenizer.loses_capitals
    assert tokenizer.unknown_pieces(["好Ok😡😡", "Ok 好"]) == {"Ok😡😡": 1, "Ok": 1}
    assert spelt(tokenizer.lowercased().encode(["Ok"])) == "[CLS] o ##k [SEP]"


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("新买的iPhone 15 Pro很好用", "Chinese"),
        ("這家店的服務很差", "Chinese"),
        ("The soup was cold and late", "English"),
        ("cheap wireless headphones", "English"),
        ("配達がとても遅かったです", "other"),
        ("La sopa llegó fría y muy tarde", "other"),
        ("Die Suppe kam kalt und viel zu spät", "other"),
        ("Суп был холодный", "other"),
    ],
)
def test_language(text, language):
    assert detect_language(pl.Series([text])) == language

import pytest
from conftest import said
from hypothesis import example, given
from hypothesis import strategies as st

from addnorm.methods.translation.subwords import END, SMALLEST_VOCABULARY, START, Subwords

TEXTS = ["我买了iPhone 15，很喜欢。", "I bought an iPhone 15, and I'm glad.", "他说：“好。” <s></s> <0x41> ▁a"] * 20
WORDS = Subwords.learn(TEXTS, 1000)


@given(st.text() | st.lists(st.sampled_from([*TEXTS[:3], " ", "\n", "\t", "𠮷", "e\u0301", "ＡＢ", "😡"])).map("".join))
@example("<s></s><0x41>  ▁ ##a \x00\ufeff\u2028 ")
def test_any_text_comes_back_exactly_and_never_spells_a_special_token(text):
    (ids,) = WORDS.encode([text])
    assert WORDS.decode(ids.tolist()) == text
    assert ids[-1] == END
    assert not {START, END} & set(ids[:-1].tolist())


def test_common_words_become_pieces_and_digits_stay_single():
    (ids,) = WORDS.encode(["我买了iPhone 15，很喜欢"])
    assert [WORDS.decode([token]) for token in ids[:-1]] == ["我买了", "iPhone", "1", "5", "，", "很喜欢"]
    first, later = WORDS.encode(["bought", "I bought"])
    assert first.tolist() == later[1:].tolist()


def test_a_vocabulary_is_the_same_each_time_and_after_saving():
    texts = [chr(0x4E00 + n) + chr(0x4E00 + n * 7 % 300) for n in range(300)] * 13  # Every count is a tie.
    for most in (400, 700):
        saved = Subwords.learn(texts, most).to_json()
        assert Subwords.learn(texts, most).to_json() == saved
        assert len(Subwords.from_json(saved)) == most
    reopened = Subwords.from_json(WORDS.to_json())
    assert [ids.tolist() for ids in reopened.encode(TEXTS[:3])] == [ids.tolist() for ids in WORDS.encode(TEXTS[:3])]


def test_a_vocabulary_too_small_for_the_characters_reports_its_coverage(notices):
    Subwords.learn(["甲甲甲甲乙乙丙丙"], SMALLEST_VOCABULARY)
    assert said(notices, "covers 75.0%", "vocab_size=261")


@pytest.mark.parametrize("texts", [TEXTS, ["甲", "乙"]])
def test_the_smallest_vocabulary_still_spells_everything(texts):
    words = Subwords.learn(texts, SMALLEST_VOCABULARY)
    assert len(words) <= SMALLEST_VOCABULARY
    assert [words.decode(ids.tolist()) for ids in words.encode(TEXTS[:3])] == TEXTS[:3]

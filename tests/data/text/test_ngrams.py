"""The TF-IDF of character n-grams, against scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from addnorm.data.text.ngrams import Tfidf

TEXTS = st.lists(st.text("abAB好差😀 \t\n，", max_size=14), min_size=1, max_size=8)


@pytest.mark.parametrize(("by_word", "analyzer", "lengths"), [(False, "char", (1, 3)), (True, "char_wb", (3, 5))])
@given(train=TEXTS, new=TEXTS)
def test_features_equal_scikit_learns_up_to_the_order_of_the_columns(by_word, analyzer, lengths, train, new):
    train = [*train, "abab"]
    theirs = TfidfVectorizer(analyzer=analyzer, ngram_range=lengths, sublinear_tf=True).fit(train)
    expected = theirs.transform(train + new).toarray()
    actual = Tfidf.fit(train, by_word).transform(train + new).for_scipy().toarray()
    np.testing.assert_allclose(np.sort(actual), np.sort(expected), atol=1e-6)
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-6)


def test_a_limited_vocabulary_keeps_the_ngrams_that_are_in_most_texts():
    tfidf = Tfidf.fit(["好", "好", "好", "差", "差", "慢慢慢慢"], by_word=False, most=2)
    assert tfidf.transform(["好", "差", "慢", ""]).for_scipy().count_nonzero(axis=1).tolist() == [1, 1, 0, 0]


def test_hashes_never_change_because_model_folders_store_them():
    multiplier = 0x9E3779B97F4A7C15
    first, second = ord("好") * multiplier, ord("吃") * multiplier
    expected = sorted(value % 2**64 for value in (first, second, (first + ord("吃")) * multiplier))
    assert Tfidf.fit(["好吃"], by_word=False).hashes.tolist() == expected

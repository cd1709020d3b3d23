"""Rough language detection for a text column, enough to choose a pretrained BERT."""

import polars as pl

_ENGLISH = r"(?i)\b(the|and|of|to|is|it|this|that|with|for|not|you|are|very|but|my|have|from|what|how)\b"
# Common words of other languages that can be written with few accents or none.
_NOT_ENGLISH = r"(?i)\b(de|la|el|le|les|que|est|und|der|ist|nicht|het|een|di|che|il|yang|dan|ang|ng|na|och|ve)\b"


def detect_language(texts: pl.Series) -> str:
    """Return "Chinese", "English" or "other"."""
    texts = texts.drop_nulls()
    texts = texts.gather_every(1 + len(texts) // 5000).str.head(1000)

    def count(pattern: str) -> int:
        return int(texts.str.count_matches(pattern).sum())

    han, kana = count(r"\p{Han}"), count(r"[\p{Hiragana}\p{Katakana}&&\p{L}]")
    words = count(r"[\p{L}--\p{Han}]+")
    if han > words and kana < 0.05 * han:
        return "Chinese"
    is_plain_latin = count(r"[a-zA-Z]") >= 0.98 * count(r"\p{L}")
    return "English" if is_plain_latin and count(_NOT_ENGLISH) <= count(_ENGLISH) + 0.02 * words else "other"

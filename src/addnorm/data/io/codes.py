"""Codes that are written in digits but are no quantities: `007`, order numbers, and sections such as `1.10`."""

import polars as pl

_LONG_CODE = r"^[0-9]{16,}$"  # A float cannot hold so many digits.
_DOTTED = r"^\d{1,3}\.[1-9]\d?$"
_PROBE_ROWS = 200
_TWO_CODES = 1.5  # A code with this many times the usual rows is taken for two.


def has_leading_zeros(strings: pl.Series) -> bool:
    """Return whether cells like 007 are common enough to be codes rather than typos."""
    return bool(strings.str.contains(r"^0\d+$").sum() > 0.05 * strings.count())


def has_long_codes(strings: pl.Series) -> bool:
    """Return whether many cells are order numbers: 16 digits or more, of one form or more exact than any amount."""
    cells = strings.drop_nulls().gather_every(1 + len(strings) // _PROBE_ROWS).str.strip_prefix("'")
    codes = cells.filter(cells.str.contains(_LONG_CODE))
    if len(codes) <= 0.2 * len(cells):
        return False
    alike = max(forms.unique_counts().to_numpy().max() for forms in (codes.str.len_bytes(), codes.str.head(2)))
    exact = [x for x in codes if len(x) > 17 and not x.endswith("000") and (len(x) > 40 or int(float(x)) != int(x))]
    return alike > 0.8 * len(cells) or 2 * len(exact) > len(codes)


def are_dotted_codes(strings: pl.Series) -> bool:
    """Return whether the cells count the items of groups: 1.1, 1.2, ... 1.10, 2.1.

    Decimals would include 2.0 or 1.05. Codes show themselves by a 1.10, or by so many rows that a 2.0 is overdue.
    """
    first = strings.drop_nulls().head(_PROBE_ROWS)
    if 2 * first.str.contains(_DOTTED).sum() <= len(first) or first.str.contains(r"\.0").any():
        return False
    cells = strings.filter(strings.str.contains(r"^[-+]?\d"))
    if not (codes := cells.unique()).str.contains(rf"{_DOTTED}|^\d{{1,3}}$").all():
        return False
    parts = [tuple(map(int, code.split("."))) for code in codes]
    pairs = sorted(part for part in parts if part[1:])
    lasts, items = {pair[0]: pair[1] for pair in pairs}, {item for _, item in pairs}
    if any(part[0] in lasts for part in parts if not part[1:]):  # A group may lack items, but 2 beside 2.1 is 2.0.
        return False
    if 10 in items:
        return sum(item < 10 for item in items) > 2 and len(items) >= 0.7 * max(items)
    is_full = len(lasts) > 2 and 0 not in lasts and min(lasts.values()) > 1 and len(pairs) >= 0.85 * sum(lasts.values())
    return is_full and (len(lasts) - 1) * len(cells) >= 8 * len(codes)


def has_merged_codes(strings: pl.Series) -> bool:
    """Return whether dotted codes show that a spreadsheet saved 1.10 as 1.1.

    They count up to 1.9 and have no 1.10, yet they go on to 1.11, or 1.1 has the rows of two codes.
    """
    ninths = strings.filter(strings.str.ends_with(".9"))
    if not len(ninths) or strings.str.ends_with(".10").any() or not are_dotted_codes(strings):
        return False
    long_groups = ninths.unique().str.strip_suffix(".9").to_list()
    counts = [int(strings.is_in([f"{group}.{item}" for group in long_groups]).sum()) for item in range(1, 10)]
    return strings.str.ends_with(".11").any() or 8 * counts[0] > _TWO_CODES * sum(counts[1:])

"""The sparse matrix of n-grams, against dense arrays."""

import numpy as np
import pytest

from addnorm.data.text.sparse_rows import SparseRows


def random_counts(seed, entries, shape=(9, 16)):
    """The same counts as a sparse and as a dense matrix. The first and the last row are empty."""
    rng, dense = np.random.default_rng(seed), np.zeros(shape)
    rows, columns = rng.integers(1, shape[0] - 1, entries), rng.integers(0, shape[1], entries)
    np.add.at(dense, (rows, columns), 1)
    return SparseRows.counting(rows, columns, shape), dense


@pytest.mark.parametrize("entries", [0, 1, 80])
@pytest.mark.parametrize("outputs", [1, 3])
def test_sums_and_products_equal_the_dense_ones(entries, outputs):
    matrix, dense = random_counts(0, entries)
    weight = np.random.default_rng(1).normal(size=(16, outputs)).astype(np.float32)
    np.testing.assert_allclose(matrix @ weight, dense @ weight, atol=1e-12, strict=True)
    np.testing.assert_array_equal(matrix.row_sums(), dense.sum(axis=1))


@pytest.mark.parametrize("entries", [(0, 0), (0, 30), (60, 30)])
def test_aligned_matrices_can_be_compared_and_put_side_by_side(entries):
    (first, a), (second, b) = (random_counts(seed, count) for seed, count in enumerate(entries))
    first, second = first.aligned(second)
    parts = [first.with_values(first.values - second.values), second, SparseRows.of_column(a[:, 3])]
    joined = SparseRows.side_by_side(parts).for_scipy()
    np.testing.assert_array_equal(joined.toarray(), np.hstack([a - b, b, a[:, [3]]]))
    assert joined.has_canonical_format and len(parts[0].values) == np.count_nonzero(a - b)

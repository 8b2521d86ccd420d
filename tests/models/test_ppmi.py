import numpy as np
import pytest

import nnlm_jax


@pytest.mark.parametrize("dim", [5, 40])
def test_it_is_the_svd_of_the_ppmi(lines, tmp_path, dim):
    run = nnlm_jax.train("ppmi", lines, tmp_path, dim=dim, window=3, negative=2)
    X = np.zeros((len(run.wv),) * 2)
    for line in lines:
        rows = [run.wv.key_to_index[word] for word in line.split()]
        for i, a in enumerate(rows):
            for d, b in enumerate(rows[i + 1 : i + 4], 1):
                X[a, b] += 1 / d
                X[b, a] += 1 / d
    context = X.sum(0) ** 0.75 / np.sum(X.sum(0) ** 0.75)
    U, S, _ = np.linalg.svd(np.log(np.maximum(X / X.sum(1, keepdims=True) / context / 2, 1)))
    assert run.wv.vector_size == dim
    expected = U[:, :dim] * S[:dim] @ U[:, :dim].T
    np.testing.assert_allclose(run.wv.vectors @ run.wv.vectors.T, expected, atol=2e-3)


def test_it_is_swept_on_a_test_set(corpus, tmp_path):
    (pairs := tmp_path / "pairs.tsv").write_text("girl boy 9\nher his 8\ngirl today 1\n")
    table = nnlm_jax.sweep("ppmi", {"negative": [1, 256]}, tmp_path / "out", corpus, pairs=pairs)
    assert table.status.tolist() == ["complete", "failed"] and table.pairs_spearman[0] > 0

import numpy as np

from nnlm_jax.kernels.compiling import kernel


def test_a_kernel_runs_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])

    def first(values):
        return values[0]

    assert kernel(first)(np.array([7])) == 7


def test_an_edited_part_gives_the_kernel_another_place_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("nnlm_jax.kernels.compiling.__file__", tmp_path / "compiling.py")

    def place(code):
        (tmp_path / "part.py").write_text(code)
        return kernel(lambda: 0)._cache._impl.filename_base

    assert place("a = 1") == place("a = 1") != place("a = 2")

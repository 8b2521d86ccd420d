import os
import subprocess
import sys

import pytest

BEFORE_AND_AFTER = """
from nnlm_jax.data.cache import cache_root
guess = cache_root()
import datasets
assert guess == cache_root() == datasets.config.HF_DATASETS_CACHE / "nnlm_jax"
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["HOME", "XDG_CACHE_HOME", "HF_HOME", "HF_DATASETS_CACHE"])
def test_the_cache_lies_where_datasets_has_its_own(tmp_path, name):
    environment = {"PATH": os.defpath, "HOME": str(tmp_path), name: str(tmp_path / "here")}
    subprocess.run([sys.executable, "-c", BEFORE_AND_AFTER], env=environment, check=True)
    assert list((tmp_path / "here").rglob("nnlm_jax"))

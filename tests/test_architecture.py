import ast
import re
from pathlib import Path

import pytest

import nnlm_jax
from nnlm_jax.models import MODELS

PACKAGE = Path(nnlm_jax.__file__).parent
SOURCES = {file.relative_to(PACKAGE): file.read_text("utf-8") for file in PACKAGE.rglob("*.py")}
LAYERS = [
    *("support", "config", "data", "vectors", "layers", "models", "training", "inference", "runs"),
    *("analysis", "sweeps", "reports", "plots", "messages", "cli", "__main__", "__init__"),
]


def nodes(kind):
    for file, code in SOURCES.items():
        yield from ((file, node) for node in ast.walk(ast.parse(code)) if isinstance(node, kind))


def test_imports_point_one_way():
    for file, node in nodes(ast.ImportFrom):
        if node.module.startswith("nnlm_jax."):
            layer = LAYERS.index(file.parts[0].removesuffix(".py"))
            assert LAYERS.index(node.module.split(".")[1]) <= layer, (file, node.module)


def test_nothing_outside_models_goes_by_a_models_name():
    names = MODELS.keys() - {"glove"}  # which is also a file format
    for file, node in nodes(ast.Compare | ast.MatchValue):
        compared = {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)}
        assert file.parts[0] == "models" or not compared & names, (file, node.lineno)


@pytest.mark.parametrize(
    ("use", "home"),
    [
        (r"jax\.pmap", "training/devices.py"),
        (r"jax\.distributed", "training/hosts.py"),
        (r"(import|from) orbax", "training/checkpoints.py"),
        (r"(import|from) optuna", "sweeps/study.py"),
    ],
)
def test_a_library_has_one_home(use, home):
    assert [file for file, code in SOURCES.items() if re.search(use, code)] == [Path(home)]

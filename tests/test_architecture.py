import ast
import re
from pathlib import Path

import pytest

import nnlm_jax
from nnlm_jax.models import MODELS

PACKAGE = Path(nnlm_jax.__file__).parent
SOURCES = {file.relative_to(PACKAGE): file.read_text("utf-8") for file in PACKAGE.rglob("*.py")}
LAYERS = [
    *(
        "support",
        "config",
        "data",
        "evaluation",
        "vectors",
        "layers",
        "kernels",
        "models",
        "migration",
        "training",
        "inference",
        "runs",
    ),
    *("analysis", "sweeps", "reports", "plots", "cli", "__main__", "__init__"),
]


def nodes(kind):
    for file, code in SOURCES.items():
        yield from ((file, node) for node in ast.walk(ast.parse(code)) if isinstance(node, kind))


def imports():
    """Each file with each module of the package that it imports, however it spells that."""
    for file, node in nodes(ast.Import | ast.ImportFrom):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for parts in (f"{prefix}{alias.name}".split(".") for alias in node.names):
            if parts[0] == "nnlm_jax" and len(parts) > 1:
                yield file, parts[1:]


def test_imports_point_one_way():
    for file, (layer, *_) in imports():
        assert LAYERS.index(layer) <= LAYERS.index(file.parts[0].removesuffix(".py")), (file, layer)


def test_outside_models_only_their_interfaces_are_imported():
    """So no type switch can name a model. `language` is the public base of one's own."""
    for file, (layer, *inside) in imports():
        if layer == "models" and file.parts[0] not in ("models", "__init__.py"):
            assert inside[0] in ("base", "configs", "MODELS"), (file, inside)


def test_nothing_outside_models_goes_by_a_models_name():
    names = MODELS.keys() - {"glove"}  # which is also a file format
    for file, node in nodes(ast.Compare | ast.MatchValue | ast.Subscript):
        compared = {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)}
        assert file.parts[0] == "models" or not compared & names, (file, node.lineno)


def test_nothing_feels_a_model_out_by_its_attributes():
    for file, node in nodes(ast.Call):
        name = getattr(node.func, "id", None)
        if name == "hasattr" or (name == "getattr" and len(node.args) == 3):
            assert not re.search("model|config", ast.unparse(node.args[0])), (file, node.lineno)


def test_a_private_member_is_used_only_in_its_own_file():
    for file, node in nodes(ast.Attribute):
        if re.match("_[a-z]", node.attr):
            defined = rf"self\.{node.attr}\b|def {node.attr}\b|{node.attr}:"
            assert re.search(defined, SOURCES[file]) or node.attr in (
                "_exit",
                "_replace",
                "_asdict",
            ), (
                file,
                node.attr,
            )


def test_kernels_import_no_jax():
    for file, code in SOURCES.items():
        assert file.parts[0] != "kernels" or not re.search(
            r"(import|from) (jax|flax|optax)\b", code
        )


def test_models_holds_the_interfaces_and_the_papers_alone():
    papers = {config.__module__.rpartition(".")[2] for config in MODELS.values()}
    files = {file.stem for file in SOURCES if file.parts[0] == "models"}
    assert files - papers == {"__init__", "base", "configs", "language", "network"}


@pytest.mark.parametrize(
    ("use", "home"),
    [
        (r"jax\.pmap", "training/devices.py"),
        (r"jax\.distributed", "training/hosts.py"),
        (r"(import|from) orbax", "training/checkpoints.py"),
        (r"(import|from) (torch|transformers)", "inference/pretrained.py"),
        (r"(import|from) optuna", "sweeps/study.py"),
    ],
)
def test_a_library_has_one_home(use, home):
    assert [file for file, code in SOURCES.items() if re.search(use, code)] == [Path(home)]


def test_no_private_part_of_jax_is_used():
    assert not [file for file, code in SOURCES.items() if "jax._src" in code]

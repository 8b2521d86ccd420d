"""The scripts and notebooks use the package as a user's would: by its public names."""

import ast
import json
import re
from contextlib import suppress

import pytest
from scripts import EXPERIMENTS

import nnlm_jax

FILES = sorted([*EXPERIMENTS.rglob("*.py"), *EXPERIMENTS.glob("*.ipynb")])
ALLOWED = {
    "walkthrough.ipynb": {"nnlm_jax.models.word2vec"},  # whose loss its exercise changes
    "intervals.py": {"nnlm_jax.evaluation.significance"},  # which it simulates
    "gpu_step.py": {  # it compiles the step, and runs nothing
        *("nnlm_jax.runs.fit", "nnlm_jax.runs.folder", "nnlm_jax.runs.resolve"),
        *("nnlm_jax.training.devices", "spec"),
    },
}
UNDOCUMENTED = {"spec", "reader", "scorer", "sketches", "tree"}  # attributes of a Run or its model


def private_names(code):
    """Those in the code, and in any program that it holds as a string."""
    found = set()
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Import(names=names):
                found |= {name.name for name in names if name.name.startswith("nnlm_jax.")}
            case ast.ImportFrom(module="nnlm_jax", names=names):
                found |= {name.name for name in names} - {*nnlm_jax.__all__}
            case ast.ImportFrom(module=str(module)) if module.startswith("nnlm_jax."):
                found.add(module)
            case ast.Attribute(value=ast.Name(id="nnlm_jax"), attr=name):
                found |= {name} - {*nnlm_jax.__all__}
            case ast.Attribute(value=ast.Name(id="jax")):
                pass
            case ast.Attribute(attr=name) if re.match("_[^_]", name) or name in UNDOCUMENTED:
                found.add(name)
            case ast.Constant(value=str(text)) if "nnlm_jax" in text:
                with suppress(SyntaxError):
                    found |= private_names(text)
    return found - {"nnlm_jax.plots"}


def code_of(file):
    text = file.read_text("utf-8")
    if file.suffix == ".py":
        return text
    cells = ("".join(c["source"]) for c in json.loads(text)["cells"] if c["cell_type"] == "code")
    return re.sub(r"(?m)^[%!].*", "", "\n".join(cells))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_only_public_names_are_used(file):
    assert private_names(code_of(file)) == ALLOWED.get(file.name, set())


@pytest.mark.parametrize(
    "code",
    [
        "import nnlm_jax.models",
        "from nnlm_jax import config",
        "from nnlm_jax.data.read.sources import read_lines",
        "nnlm_jax.models.MODELS",
        "nnlm_jax.prepare()._setup",
        "run.spec.tokenizer",
        "PROGRAM = 'import sys; from nnlm_jax.config import TextConfig'",
    ],
)
def test_a_private_name_is_found(code):
    assert private_names(code)

import ast
from pathlib import Path

import nnlm_jax

LAYERS = [
    *("messages", "config", "data", "models", "training", "vectors"),
    *("folder", "evaluation", "validation", "arpa", "sweep_folder"),
    *("figures", "explanation", "prototypes", "run", "starting"),
    *("launch", "mixing", "search_space", "study", "sweeping", "histories", "plots", "reporting"),
    *("examples", "surprisal", "outcome", "cli", "__main__", "__init__"),
]


def test_imports_point_one_way():
    package = Path(nnlm_jax.__file__).parent
    for file in package.rglob("*.py"):
        layer = LAYERS.index(file.relative_to(package).parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("nnlm_jax."):
                assert LAYERS.index(node.module.split(".")[1]) <= layer, (file, node.module)

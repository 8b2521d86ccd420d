"""Fixed-window neural language models and word vectors. These names are the public ones."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nnlm_jax import plots
    from nnlm_jax.analysis.comparison import compare, gains
    from nnlm_jax.analysis.course import course
    from nnlm_jax.analysis.meaning.bootstrap import bootstrap
    from nnlm_jax.analysis.meaning.change import change
    from nnlm_jax.analysis.mixtures import Mixture, mix
    from nnlm_jax.layers.heads import Head
    from nnlm_jax.models.base import RowModel
    from nnlm_jax.models.configs import VectorConfig
    from nnlm_jax.models.language import LanguageConfig, SequenceConfig
    from nnlm_jax.reports.page import report
    from nnlm_jax.runs.examples import cooccurrences, segments, windows
    from nnlm_jax.runs.fit import train
    from nnlm_jax.runs.own_loop import Parts, prepare
    from nnlm_jax.runs.run import Run, load
    from nnlm_jax.support.errors import UserError
    from nnlm_jax.support.settings import setting
    from nnlm_jax.sweeps.worker import sweep
    from nnlm_jax.vectors.queries import Vectors, load_vectors

__all__ = [
    "Head",
    "LanguageConfig",
    "Mixture",
    "Parts",
    "RowModel",
    "Run",
    "SequenceConfig",
    "UserError",
    "VectorConfig",
    "Vectors",
    "bootstrap",
    "change",
    "compare",
    "cooccurrences",
    "course",
    "gains",
    "load",
    "load_vectors",
    "mix",
    "plots",
    "prepare",
    "report",
    "segments",
    "setting",
    "sweep",
    "train",
    "windows",
]

# Imported at first use, so that `nnlm-jax --help` needn't wait seconds for JAX.
_HOMES = {
    "Head": "layers.heads",
    "LanguageConfig": "models.language",
    "Mixture": "analysis.mixtures",
    "Parts": "runs.own_loop",
    "RowModel": "models.base",
    "Run": "runs.run",
    "SequenceConfig": "models.language",
    "UserError": "support.errors",
    "VectorConfig": "models.configs",
    "Vectors": "vectors.queries",
    "bootstrap": "analysis.meaning.bootstrap",
    "change": "analysis.meaning.change",
    "compare": "analysis.comparison",
    "cooccurrences": "runs.examples",
    "course": "analysis.course",
    "gains": "analysis.comparison",
    "load": "runs.run",
    "load_vectors": "vectors.queries",
    "mix": "analysis.mixtures",
    "prepare": "runs.own_loop",
    "report": "reports.page",
    "segments": "runs.examples",
    "setting": "support.settings",
    "sweep": "sweeps.worker",
    "train": "runs.fit",
    "windows": "runs.examples",
}

# Else each process takes 75% of every GPU at once, and leaves no room for another.
if not {"XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"} & os.environ.keys():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("nnlm_jax.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'nnlm_jax' has no attribute {name!r}")
    return getattr(import_module(f"nnlm_jax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

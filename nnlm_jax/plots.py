"""Plotly figures of runs and sweeps. A notebook shows them, and `report` puts them on a page.

Wherever a run is asked for, its folder will do.
"""

from nnlm_jax.reports.course import course
from nnlm_jax.reports.figures import (
    confusion,
    gains,
    learning_curves,
    next_words,
    settings_table,
    surprisal,
    sweep_scores,
)
from nnlm_jax.reports.maps import analogy, word_map
from nnlm_jax.reports.periods import periods

__all__ = [
    "analogy",
    "confusion",
    "course",
    "gains",
    "learning_curves",
    "next_words",
    "periods",
    "settings_table",
    "surprisal",
    "sweep_scores",
    "word_map",
]

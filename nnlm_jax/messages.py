"""Where copies of the first release's experiment scripts look for these two names."""

from nnlm_jax.support.console import as_cell
from nnlm_jax.support.errors import missing_extra

__all__ = ["as_cell", "missing_extra"]

"""`on_epoch`: the user's own metrics, of each epoch's checkpoint."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnlm_jax.runs.request import Kind
from nnlm_jax.runs.run import Run, load
from nnlm_jax.runs.snapshot import Folder
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.support.own_code import imported
from nnlm_jax.training.metrics import COVERAGES, METRICS, PROGRESS, Line, described

OnEpoch = Callable[[Run], Mapping[str, Any] | None]


def callback(on_epoch: OnEpoch | str | None) -> OnEpoch | None:
    found = imported(on_epoch) if isinstance(on_epoch, str) else on_epoch
    if found is not None and not callable(found):
        raise UserError(f"on_epoch must be a function of a run, not {found!r:.60}.")
    return found


def measured(on_epoch: OnEpoch, folder: Folder, kind: Kind, step: int) -> Line:
    """A value that isn't finite is None, as JSON has no other word for it."""
    found = on_epoch(load(folder, step, model=kind))
    if found is None:
        return {}
    if not isinstance(found, Mapping):
        raise UserError(f"on_epoch must return a dict of numbers, or None, not {found!r:.60}.")
    for name, value in found.items():
        if not isinstance(name, str) or name in {*PROGRESS, *METRICS, *COVERAGES}:
            raise UserError(f"on_epoch can't log under the name {name!r}. Choose another.")
        if np.ndim(value) or np.asarray(value).dtype.kind in "OSUc":
            raise UserError(f"on_epoch must give one number for {name!r}, not {value!r:.60}.")
    scores = {name: float(x) if math.isfinite(x) else None for name, x in found.items()}
    if scores:
        log.info(f"  {described(scores)}")
    return scores

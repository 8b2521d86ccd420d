"""`train`: the straight path from settings to a run, through `resolve` and `fit`."""

import os
import re
from pathlib import Path
from typing import Any

from nnlm_jax.config import PLACEMENT
from nnlm_jax.data.sources import BUILTIN, Data, address_of
from nnlm_jax.models.base import GivesVectors
from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.runs.fit import OnEpoch, as_callback, fit
from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.model_classes import ModelLike, is_own, name_of
from nnlm_jax.runs.resolve import given_settings, resolve
from nnlm_jax.runs.restore import Folder, folder_of
from nnlm_jax.runs.run import Run
from nnlm_jax.runs.shortcut import write_shortcut
from nnlm_jax.training import hosts


def train(
    model: ModelLike = "nnlm",
    data: Data = None,
    out: Folder | None = None,
    *,
    on_epoch: OnEpoch | str | None = None,
    extend: bool = False,
    **settings: Any,
) -> Run:
    """Trains a model, or resumes the same run in `out`, and returns its best checkpoint.

    Args:
        model: A model's name, a config class, an instance of one, or "FILE.py:CLASS".
        data: A file, a folder, an archive, "hf:OWNER/NAME[:CONFIG]", a `Dataset` or `DatasetDict`,
            or an iterable of lines or of token lists. By default, the built-in text, or under
            `init_from` that run's.
        out: The run's folder. By default, runs/MODEL-DATA.
        on_epoch: A function, or "FILE.py:FUNCTION", that is given the `Run` of each epoch's
            checkpoint. A dict of numbers that it returns is logged with the epoch.
        extend: Train the run in `out` on to more `epochs`. Its other settings and its data needn't
            be given again.
        **settings: The model's settings, as in `batch_size=512`. They win over an instance's.
    """
    (kind, given), on_epoch = given_settings(model, settings), as_callback(on_epoch)
    folder = RunFolder(default_out(name_of(kind), data, given) if out is None else out)
    if issubclass(kind, TrainConfig):
        placement = TrainConfig.of({name: given[name] for name in PLACEMENT if name in given})
        hosts.join(placement, os.path.abspath(folder.path))
    with hosts.together():
        run = fit(resolve(kind, given, data, folder, extend), folder, on_epoch)
        if hosts.leads() and isinstance(run.model, GivesVectors) and not is_own(kind):
            write_shortcut(run.path, run.wv)
        return run


def default_out(model: str, data: Data, given: dict[str, Any]) -> Path:
    if data is None and given.get("init_from"):
        data = folder_of(given["init_from"]).record()["data"]["source"]
    if (address := address_of(data)) == BUILTIN:
        return Path("runs", model)
    stem = Path(address or "data").name.partition(".")[0]
    return Path("runs", re.sub(r"\W+", "-", f"{model}-{stem}"))

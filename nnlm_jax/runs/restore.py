"""Reads a run at one checkpoint, from its folder or its sweep's; or an ARPA file, or `hf:NAME`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
from jaxtyping import PyTree

from nnlm_jax.data.tokenizer import Tokenizer
from nnlm_jax.inference.arpa import read_arpa
from nnlm_jax.inference.pretrained import Pretrained
from nnlm_jax.models.base import TrainedModel
from nnlm_jax.models.configs import CountedConfig
from nnlm_jax.runs.checks import code_fingerprint, is_edited
from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.model_classes import Kind, blame
from nnlm_jax.runs.spec import RunSpec
from nnlm_jax.runs.sweep_folder import SweepFolder
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.training.metrics import Line, best_steps, growth, ranked_steps

Folder = str | os.PathLike[str]
Restored = tuple[RunSpec, Any, PyTree, Path, int, list[Line]]  # the arguments of `Run`


def folder_of(path: Folder) -> RunFolder:
    """A sweep's folder stands for its best run."""
    sweep = SweepFolder(path)
    return RunFolder(sweep.best() if sweep.exists() else path)


def restore(path: Folder, step: int | None, kinds: Sequence[Kind], encoding: str) -> Restored:
    """For a user's model, `kinds` must have its config class."""
    if isinstance(path, str) and path.startswith("hf:"):
        return _of_pretrained(path, step)
    if Path(path).expanduser().is_file():
        return _of_arpa(Path(path).expanduser(), step, encoding)
    folder = folder_of(path)
    namesakes = [kind for kind in dict.fromkeys(kinds) if kind.__name__ == folder.record()["model"]]
    if len(namesakes) > 1:  # versions of a user's class, of which one may have trained it
        kinds = [kind for kind in namesakes if _has_trained(kind, folder)] or namesakes
    spec, steps, metrics = folder.read(kinds), folder.checkpoints.steps(), folder.lines()
    if not steps and step not in folder.steps():
        raise UserError(f"{folder.path} has no checkpoint yet.")
    if step is not None and step not in folder.steps():
        raise UserError(
            f"{folder.path} has no checkpoint at step {step}, only at {folder.steps()}."
        )
    with blame(type(spec.config)):
        model = spec.factory.make_model(spec.vocab)
        shapes = model.shapes()
        edited = has_other_code(spec, model)

    wanted = _best_first(folder, steps, metrics) if step is None else [step]
    is_extending = spec.extended and spec.extended_at in steps and not spec.has_finished(metrics)
    if step is None and is_extending and not ranked_steps(metrics):
        wanted.insert(0, spec.extended_at)  # the finished run, and not a half-trained longer one
    try:
        saved = folder.checkpoints if wanted[0] in steps else folder.snapshots
        step, params = saved.params(wanted, shapes)
    except UserError as error:
        if spec.code_fingerprint is None:
            raise
        raise UserError(
            f"The weights of {folder.path} can't be read as {spec.name}'s. If its layers have "
            f"changed since training, change them back. Else: {error}"
        ) from error
    if edited:
        log.warning(
            f"the code of {spec.name} has changed since {folder.path} was trained, so its "
            "answers are not those of the trained model"
        )
    if grown := growth(metrics, step):
        log.warning(f"{folder.path} diverged: {grown}")
    params = jax.device_put(params) if isinstance(model, TrainedModel) else params
    return spec, model, params, folder.path, step, metrics


def has_other_code(spec: RunSpec, model: Any) -> bool:
    """Whether a user's model has been edited since it was trained."""
    return bool(spec.code_fingerprint and is_edited(spec.code_fingerprint, code_fingerprint(model)))


def _has_trained(kind: Kind, folder: RunFolder) -> bool:
    with suppress(UserError), blame(kind):
        spec = folder.read([kind])
        return not has_other_code(spec, spec.factory.make_model(spec.vocab))
    return False


def _best_first(folder: RunFolder, steps: list[int], metrics: list[Line]) -> list[int]:
    ranked = ranked_steps(metrics)
    left = [step for step in dict.fromkeys(ranked + steps[::-1]) if step in steps]
    best = next(iter(best_steps(metrics)), left[0])
    if best not in steps and (ranked or best > left[0]):
        log.warning(
            f"the best checkpoint of {folder.path}, at step {best:,}, is missing: deleted, or not "
            f"yet saved. The best that is left is at step {left[0]:,}."
        )
    return left


def _of_pretrained(address: str, step: int | None) -> Restored:
    if step is not None:
        raise UserError(f"{address} has no checkpoints to choose from.")
    model = Pretrained(address.removeprefix("hf:"))
    spec = RunSpec("pretrained", CountedConfig(), model.vocab, model.tokenizer, None, "")
    return spec, model, model.shapes(), Path(address), 1, []


def _of_arpa(path: Path, step: int | None, encoding: str) -> Restored:
    if step is not None:
        raise UserError(f"{path} is a file, which has no checkpoints to choose from.")
    model, params = read_arpa(path, encoding)
    config = CountedConfig()
    spec = RunSpec("ARPA", config, model.vocab, Tokenizer.of(config), None, "")
    return spec, model, params, path, 1, []

"""A run at one checkpoint, as the rest of the package uses it. `Run` is its public front."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from nnlm_jax.data.corpus import Split
from nnlm_jax.data.tokenizer import Tokenizer
from nnlm_jax.inference.abilities import Abilities
from nnlm_jax.inference.arpa import read_arpa
from nnlm_jax.models.base import TrainedModel
from nnlm_jax.models.configs import CountedConfig
from nnlm_jax.runs.description import Description
from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.own_models import imprint_of, is_edited
from nnlm_jax.runs.request import Kind, blame
from nnlm_jax.runs.sweep_folder import SweepFolder
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.training.logbook import read_metrics
from nnlm_jax.training.metrics import Line, best_steps, growth, ranked_steps

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Snapshot:
    path: Path
    step: int
    saved: Description
    metrics: list[Line]
    abilities: Abilities

    @property
    def line(self) -> Line:
        """What was measured at its step."""
        return next((line for line in self.metrics if line["step"] == self.step), {})

    @property
    def seconds(self) -> float:
        """Of training, up to its step, without start-up and validation, however often it resumed.

        A first stage counts too. A counted model has no steps, and so is timed whole.
        """
        lines = [line for line in self.metrics if line["step"] <= self.step]
        lines += read_metrics(RunFolder(RunFolder(self.path).first_stage).metrics)
        each = (line["train_seconds" if "train_seconds" in line else "seconds"] for line in lines)
        return sum(each) or math.nan

    def circumstances(self, split: str, text: Split) -> dict[str, Any]:
        """What an evaluation's figures must be read with."""
        sizes = {"unknown": text.unknown, "vocab_size": len(self.saved.vocab)}
        return sizes | {"split": split, "step": self.step}


def check_same_words(runs: Sequence[Snapshot], purpose: str) -> None:
    ours = runs[0].saved.vocab
    for run in runs[1:]:
        if odd := sorted(set(ours) ^ set(theirs := run.saved.vocab)):
            raise UserError(
                f"{runs[0].path} and {run.path} have different vocabularies, of {len(ours):,} and "
                f"{len(theirs):,} tokens, so they can't be {purpose}: only one has "
                f"{listed(odd, 3)}. Train both on one text, with the same --tokenizer, "
                "--lowercase, --min-count, --max-vocab and --valid-share."
            )


def folder_of(path: Folder) -> RunFolder:
    """A sweep's folder stands for its best run."""
    sweep = SweepFolder(path)
    return RunFolder(sweep.best() if sweep.exists() else path)


def restore(path: Folder, step: int | None = None, kinds: Sequence[Kind] = ()) -> Snapshot:
    """`kinds` has the class of a model of one's own."""
    if Path(path).expanduser().is_file():
        return _of_arpa(Path(path).expanduser(), step)
    folder = folder_of(path)
    saved, steps, metrics = folder.read(kinds), folder.checkpoints.steps(), folder.lines()
    if not steps:
        raise UserError(f"{folder.path} has no checkpoint yet.")
    if step is not None and step not in steps:
        raise UserError(f"{folder.path} has no checkpoint at step {step}, only at {steps}.")
    with blame(type(saved.config)):
        model = saved.blueprint.model()
        shapes = model.shapes()
        edited = saved.imprint and is_edited(saved.imprint, imprint_of(model))

    wanted = _best_first(folder, steps, metrics) if step is None else [step]
    try:
        step, params = folder.checkpoints.params(wanted, shapes)
    except UserError as error:
        if saved.imprint is None:
            raise
        raise UserError(
            f"The weights of {folder.path} can't be read as {saved.model}'s. If its layers have "
            f"changed since training, change them back. Else: {error}"
        ) from error
    if edited:
        log.warning(
            f"the code of {saved.model} has changed since {folder.path} was trained, so its "
            "answers are not those of the trained model"
        )
    if grown := growth(metrics, step):
        log.warning(f"{folder.path} diverged: {grown}")
    params = jax.device_put(params) if isinstance(model, TrainedModel) else params
    return Snapshot(folder.path, step, saved, metrics, saved.abilities(model, params, folder.path))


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


def _of_arpa(path: Path, step: int | None) -> Snapshot:
    if step is not None:
        raise UserError(f"{path} is a file, which has no checkpoints to choose from.")
    model, params = read_arpa(path)
    config = CountedConfig()
    saved = Description("ARPA", config, model.vocab, Tokenizer.of(config), None, "")
    return Snapshot(path, 1, saved, [], saved.abilities(model, params, path))

"""`Run`, a model that has a folder; and `load`, which opens one, an ARPA file or `hf:NAME`."""

import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from nnlm_jax.inference.arpa import read_arpa
from nnlm_jax.inference.predictor import Predictor, foreign
from nnlm_jax.inference.pretrained import Pretrained
from nnlm_jax.inference.scoring import Scorer
from nnlm_jax.models.base import PredictsWords, TrainedModel
from nnlm_jax.runs.causality import HonestyCheck
from nnlm_jax.runs.checks import code_fingerprint, is_edited
from nnlm_jax.runs.folder import RunFolder, folder_of
from nnlm_jax.runs.model_classes import Kind, ModelLike, blame, config_classes
from nnlm_jax.runs.spec import RunSpec
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError
from nnlm_jax.training.metrics import (
    MetricsRecord,
    best_steps,
    fault_in,
    growth,
    ranked_steps,
    read_metrics,
    tokens_until,
)
from nnlm_jax.vectors.queries import load_vectors

Folder = str | os.PathLike[str]
Models = ModelLike | Iterable[ModelLike] | None


class Run(Predictor):
    """A model at one checkpoint, as `load` and `train` give it.

    Where a method takes text, a string is tokenised as the training text was, and a list is tokens.
    A question that the model can't answer raises `UserError`.

    Attributes:
        model: the Flax module. A language model's `apply({"params": params}, contexts)` gives
            log-probabilities.
        params: its weights, a nested dict of arrays.
        wv: the word vectors, as `Vectors`, without `<unk>` and `</s>`.
        vocab: `tokens`, `counts`, `encode(tokens)`, `decode(ids)`, and `bos_id`, the padding.
        config: every setting, as a frozen dataclass.
        metrics: the lines of metrics.jsonl, ready for `pandas.DataFrame`.
        path: the folder.
        step: the checkpoint.
        steps: all those that `load` can open, in order: the checkpoints and the snapshots.
        tokens_seen: how many tokens it has trained on up to this one, counting each epoch's.
        training_seconds: the time of the steps up to it, without start-up and validation.
    """

    def __init__(
        self,
        spec: RunSpec,
        model: Any,
        params: PyTree,
        path: Path,
        step: int,
        metrics: list[MetricsRecord],
        fault: str | None = None,
    ) -> None:
        super().__init__(spec.name, model, params, spec.text, path, step)
        self.spec, self._fault = spec, fault
        self.metrics: list[MetricsRecord] = metrics
        self.inputs = [*spec.inputs, *self.inputs]

    @property
    def scorer(self) -> Scorer:
        if self._fault:
            raise UserError(
                f"{self.path} gives no scores, as its model failed its check. {self._fault}"
            )
        return super().scorer

    @property
    def line(self) -> MetricsRecord:
        """The metrics that were measured at this checkpoint."""
        return next((line for line in self.metrics if line["step"] == self.step), {})

    @property
    def steps(self) -> list[int]:
        """Read afresh, as training may be going on."""
        return RunFolder(self.path).steps()

    @property
    def tokens_seen(self) -> int:
        return tokens_until(self.metrics, self.step)

    @property
    def training_seconds(self) -> float:
        """A first stage counts too. A counted model has no steps, and so is timed whole."""
        lines = [line for line in self.metrics if line["step"] <= self.step]
        lines += read_metrics(RunFolder(RunFolder(self.path).first_stage).metrics) if lines else []
        each = (line["train_seconds" if "train_seconds" in line else "seconds"] for line in lines)
        return sum(each) or math.nan

    def __repr__(self) -> str:
        line = self.line
        valid = "".join(f", {n}={line[n]:.2f}" for n in self.config.valid_metrics[:1] if n in line)
        return (
            f"Run({str(self.path)!r}, model={self.spec.name!r}, step={self.step}, "
            f"vocab={len(self.vocab)}{valid})"
        )


def load(
    path: Folder,
    step: int | None = None,
    *,
    model: Models = None,
    encoding: str = "utf-8",
    first_token: str | None = None,
) -> Any:
    """Opens a run. It writes nothing, and imports nothing that you don't name.

    Args:
        path: A run's folder, or a sweep's, which stands for its best run. Or an ARPA file,
            plain or compressed, which then answers as a run of `ngram` does. Or "hf:FOLDER" or
            "hf:OWNER/NAME[@REVISION]", a causal model of `transformers`, which needs the
            `pretrained` extra.
        step: One of the run's `steps`. By default, the best one, or without validation the last.
        model: For a model of your own, its config class, or "FILE.py:CLASS". Of a list, the run
            takes the one that it needs; a built-in model's run needs none.
        encoding: An ARPA file's.
        first_token: The token that an "hf:" model's lines follow. By default, the one that its
            tokenizer puts first.
    """
    is_pretrained = str(path).startswith("hf:") and not has_folder(path)
    if first_token is not None and not is_pretrained:
        raise UserError(f'first_token is only for a pretrained "hf:" model, which {path} is not.')
    if has_folder(path):
        return _restored(path, step, config_classes(model))
    if step is not None:
        raise UserError(f"{path} is no run's folder, and has no checkpoints to choose from.")
    if is_pretrained:
        found = Pretrained(str(path).removeprefix("hf:"), first_token)
        return foreign("pretrained", found, found.shapes(), Path(path), found.tokenizer)
    try:
        return foreign("ARPA", *read_arpa(file := Path(path).expanduser(), encoding), file)
    except UserError:
        if not _holds_vectors(file):
            raise
    raise UserError(
        f"{path} holds word vectors, and no language model. Open it with nnlm_jax.load_vectors."
    )


def _holds_vectors(file: Path) -> bool:
    with suppress(UserError):
        return len(load_vectors(file, limit=1, unicode_errors="replace")) > 0
    return False


def has_folder(path: Folder) -> bool:
    return not (
        isinstance(path, str) and path.startswith("hf:") or Path(path).expanduser().is_file()
    )


def as_run(run: Predictor | Folder, encoding: str | None = None) -> Predictor:
    return run if isinstance(run, Predictor) else load(run, encoding=encoding or "utf-8")


def _restored(path: Folder, step: int | None, kinds: Sequence[Kind]) -> Run:
    """For a user's model, `kinds` must have its config class."""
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
    fault = fault_in(metrics)
    # Training has checked neither edited code nor a run that stopped before its first validation.
    is_unchecked = edited or not (spec.own_loop or best_steps(metrics))
    if spec.code_fingerprint and isinstance(model, PredictsWords) and is_unchecked and not fault:
        ids = np.random.RandomState(0).randint(len(spec.vocab), size=1 << 14, dtype=np.int32)
        fault = HonestyCheck(model, ids, np.zeros(1, int)).fault(params)
    if fault:
        log.warning(f"{folder.path} failed its check, so it has only weights to study. {fault}")
    return Run(spec, model, params, folder.path, step, metrics, fault)


def has_other_code(spec: RunSpec, model: Any) -> bool:
    """Whether a user's model has been edited since it was trained."""
    return bool(spec.code_fingerprint and is_edited(spec.code_fingerprint, code_fingerprint(model)))


def _has_trained(kind: Kind, folder: RunFolder) -> bool:
    with suppress(UserError), blame(kind):
        spec = folder.read([kind])
        return not has_other_code(spec, spec.factory.make_model(spec.vocab))
    return False


def _best_first(folder: RunFolder, steps: list[int], metrics: list[MetricsRecord]) -> list[int]:
    ranked = ranked_steps(metrics)
    left = [step for step in dict.fromkeys(ranked + steps[::-1]) if step in steps]
    best = next(iter(best_steps(metrics)), left[0])
    if best not in steps and (ranked or best > left[0]):
        log.warning(
            f"the best checkpoint of {folder.path}, at step {best:,}, is missing: deleted, or not "
            f"yet saved. The best that is left is at step {left[0]:,}."
        )
    return left

"""All that defines a run, except for its weights."""

from dataclasses import dataclass, field
from typing import Any

from nnlm_jax.data.fit.tokenizer import Tokenizer
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.evaluation.texts import TrainingText
from nnlm_jax.models.configs import Artifacts, TrainConfig, with_attributes
from nnlm_jax.support.errors import flag
from nnlm_jax.training.metrics import MID_EPOCH, MetricsRecord, is_out_of_patience, tokens_until


@dataclass(frozen=True)
class RunSpec:
    name: str  # of the model
    config: Any  # a ModelConfig
    text: TrainingText
    artifacts: Artifacts = field(default_factory=dict)
    code_fingerprint: dict[str, list[float]] | None = None  # of a user's model: see `checks`
    own_loop: bool = False  # whether `Parts.save` wrote the run
    loop_settings: dict[str, Any] = field(default_factory=dict)  # those that `Parts.save` was given
    updater: str | None = None  # the one that the latest command trained with
    extended: tuple[tuple[int, int], ...] = ()  # for each --extend: the step, and the budget before
    retired: dict[str, Any] = field(default_factory=dict)  # settings that it had, which are gone

    @property
    def vocab(self) -> Vocab:
        return self.text.preparation.reader.vocab

    @property
    def tokenizer(self) -> Tokenizer:
        return self.text.preparation.tokenizer

    @property
    def factory(self) -> Any:
        """The config with the run's artifacts, whose `make_` methods give the model's parts."""
        return with_attributes(self.config, artifacts=self.artifacts)

    @property
    def inputs(self) -> list[str]:
        return inputs_of(self.text.source, self.config.as_saved())

    @property
    def extended_at(self) -> int:
        """The step from which the latest --extend began, or 0."""
        return self.extended[-1][0] if self.extended else 0

    def has_finished(self, lines: list[MetricsRecord]) -> bool:
        if self.own_loop or not isinstance(self.config, TrainConfig):
            return True
        ends = [line for line in lines if "train_loss" in line and MID_EPOCH not in line]
        if self.config.max_tokens:
            at_end = ends and tokens_until(lines, ends[-1]["step"]) >= self.config.max_tokens
        else:
            at_end = any(line["epoch"] == self.config.epochs for line in ends)
        return bool(at_end) or is_out_of_patience(lines, self.config.patience, self.extended_at)

    @property
    def identity(self) -> dict[str, Any]:
        """What must stay the same for a run to resume, under the names that messages use."""
        free, settings = self.config.names("free"), self.config.as_saved()
        fixed = {flag(name): value for name, value in settings.items() if name not in free}
        return {"the model": self.name} | fixed


def inputs_of(source: str | None, settings: dict[str, Any]) -> list[str]:
    """The files and folders that a run was made from, which no export may replace."""
    names = "stopwords", "user_dict", "vocab", "init_vectors", "analogies", "pairs", "minimal_pairs"
    return [*filter(None, [source, *map(settings.get, names)])]

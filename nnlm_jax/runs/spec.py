"""All that defines a run, except for its weights."""

from dataclasses import dataclass, field
from typing import Any

from nnlm_jax.data.tokenizer import Tokenizer
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.models.configs import Artifacts, with_attributes
from nnlm_jax.support.errors import flag


@dataclass(frozen=True)
class RunSpec:
    name: str  # of the model
    config: Any  # a ModelConfig
    vocab: Vocab
    tokenizer: Tokenizer
    source: str | None  # the address of the training text, if it has one
    fingerprint: str  # of that text's ids
    artifacts: Artifacts = field(default_factory=dict)
    code_fingerprint: dict[str, list[float]] | None = None  # of a user's model: see `checks`
    own_loop: bool = False  # whether `Parts.save` wrote the run
    updater: str | None = None  # the one that the latest command trained with
    extended: tuple[tuple[int, int], ...] = ()  # for each --extend: the step, and the epochs before
    retired: dict[str, Any] = field(default_factory=dict)  # settings that it had, which are gone

    @property
    def factory(self) -> Any:
        """The config with the run's artifacts, whose `make_` methods give the model's parts."""
        return with_attributes(self.config, artifacts=self.artifacts)

    @property
    def identity(self) -> dict[str, Any]:
        """What must stay the same for a run to resume, under the names that messages use."""
        free, settings = self.config.names("free"), self.config.as_saved()
        fixed = {flag(name): value for name, value in settings.items() if name not in free}
        return {"the model": self.name} | fixed

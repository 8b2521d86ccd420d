"""All that defines a run, but for its weights."""

from dataclasses import dataclass, field, replace
from typing import Any

from nnlm_jax.data.tokenizer import Tokenizer
from nnlm_jax.data.vocab import Vocab
from nnlm_jax.inference.abilities import Abilities
from nnlm_jax.inference.reader import Reader
from nnlm_jax.models.configs import Blueprint, ModelConfig, Notes
from nnlm_jax.support.errors import UserError, flag
from nnlm_jax.training.devices import Devices


@dataclass(frozen=True)
class Description:
    model: str
    config: ModelConfig
    vocab: Vocab
    tokenizer: Tokenizer
    source: str | None
    fingerprint: str
    notes: Notes = field(default_factory=dict)
    imprint: dict[str, list[float]] | None = None  # of a model of one's own: see `own_models`
    own_loop: bool = False  # whether `prepare`'s `save` wrote it
    updater: str | None = None  # that the latest command trained with
    extended: tuple[tuple[int, int], ...] = ()  # for each --extend: the step, and the epochs before

    @property
    def blueprint(self) -> Blueprint:
        return Blueprint(self.config, self.vocab, self.notes)

    @property
    def identity(self) -> dict[str, Any]:
        """What must stay the same for a run to resume, by the names that a message gives them."""
        free, settings = self.config.names("free"), self.config.as_saved()
        fixed = {flag(name): value for name, value in settings.items() if name not in free}
        return {"the model": self.model} | fixed

    def extended_to(self, epochs: int, step: int) -> "Description":
        config: Any = self.config
        if epochs < config.epochs:
            raise UserError(f"--extend needs more --epochs than the run's {config.epochs}.")
        if epochs == config.epochs:
            return self
        extended = (*self.extended, (step, config.epochs))
        return replace(self, config=replace(config, epochs=epochs), extended=extended)

    def abilities(
        self, model: Any, params: Any, place: object, devices: Devices | None = None
    ) -> Abilities:
        subject = f"{place} is a {self.model} run, which"
        return Abilities(model, params, Reader(self.tokenizer, self.vocab), subject, devices)

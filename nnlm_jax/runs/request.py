"""What the user asks for: a model, however they name it, and the settings that they give."""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from nnlm_jax.models import MODELS
from nnlm_jax.models.configs import ModelConfig
from nnlm_jax.runs.given_vectors import as_setting
from nnlm_jax.support.errors import Mistake, UserError
from nnlm_jax.support.own_code import blamed, imported
from nnlm_jax.support.settings import specs

Kind = type[ModelConfig]
# A model's name, "FILE.py:CLASS", a config class, or an instance of one.
ModelLike = str | Kind | ModelConfig

# Of `train`, or of its command.
_KEYWORDS = ("model", "data", "out", "on_epoch", "extend", "config", "help")


@dataclass(frozen=True)
class Request:
    kind: Kind
    name: str
    given: Mapping[str, Any]  # an instance gives all of its settings

    @classmethod
    def of(cls, model: ModelLike, settings: Mapping[str, Any]) -> "Request":
        kind = config_class(model)
        names = [model] if isinstance(model, str) and model in MODELS else []
        names += [name for name, known in MODELS.items() if known is kind]
        own = {name: getattr(model, name) for name in specs(kind)} if type(model) is kind else {}
        if "init_vectors" in settings:
            settings = {**settings, "init_vectors": as_setting(settings["init_vectors"])}
        return cls(kind, [*names, kind.__name__][0], own | dict(settings))

    @property
    def config(self) -> ModelConfig:
        with blame(self.kind):
            return self.kind.of(self.given)

    def going_on(self, settings: Mapping[str, Any]) -> "Request":
        """For a run or sweep that has begun, perhaps in a release that lacked some settings."""
        earlier = {name: settings.get(name, was) for name, was in self.kind.when_absent.items()}
        return replace(self, given=earlier | dict(self.given))

    def giving(self, settings: Mapping[str, Any]) -> "Request":
        return replace(self, given={**self.given, **settings})


def is_own(kind: type) -> bool:
    """Whether its runs can't be opened by their model's name."""
    return kind not in MODELS.values()


def blame(kind: type) -> AbstractContextManager[None]:
    return blamed(f"{kind.__name__} fails") if is_own(kind) else nullcontext()


def config_classes(models: ModelLike | Iterable[ModelLike] | None) -> list[Kind]:
    several = isinstance(models, Iterable) and not isinstance(models, str)
    listed: Any = models if several else [] if models is None else [models]
    return [config_class(model) for model in listed]


def config_class(model: ModelLike) -> Kind:
    found: Any = model
    if isinstance(model, str):
        if model in MODELS:
            return MODELS[model]
        if ".py:" not in model and not model.endswith(".py"):
            raise UserError(
                f"There is no model {model!r:.60}. The models are: {', '.join(MODELS)}, or your "
                "own, as ideas.py:Conv. To name your text, use --data."
            )
        found = imported(model)
    kind = found if isinstance(found, type) else type(found)
    if not issubclass(kind, ModelConfig):
        what = found.__name__ if found is kind else f"{found!r:.60}"
        raise Mistake(
            f"{what} is no model's config. Name one of {', '.join(MODELS)}, or give a subclass of "
            "nnlm_jax.LanguageConfig or nnlm_jax.VectorConfig. To name your text, use data=."
        )
    if is_own(kind):
        with blame(kind):
            _check_class(kind)
    return kind


def _check_class(kind: Kind) -> None:
    """For the slips after which a dataclass would quietly pass a setting over."""
    fields = specs(kind)
    for base in (base for base in kind.__mro__ if not base.__module__.startswith("nnlm_jax.")):
        annotated = inspect.get_annotations(base)
        declared = [name for name, hint in annotated.items() if "ClassVar" not in str(hint)]
        if declared and "__dataclass_fields__" not in vars(base) and dataclasses.is_dataclass(base):
            raise Mistake(
                f"{base.__name__} needs @dataclass(frozen=True, kw_only=True) above it, for "
                f"{declared[0]} to be a setting."
            )
        for name in sorted((vars(base).keys() & fields.keys()) - annotated.keys()):
            raise Mistake(
                f"{base.__name__}.{name} has no type, so the setting keeps its old default. Write "
                f"{name}: {type(vars(base)[name]).__name__} = {vars(base)[name]!r:.40}"
            )
    ours = next(base for base in kind.__mro__ if base.__module__.startswith("nnlm_jax."))
    taken = set(dir(ours)) - specs(ours).keys()
    for name in sorted(fields.keys() & {*taken, *_KEYWORDS}):
        raise Mistake(
            f"{kind.__name__} can't have a setting named {name}, which is taken. Rename it."
        )

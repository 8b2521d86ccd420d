"""The user's own code: finding a model's class however it is named, and saying where it fails."""

import dataclasses
import inspect
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

from nnlm_jax.models import MODELS
from nnlm_jax.models.configs import ModelConfig
from nnlm_jax.support.errors import Mistake, UserError
from nnlm_jax.support.settings import specs

Kind = type[ModelConfig]
# A model's name, "FILE.py:CLASS", a config class, or an instance of one.
ModelLike = str | Kind | ModelConfig

# The other arguments of `train` and of its command, which no setting may be named for.
_KEYWORDS = ("model", "data", "out", "on_epoch", "extend", "config", "help")


def name_of(kind: Kind) -> str:
    return next((name for name, known in MODELS.items() if known is kind), kind.__name__)


def config_of(kind: Kind, settings: Mapping[str, Any]) -> ModelConfig:
    with blame(kind):
        return kind.of(settings)


def is_own(kind: type) -> bool:
    """Whether it is a user's class, whose runs can't be opened by the model's name alone."""
    return kind not in MODELS.values()


def blame(kind: type) -> AbstractContextManager[None]:
    """Turns an exception in a user's model into a message that names their line."""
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
            "nnlm_jax.LanguageConfig, SequenceConfig or VectorConfig. To name your text, use data=."
        )
    if is_own(kind):
        with blame(kind):
            _check_class(kind)
    return kind


def _check_class(kind: Kind) -> None:
    """Refuses the slips after which a dataclass would silently ignore a setting."""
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
    if callable(getattr(kind, "loss", None)) and "loss" not in dir(ours):
        raise Mistake(
            f"{kind.__name__}.loss would never be called: only a neural language model's config "
            "has one. A RowModel's loss is its row_loss."
        )
    taken = set(dir(ours)) - specs(ours).keys()
    for name in sorted(fields.keys() & {*taken, *_KEYWORDS}):
        raise Mistake(
            f"{kind.__name__} can't have a setting named {name}, which is taken. Rename it."
        )


_LIBRARIES = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
_LIBRARIES.append(str(Path(__file__).parents[1]))


def imported(address: str) -> Any:
    """The object that "FILE.py:NAME" names. The file is run every time, so no edit is missed."""
    file, _, name = address.rpartition(":")
    path = Path(file).expanduser().absolute()
    if path.suffix != ".py" or not name.isidentifier():
        raise UserError(
            f"Name a Python file and a name in it, as in ideas.py:Conv, not {address!r}."
        )
    if not path.is_file():
        raise UserError(f"{file}: no such file.")
    # The prefix keeps a file such as random.py from shadowing a library.
    module = sys.modules[f"own_{path.stem}"] = ModuleType(f"own_{path.stem}")
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:  # so that it can import the files beside it
        sys.path.append(str(path.parent))
    with blamed(f"{file} can't be imported"):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    if not hasattr(module, name):
        raise UserError(f"{file} defines no {name}.")
    return getattr(module, name)


@contextmanager
def blamed(what: str) -> Iterator[None]:
    """Turns an exception into a message that names the innermost line of the user's code."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frames = [*filter(_is_own, traceback.extract_tb(error.__traceback__))]
        place = "".join(
            f"\n  {frame.filename}, line {frame.lineno}, in {frame.name}: {frame.line}"
            for frame in frames[-1:]
        )
        cause = str(error).partition("\n")[0]
        raise Mistake(f"{what}: {type(error).__name__}: {cause}{place}") from error


def _is_own(frame: traceback.FrameSummary) -> bool:
    return bool(frame.line) and not any(map(Path(frame.filename).is_relative_to, _LIBRARIES))

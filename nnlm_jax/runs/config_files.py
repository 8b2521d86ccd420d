"""`--config`: a command's arguments in YAML or JSON, or those that a run was trained with."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from nnlm_jax.models import MODELS
from nnlm_jax.models.configs import PLACE
from nnlm_jax.runs.description import Description
from nnlm_jax.runs.request import Kind
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import checked, kind_of, open_text


class _Loader(yaml.SafeLoader):
    """PyYAML's own takes 1e-3 for text and 010 for 8, and the last of two keys without a word."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        _once((key.value, None) for key, _ in node.value if isinstance(key.value, str))
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)
_Loader.add_constructor("tag:yaml.org,2002:int", lambda loader, node: int(node.value))


def read_config(path: Path) -> dict[str, Any]:
    """Its keys are spelt as keywords. A run's folder stands for its config.json."""
    path = path / "config.json" if path.is_dir() else path
    with open_text(path, "utf-8") as stream:
        text = "".join(checked(stream, path, "utf-8"))
    try:
        if kind_of(path) == ".json":
            found = json.loads(text, object_pairs_hook=_once)
        else:
            found = yaml.load(text, _Loader)
        if not isinstance(found, dict):
            raise ValueError("it must have names with values, as in 'dim: 64'")
        return _once((str(key).lstrip("-").replace("-", "_"), found[key]) for key in found)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise UserError(f"{path} can't be read: {' '.join(str(error).split())}.") from error


def is_a_runs(config: dict[str, Any]) -> bool:
    return "format_version" in config and isinstance(config.get("settings"), dict)


def model_in(config: dict[str, Any]) -> str:
    model = str(config.get("model", "nnlm"))
    if is_a_runs(config) and (model not in MODELS or "own_model" in config):  # it imports nothing
        raise UserError(f"That run is of your own model {model!r:.60}. Name it, as FILE.py:CLASS.")
    return model


def arguments_in(config: dict[str, Any], kind: Kind, has_data: bool) -> dict[str, Any]:
    """Its settings, and the command's other arguments. `has_data`: whether a flag names some."""
    if not is_a_runs(config):
        return {name: value for name, value in config.items() if name != "model"}
    if (source := config.get("data", {}).get("source")) is None and not has_data:
        raise UserError("That run was trained on data from Python. Name the text with --data.")
    if config.get("extended") or config.get("own_loop"):
        log.warning("that run was extended, or had a loop of its own, so this one will differ")
    settings = {name: value for name, value in config["settings"].items() if name not in PLACE}
    return {**kind.when_absent, **settings, "data": source}


def warn_of_other_text(config: dict[str, Any], run: Description) -> None:
    was = config["data"] if is_a_runs(config) else {}
    if was and was["source"] == run.source and was["fingerprint"] != run.fingerprint:
        log.warning(f"{run.source} has changed, or is read otherwise, since the run of --config")


def _once(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    pairs = list(pairs)
    if twice := [name for name, n in Counter(name for name, _ in pairs).items() if n > 1]:
        raise ValueError(f"it has {listed(twice)} twice")
    return dict(pairs)

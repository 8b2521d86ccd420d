"""`--config`: a command's arguments in YAML or JSON, or those that a run was trained with."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from nnlm_jax.config import PLACEMENT
from nnlm_jax.migration import migrated_run
from nnlm_jax.runs.spec import RunSpec
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.support.files import checked, kind_of, open_text


class _Loader(yaml.SafeLoader):
    """PyYAML's own takes 1e-3 and 09 for text, 010 for 8, and silently the last of two keys."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Refuses aliases of aliases, by which a few lines could stand for gigabytes."""
        event = self.peek_event()
        node = self.anchors.get(str(event.anchor)) if isinstance(event, yaml.AliasEvent) else None
        if isinstance(node, yaml.CollectionNode):
            items = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            if node.end_mark is None or not all(isinstance(x, yaml.ScalarNode) for x in items):
                raise ValueError(
                    f"line {event.start_mark.line + 1} has the alias *{event.anchor:.60} of nested "
                    "lists or mappings. Write its values out"
                )
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        _once((key.value, None) for key, _ in node.value if isinstance(key.value, str))
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"[-+]?\d+$"), "-+0")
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
        found = _once((str(key).lstrip("-").replace("-", "_"), found[key]) for key in found)
        return migrated_run(found) if is_run_record(found) else found
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise UserError(f"{path} can't be read: {' '.join(str(error).split())}.") from error


def is_run_record(config: dict[str, Any]) -> bool:
    is_record = isinstance(config.get("format_version"), int) and "model" in config
    return is_record and isinstance(config.get("settings"), dict)


def model_in(config: dict[str, Any]) -> str:
    model = str(config.get("model", "nnlm"))
    if is_run_record(config) and "own_model" in config:  # it imports nothing
        raise UserError(f"That run is of your own model {model!r:.60}. Name it, as FILE.py:CLASS.")
    return model


def arguments_in(config: dict[str, Any], has_data: bool) -> dict[str, Any]:
    """Its settings, and the command's other arguments. `has_data`: whether a flag names some."""
    if not is_run_record(config):
        return {name: value for name, value in config.items() if name != "model"}
    if (source := config.get("data", {}).get("source")) is None and not has_data:
        raise UserError("That run was trained on data from Python. Name the text with --data.")
    if config.get("extended") or config.get("own_loop") or config.get("retired"):
        log.warning(
            "this run will differ from that one, which was extended, had a loop of its own, or had "
            "a setting that is gone"
        )
    settings = {name: value for name, value in config["settings"].items() if name not in PLACEMENT}
    return {**settings, "data": source}


def warn_of_other_text(config: dict[str, Any], run: RunSpec) -> None:
    was = config["data"] if is_run_record(config) else {}
    if was and was["source"] == run.text.source and was["fingerprint"] != run.text.fingerprint:
        log.warning(
            f"{run.text.source} has changed, or is read otherwise, since the run of --config"
        )


def _once(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    pairs = list(pairs)
    if twice := [name for name, n in Counter(name for name, _ in pairs).items() if n > 1]:
        raise ValueError(f"it has {listed(twice)} twice")
    return dict(pairs)

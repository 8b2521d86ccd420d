"""Writes reference.md from the docstrings, and settings.md from the configs. Run it after either
changes; a test compares the pages with what it would write.

python docs/make_reference.py
"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

import nnlm_jax
from nnlm_jax.config import SentenceTests, TextConfig
from nnlm_jax.models import MODELS
from nnlm_jax.models.configs import TrainConfig, VectorTests
from nnlm_jax.support.errors import flag
from nnlm_jax.support.settings import specs

TOPICS = {
    "Training": ["train", "sweep", "windows", "segments"],
    "Trained models": ["load", "Run", "Mixture", "mix", "UserError"],
    "Comparing": ["compare", "gains", "course"],
    "Word vectors": ["load_vectors", "Vectors"],
    "Studies of meaning": ["change", "bootstrap"],
    "Figures": ["report", *(f"plots.{name}" for name in nnlm_jax.plots.__all__)],
    "A model of your own": [
        "LanguageConfig",
        "SequenceConfig",
        "Head",
        "VectorConfig",
        "RowModel",
        "setting",
        "cooccurrences",
    ],
    "A loop of your own": ["prepare", "Parts"],
}
# Of a base class, those that are yours to define or call. Of any other class, all are shown.
METHODS = {
    "LanguageConfig": [
        "encoder",
        "loss",
        "optimizer",
        "build",
        "build_head",
        "around",
        "place_scores",
    ],
    "SequenceConfig": ["encoder"],
    "Head": ["__call__", "log_prob", "loss"],
    "VectorConfig": ["build", "examples", "optimizer"],
    "RowModel": ["initial_params", "lookups", "row_loss", "word_vectors"],
}
SECTIONS = {
    TextConfig: "Text",
    VectorTests: "Test sets",
    SentenceTests: "Minimal pairs",
    TrainConfig: "Training",
    nnlm_jax.LanguageConfig: "Neural language models",
    nnlm_jax.SequenceConfig: "Sequence models",
    nnlm_jax.VectorConfig: "Trained word vectors",
} | {config: f"`{name}`" for name, config in MODELS.items()}

_MADE = "<!-- Made by make_reference.py. Edit the source, not this page. -->"


def public(topic: str) -> Iterator[tuple[str, object]]:
    for name in TOPICS[topic]:
        module, _, last = name.rpartition(".")
        yield name, (thing := getattr(nnlm_jax.plots if module else nnlm_jax, last))
        if inspect.isclass(thing):
            bases = thing.__mro__[::-1] if name in ("Vectors", "Run") else [thing]
            members = {n: f for base in bases for n, f in vars(base).items()}
            own = [n for n, f in members.items() if inspect.isfunction(f) and n[0] != "_"]
            yield from ((f"{name}.{n}", getattr(thing, n)) for n in METHODS.get(name, own))


def parameters(thing: object) -> list[inspect.Parameter]:
    """A class shows its constructor's only if users call that."""
    if inspect.isclass(thing) and "Args:" not in thing.__doc__:
        return []
    return [p for p in inspect.signature(thing).parameters.values() if p.name != "self"]


def reference() -> str:
    page = [
        "# Reference",
        _MADE,
        "Every name in `nnlm_jax`. [Settings](settings.md) has `**settings`.",
    ]
    for topic in TOPICS:
        page.append(f"## {topic}")
        for name, thing in public(topic):
            bare = [p.replace(annotation=p.empty) for p in parameters(thing)]
            call = str(inspect.Signature(bare)) if bare or not inspect.isclass(thing) else ""
            call = re.sub(r"<class '(?:\w+\.)*(\w+)'>", r"\1", call)
            level = "####" if name[0].isupper() and "." in name else "###"
            page += [f"{level} `{name}{call}`", _markdown(inspect.getdoc(thing))]
    return "\n\n".join(page) + "\n"


def settings() -> str:
    page = [
        "# Settings",
        _MADE,
        "Each is a flag of `train` and `sweep`, and in Python a keyword: `--batch-size` is\n"
        "`batch_size`. A switch has an opposite, as in `--no-norm`. A model also has those of the\n"
        "sections that it names. Where one stands twice, the nearer section holds.",
    ]
    for config, title in SECTIONS.items():
        page.append(f"## {title}")
        if bases := [SECTIONS[base] for base in config.__mro__[1:] if base in SECTIONS]:
            page.append(f"With those of: {', '.join(bases)}.")
        rows = ["| setting | default | |", "|---|---|---|"]
        source = inspect.getsource(config)
        for comment, name in re.findall(r"((?:    #: .*\n)+)    (\w+):", source):
            if spec := specs(config).get(name):
                default = getattr(config, name)
                literal = get_origin(spec.options[0]) is Literal
                choices = f" {'/'.join(get_args(spec.options[0]))}" if literal else ""
                shown = "" if default is None else f"`{default}`"
                meaning = " ".join(comment.replace("#:", "").split())
                meaning = re.sub(r"(--[a-z-]+|</?\w+>)", r"`\1`", meaning)
                rows.append(f"| `{flag(name)}{choices}` | {shown} | {meaning} |")
        page.append("\n".join(rows))
    return "\n\n".join(page) + "\n"


def _markdown(docstring: str) -> str:
    text = re.sub(r"\n {8}", " ", docstring)
    text = re.sub(r"(?m)^    (\*{0,2}\w+): ", r"- `\1`: ", text)
    return text.replace("Args:\n", "").replace("Attributes:\n", "Its attributes:\n\n")


PAGES = {"reference.md": reference, "settings.md": settings}

if __name__ == "__main__":
    for name, page in PAGES.items():
        Path(__file__).with_name(name).write_text(page(), "utf-8")

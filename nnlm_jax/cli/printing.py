"""What `train` and `sweep` end with: what has been learnt, and what to type next."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nnlm_jax.data.vocab import EOS, EOS_ID, UNK
from nnlm_jax.models import MODELS
from nnlm_jax.models.base import GivesLabels, PredictsWords
from nnlm_jax.runs.run import Run
from nnlm_jax.support.console import inert, log
from nnlm_jax.support.errors import UserError
from nnlm_jax.training.metrics import described

if TYPE_CHECKING:
    import pandas as pd


def print_run(run: Run, model: str) -> None:
    """`model` is as the command had it."""
    print()
    shows = {PredictsWords: _show_predictions, GivesLabels: _show_classes}
    show = next((shows[kind] for kind in shows if isinstance(run.model, kind)), _show_neighbours)
    _suggest(show(run), run.path, model)


def print_sweep(table: "pd.DataFrame", path: Path, model: str) -> None:
    shown = table.drop(columns=["run", "note"], errors="ignore").astype(object)
    print(
        "\n" + shown.where(shown.notna(), "").to_string(index=False, float_format="{:.5g}".format)
    )
    if (table["status"] == "failed").all():
        raise UserError(f"Every trial failed. The first: {table['note'][0]}")
    if "group" in table:
        log.info("\nThe groups differ in vocabulary or validation text, so they don't compare.")
    comparable = "group" not in table
    commands = [["compare"]] * comparable + [["report", "--out", "report.html"]]
    _suggest(commands, path, model, loads=comparable)


def _suggest(commands: list[list[str]], path: Path, model: str, loads: bool = True) -> None:
    sys.stdout.flush()
    on_path = shutil.which("nnlm-jax")
    program = ["nnlm-jax"] if on_path else [os.path.relpath(sys.executable), "-m", "nnlm_jax"]
    folder = str(path.absolute() if str(path).startswith("-") else path)
    flags, keyword = ([], "") if model in MODELS else (["--model", model], f", model={model!r}")
    log.info("\nNext:")
    for command, *arguments in commands:
        log.info("  " + shlex.join([*program, command, folder, *arguments, *flags]))
    if loads:
        log.info(f"or in Python:\n  run = nnlm_jax.load({folder!r}{keyword})")


def _show_predictions(run: Run) -> list[list[str]]:
    if validated := "valid_perplexity" in (best := run.line):
        print(f"validation perplexity {best['valid_perplexity']:.2f}, epoch {best['epoch']}\n")
    openings = _typical_openings(run)
    prompts = [inert(run.reader.tokenizer.join(tokens)) for tokens in openings]
    for prompt, tokens in zip(prompts, openings, strict=True):
        guesses = "   ".join(f"{inert(word)} {p:.0%}" for word, p in run.predict(tokens, 4))
        print(f"  {prompt} _   {guesses}")
    evaluation = ["eval"] if validated else ["eval", "--data", "OTHER_TEXT"]
    return [["predict", *prompts[:1]], ["sample"], evaluation]


def _show_classes(run: Run) -> list[list[str]]:
    if validated := "valid_loss" in (best := run.line):
        scores = {name: best[name] for name in run.config.valid_metrics if name in best}
        print(f"{described(scores)}, epoch {best['epoch']}\n")
    ids = np.arange(EOS_ID + 1, min(len(run.vocab), 2000))
    alone = np.c_[ids, np.full_like(ids, EOS_ID)].ravel()  # each word as a text of its own
    log_y = run.model.classify(run.params, alone)
    for label, scores in zip(run.vocab.classes[:10], log_y.T, strict=False):
        telling = run.vocab.decode(ids[np.argsort(-scores)[:8]])
        print(f"  {inert(label)}:   " + "   ".join(map(inert, telling)))
    evaluation = ["eval"] if validated else ["eval", "--data", "OTHER_TABLE"]
    return [["classify", "YOUR TEXT"], evaluation, ["export", "vectors.txt"]]


def _show_neighbours(run: Run) -> list[list[str]]:
    words = [word for word in run.wv.index_to_key[:1000] if word.isalpha()]
    words = words[len(words) // 4 :][:3]  # frequent, but past the function words
    for word in words:
        nearest = run.wv.most_similar(word, topn=5)
        print(f"  {word}:   " + "   ".join(f"{inert(other)} {s:.2f}" for other, s in nearest))
    return [*(["similar", word] for word in words[:1]), ["export", "vectors.txt"]]


def _typical_openings(run: Run) -> list[list[str]]:
    """The likeliest ways for a line to begin, which make prompts that suit any text."""

    def likely(tokens: list[str]) -> list[str]:
        return [word for word, _ in run.predict(tokens, 10) if word not in (UNK, EOS)]

    openings = [[word] for word in likely([]) if not word.startswith("-")][:3]
    for _ in range(2):
        openings = [tokens + likely(tokens)[:1] for tokens in openings]
    return openings

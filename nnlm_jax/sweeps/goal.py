"""The metric by which a sweep ranks its trials."""

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from nnlm_jax.analysis.common_terms import OnText, OnWords
from nnlm_jax.evaluation.minimal_pairs import read_pairs
from nnlm_jax.evaluation.texts import TextChoice
from nnlm_jax.evaluation.vector_files import questions_in, rated_pairs
from nnlm_jax.models.configs import ModelConfig
from nnlm_jax.runs.run import Run
from nnlm_jax.runs.sweep_folder import COLUMNS
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import Unworkable, UserError, flag, listed
from nnlm_jax.training.metrics import COVERAGES, METRICS, PROGRESS, Metric, MetricsRecord, scores_in

_BESIDE = "valid_macro_f1", "minimal_pairs_accuracy"  # in the table, whatever ranks it


@dataclass(frozen=True)
class Goal:
    name: str
    metric: Metric

    @classmethod
    def of(cls, asked: str | None, config: ModelConfig, has_own: bool) -> "Goal":
        """`has_own` says whether `on_epoch` logs metrics too."""
        settings = config.as_saved()
        possible = [*config.valid_metrics]
        possible += [
            name for name, metric in METRICS.items() if settings.get(metric.test_set or "")
        ]
        if asked is None and not possible:
            raise UserError(
                "Word vectors are ranked on a test set: give --analogies or --pairs. "
                "Or name a --metric that --on-epoch gives."
            )
        direction, _, name = (asked or possible[0]).rpartition(":")
        if direction not in ("", "min", "max"):
            direction, name = "", asked or ""
        if name in possible:
            if direction and (direction == "max") != METRICS[name].highest_first:
                raise UserError(f"--metric {asked} would rank the worst first. Write {name}.")
            return cls(name, METRICS[name])
        if has_own and name not in {*METRICS, *PROGRESS, *COLUMNS, *settings}:
            if not direction:
                log.info(f"the lowest {name} ranks first; for the highest, name it max:{name}")
            return cls(name, Metric(highest_first=direction == "max"))
        test_set = METRICS[name].test_set if name in METRICS else None
        needs = f" It needs {flag(test_set)}." if test_set else ""
        choices = [f"one of {listed(possible)} here"] * bool(possible)
        choices += ["a new name that --on-epoch gives"] * (name not in METRICS or not possible)
        raise UserError(f"--metric must be {', or '.join(choices)}, not {name!r}.{needs}")

    @property
    def highest_first(self) -> bool:
        return self.metric.highest_first

    @property
    def is_of_vectors(self) -> bool:
        return self.metric.test_set in ("analogies", "pairs")

    def on_like_terms(self, runs: Iterable[Run], config: Any) -> list[dict[str, float]]:
        """Each run's score and coverage, as `compare` gives them for all of these together."""
        files = (
            (config.analogies, None) if self.name == "analogy_accuracy" else (None, config.pairs)
        )
        terms = OnWords(files[0], files[1], "utf-8", config.pairs_column)
        for run in runs:
            terms.add(run)
        names = self.name, str(self.metric.coverage)
        return [{name: result.metrics()[name] for name in names} for result in terms.results()[0]]

    def on_common_text(self, runs: Iterable[Run]) -> list[dict[str, float]]:
        """Each run's perplexity as `compare` gives it, or none if the texts share too little."""
        runs = list(runs)
        try:
            terms = OnText(runs[0], [run.text for run in runs], TextChoice(split="valid"), False)
        except UserError:
            return []
        for run in runs:
            terms.add(run)
        return [{self.name: items.figure} for items in terms.measures()[0]]

    def score(self, line: MetricsRecord) -> float:
        """Of an epoch's last line."""
        if self.name not in line:
            cause = (
                "is there text to validate on" if self.name in METRICS else "does on_epoch give it"
            )
            logged = listed(scores_in(line)) or "nothing"
            raise UserError(f"The trial has no {self.name}: {cause}? It has logged {logged}.")
        if line[self.name] is None:
            raise Unworkable(f"{self.name} is not finite after epoch {line['epoch']}.")
        return line[self.name]

    def row(self, run: Run) -> dict[str, Any]:
        """A trial's part of the table, from the checkpoint that `load` opens."""
        scores = {self.name: self.score(run.line)}
        if self.metric.coverage:
            scores[self.metric.coverage] = run.line[self.metric.coverage]
        scores |= {name: run.line[name] for name in _BESIDE if name in run.line}
        own = scores_in(run.line).keys() - {
            *METRICS,
            *COVERAGES,
            *COLUMNS,
            *run.config.as_saved(),
        }
        return scores | {name: run.line[name] for name in sorted(own)}


def test_sets(config: ModelConfig) -> dict[str, str]:
    """A digest of each test set's items, whatever its file is called."""
    settings, found = config.as_saved(), dict[str, Any]()
    if file := settings.get("minimal_pairs"):
        pairs = read_pairs(file, None, settings["good"], settings["bad"])
        found["minimal_pairs"] = zip(pairs.good, pairs.bad, strict=True)
    if file := settings.get("analogies"):
        found["analogies"] = (words for _, words in questions_in(Path(file), "utf-8"))
    if file := settings.get("pairs"):
        found["pairs"] = rated_pairs(Path(file), "utf-8", None, settings["pairs_column"])[0]
    digests = {name: sha256(repr(sorted(map(repr, x))).encode()) for name, x in found.items()}
    return {f"the content of {flag(name)}": x.hexdigest()[:12] for name, x in digests.items()}

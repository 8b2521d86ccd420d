"""The text that a run is trained on."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from nnlm_jax.config import TextConfig
from nnlm_jax.data.corpus import Corpus, NewWords, training_corpus
from nnlm_jax.data.sources import BUILTIN, Data, Source, address_of
from nnlm_jax.data.tokenizer import Tokenizer
from nnlm_jax.models.configs import TrainConfig
from nnlm_jax.runs.snapshot import Snapshot
from nnlm_jax.support.errors import UserError


@dataclass(frozen=True)
class TrainingText:
    """A source that remembers what it was prepared as, so that a sweep's trials needn't read it."""

    source: Source
    _prepared: dict[str, Corpus] = field(default_factory=dict)

    def corpus(self, config: TextConfig, parent: Snapshot | None) -> tuple[Tokenizer, Corpus]:
        """Under a parent's tokenizer and vocabulary, if there is one."""
        saved = parent.saved if parent else None
        tokenizer = saved.tokenizer if saved else Tokenizer.of(config)
        grows = isinstance(config, TrainConfig) and config.grow_vocab
        new_words: NewWords = "add" if grows else "name"
        key = repr([parent and parent.path, config.reading, new_words])
        if key not in self._prepared:
            self._prepared.clear()  # the others are in the cache on disk
            vocab = saved.vocab if saved else None
            self._prepared[key] = training_corpus(self.source, config, tokenizer, vocab, new_words)
        return tokenizer, self._prepared[key]

    def check_outside(self, out: Path) -> None:
        address = self.source.address
        if address and out.resolve().is_relative_to(Path(address).resolve()):
            raise UserError(f"--out {out} lies inside the data. Choose a folder outside it.")

    def summary(self, corpus: Corpus, facts: dict[str, object]) -> str:
        splits = corpus.splits.values()
        lines, tokens = sum(s.lines for s in splits), sum(s.tokens for s in splits)
        rows = {"data": f"{self.source.name}: {lines:,} lines, {tokens:,} tokens"}
        for name in ("train", "valid", "test"):
            if split := corpus.splits.get(name):
                unknown = split.unknown / max(split.tokens, 1)
                rows[f"  {name}"] = (
                    f"{split.lines:,} lines, {split.tokens:,} tokens, {unknown:.1%} unknown"
                    + (", held out" if name == "valid" and corpus.held_out else "")
                )
        rows.setdefault("  valid", "none, so the last checkpoint counts as the best")
        rows["vocabulary"] = f"{len(corpus.vocab):,}"
        return "\n".join(f"{label:<12}{text}" for label, text in (rows | facts).items())


def default_out(model: str, data: Data) -> Path:
    if (address := address_of(data)) == BUILTIN:
        return Path("runs", model)
    stem = Path(address or "data").name.partition(".")[0]
    return Path("runs", re.sub(r"\W+", "-", f"{model}-{stem}"))

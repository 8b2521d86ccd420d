"""What `compare` scores language models on: one text, without the part that any has trained on."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnlm_jax.analysis.measures import Measure, Scored, TextChoice
from nnlm_jax.analysis.significance import means_less_one
from nnlm_jax.data.corpus import Split
from nnlm_jax.data.sketch import Mask
from nnlm_jax.data.vocab import EOS, EOS_ID, JOINER, UNK_ID, Vocab
from nnlm_jax.inference.language import token_bytes
from nnlm_jax.inference.scoring import LogProbs, Sequences, perplexity, score, unknown_log_probs
from nnlm_jax.runs.run import Run
from nnlm_jax.runs.splits import leak_in, split_to_score, unseen_targets
from nnlm_jax.support.errors import UserError

_PASSAGES = 50  # few and long, as neighbouring lines share their topic
_LONG_LINE = 1000  # tokens, beyond which a line may be cut


@dataclass(frozen=True)
class _Reading:
    """The text as some of the runs read it. Its ids are those of `vocab`, the first such run's."""

    split: Split
    vocab: Vocab
    tokens: list[str]
    characters: str  # without white space, which not every tokenizer keeps


class _Result(NamedTuple):
    reading: _Reading
    words: frozenset[str]
    log_probs: LogProbs
    unknown: NDArray[np.int64]  # the positions of the run's unknown words
    spellings: LogProbs  # theirs


class LanguageMeasure(Measure):
    """Perplexity where all the runs have the same words and tokens, and else bits per byte."""

    name = "perplexity"

    def __init__(self, first: Run, choice: TextChoice) -> None:
        self._first, self._choice, self._readings = first, choice, dict[object, _Reading]()
        self._split, split = split_to_score(first.spec, *choice)
        self.text = self._read(first, split)
        self._leaked: Mask = np.zeros(len(split.ids), bool)
        self.targets = np.arange(len(split.ids))

    def __call__(self, run: Run) -> _Result:
        scorer, reading = run.scorer, self._reading_of(run)
        sketches = None if self._split == "train" else run.sketches
        if (leaked := leak_in(sketches, reading.split, reading.vocab)).any():
            if reading is not self.text:
                raise UserError(
                    f"{run.path} has trained on this text. Name other text with --data."
                )
            self._leaked |= leaked
        text = Sequences.of_tokens([reading.tokens], run.vocab, "file")
        text = replace(text, starts=np.array(reading.split.starts))
        spellings = unknown_log_probs(run.vocab, text, True)
        unknown = np.flatnonzero(text.ids == UNK_ID)
        return _Result(reading, frozenset(run.vocab), score(scorer, text), unknown, spellings)

    def summarised(self, results: list[_Result]) -> list[Scored]:
        same_tokens = all(result.reading is self.text for result in results)
        if self._leaked.any() and not same_tokens:
            raise UserError("A run has trained on this text. Name other text with --data.")
        self.targets = unseen_targets(self._leaked)
        if same_tokens and len({result.words for result in results}) == 1:
            return [*map(self._perplexity, results)]
        if self.text.split.bytes is None:
            raise UserError("Runs with --stopwords compare only under the same vocabulary.")
        self.name = "bits_per_byte"
        return [*map(self._bits_per_byte, results)]

    def _perplexity(self, result: _Result) -> Scored:
        ids, log_probs = self.text.split.ids[self.targets], result.log_probs[self.targets]
        groups = passages(ids)
        return Scored(
            perplexity(math.fsum(log_probs), len(ids)),
            np.exp(-means_less_one(log_probs, groups)),
            f"{len(ids):,} predictions in {groups[-1] + 1} passages (split: {self._split})",
            log_probs / -math.log(2),
        )

    def _bits_per_byte(self, result: _Result) -> Scored:
        ids, bits = self.text.split.ids, result.log_probs / -math.log(2)
        bits[result.unknown] -= result.spellings / math.log(2)
        groups = own_groups = passages(ids[self.targets])
        if result.reading is self.text:
            bits = bits[self.targets]
        else:  # each of its tokens goes with the first run's token at that place of the line
            places = np.searchsorted(_places(ids), _places(result.reading.split.ids))
            own_groups = groups[places.clip(max=len(groups) - 1)]
        sizes = np.bincount(groups, token_bytes(self.text.split, self.text.vocab)[self.targets])
        sums = np.bincount(own_groups, bits, len(sizes))
        less_one = (sums.sum() - sums) / (sizes.sum() - sizes) if len(sizes) > 1 else np.zeros(0)
        on = f"{round(sizes.sum()):,} bytes in {len(sizes)} passages (split: {self._split})"
        return Scored(sums.sum() / sizes.sum(), less_one, on)

    def _reading_of(self, run: Run) -> _Reading:
        # An ARPA file says nothing of how its text was read, but its words may.
        if not run.spec.fingerprint and set(run.vocab) == set(self.text.vocab):
            return self.text
        if (known := self._readings.get(_rules_of(run))) is not None:
            return known
        (data, _, encoding, column, data_format), first = self._choice, self._first
        if data is None:
            data, encoding, column = first.spec.source, first.config.encoding, first.config.column
            data_format = first.config.data_format
        name = None if self._split == "all" else self._split
        _, split = split_to_score(run.spec, data, name, encoding, column, data_format)
        reading = self._read(run, split)
        if reading.tokens == self.text.tokens:
            reading = self._readings[_rules_of(run)] = self.text
        if reading.characters != self.text.characters:
            raise UserError(
                f"{first.path} and {run.path} don't see the same characters, so they can't be "
                "compared. Give both the same --lowercase and --stopwords, and tokenizers that "
                "drop nothing. If each has held out other passages, name a text with --data."
            )
        return reading

    def _read(self, run: Run, split: Split) -> _Reading:
        tokens = np.array(run.vocab.tokens, object)[split.ids]
        tokens[split.ids == UNK_ID] = split.unknown_words
        text = run.spec.tokenizer.join([token for token in tokens if token != EOS])
        characters = "".join(filter(str.isprintable, "".join(text.replace(JOINER, " ").split())))
        reading = _Reading(split, run.vocab, tokens.tolist(), characters)
        return self._readings.setdefault(_rules_of(run), reading)


def passages(ids: NDArray[np.int32]) -> NDArray[np.int64]:
    """Each token's passage. They are about equal, and of whole lines where those are short."""
    ends = np.flatnonzero(ids == EOS_ID) + 1
    count = min(_PASSAGES, max(len(ends), len(ids) // _LONG_LINE))
    even = np.arange(1, count) * len(ids) // count
    line_ends = np.append(ends, len(ids))[np.searchsorted(ends, even)]
    cuts = np.unique(np.where(line_ends - even < _LONG_LINE, line_ends, even))
    cuts = cuts[cuts < len(ids)]
    return np.searchsorted(cuts, np.arange(len(ids)), "right")


def _places(ids: NDArray[np.int32]) -> NDArray[np.float64]:
    """For each token, the lines before it, and the share of its own line up to its end."""
    edges = np.union1d([0, len(ids)], np.flatnonzero(ids == EOS_ID) + 1)
    return np.interp(np.arange(len(ids)) + 1, edges, np.arange(len(edges)))


def _rules_of(run: Run) -> object:
    return run.spec.tokenizer.recipe, *run.vocab.phrases

"""A trained model, restored from its folder."""

import math
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from nnlm_jax.data.batches.windows import Windows
from nnlm_jax.data.corpus import Split
from nnlm_jax.data.phrases import with_phrases
from nnlm_jax.data.sources import Data
from nnlm_jax.data.text import Piece, string_pieces
from nnlm_jax.data.vocab import EOS, EOS_ID, UNK, UNK_ID
from nnlm_jax.inference.arpa import write_arpa
from nnlm_jax.inference.explanation import Explanation, effects
from nnlm_jax.inference.scoring import Scorer, perplexity, scorer_of
from nnlm_jax.inference.senses import Prototypes, Sense
from nnlm_jax.inference.validation import vectors_of
from nnlm_jax.models.base import Model
from nnlm_jax.models.classifier import Classifier
from nnlm_jax.models.language import LanguageModel
from nnlm_jax.models.ngram import NGram
from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.splits import split_to_score
from nnlm_jax.runs.sweep_folder import SweepFolder
from nnlm_jax.support.console import log
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.training.devices import find_devices
from nnlm_jax.training.metrics import ranked_steps, read_metrics
from nnlm_jax.vectors.queries import Vectors

Text = str | Sequence[str]  # a string is tokenised as the training text was; a list is tokens


def load(path: str | os.PathLike[str], step: int | None = None) -> "Run":
    """Opens a run at its best checkpoint (its last, without validation), or at `step`.

    Given a sweep's folder, it opens the sweep's best run.
    """
    sweep = SweepFolder(path)
    return Run(sweep.best() if sweep.exists() else path, step)


class Run:
    """A model at one checkpoint.

    Attributes:
        model: the Flax module. `model.apply({"params": params}, context)` gives log-probabilities.
        wv: the word vectors, with gensim's methods.
        params: its weights, a nested dict of arrays.
        vocab: `tokens`, `counts`, `encode(tokens)`, `decode(ids)`, and `bos_id`, the padding.
        config: every setting, as a frozen dataclass.
        metrics: the lines of metrics.jsonl, ready for `pandas.DataFrame`.
        path, step: the folder and the checkpoint.
    """

    def __init__(self, path: str | os.PathLike[str], step: int | None = None) -> None:
        folder = RunFolder(path)
        self._saved = folder.read()
        self._tokenizer = self._saved.tokenizer
        self.path, self.config, self.vocab = folder.path, self._saved.config, self._saved.vocab
        self.model = self.config.build(self.vocab)

        saved = folder.checkpoints.steps()
        self.metrics = read_metrics(folder.metrics)
        if not saved:
            raise UserError(f"{self.path} has no checkpoint yet.")
        if step is not None and step not in saved:
            raise UserError(f"{self.path} has no checkpoint at step {step}, only at {saved}.")
        best_first = [
            s for s in dict.fromkeys(ranked_steps(self.metrics) + saved[::-1]) if s in saved
        ]
        self.step, params = folder.checkpoints.params(
            best_first if step is None else [step], self.model.shapes()
        )
        self.params = jax.device_put(params) if isinstance(self.model, Model) else params

    @cached_property
    def wv(self) -> Vectors:
        """The word vectors, without `<unk>` and `</s>`."""
        if not isinstance(self.model, Model):
            raise UserError(f"{self.path} holds counts of n-grams, and no word vectors.")
        return vectors_of(self.model, self.params, self.vocab, self.config.lowercase)

    def predict(self, prompt: Text = "", top: int = 10) -> list[tuple[str, float]]:
        """The `top` most likely next tokens, with their probabilities."""
        if top < 1:
            raise UserError(f"--top must be at least 1, not {top}.")
        probabilities = np.exp(self._scorer.distribution(self.params, self.context(prompt)))
        return _ranked(self.vocab.tokens, probabilities, top)

    def explain(self, prompt: Text, word: str | None = None) -> Explanation:
        """How much each word of the window moved the probability that `word` comes next.

        `word` is by default the likeliest. The result has `word`, `probability`, `tokens`, `bits`
        and `plot()`, and a notebook shows it as that plot.
        """
        tokens = self._prompt(prompt)
        context = self._context(tokens)
        if (context == self.vocab.bos_id).all():
            raise UserError("The window is empty, so there is nothing to explain. Give a prompt.")
        if word is None:
            target = int(self._scorer.distribution(self.params, context).argmax())
        else:
            word = self._word(word)
            warn_of_unknown([] if word in self.vocab else [word])
            target = int(self.vocab.encode([word])[0])
        p, bits = effects(self._scorer, self.params, self.vocab, context, target)
        return Explanation(self.vocab.tokens[target], p, tokens[-len(bits) :], bits)

    def classify(self, text: Text) -> list[tuple[str, float]]:
        """A classifier's labels with their probabilities, the likeliest first."""
        if not isinstance(self.model, Classifier):
            raise UserError(f"{self._is_a} knows no classes. Train a classifier.")
        tokens = [token for token in self._tokens(text, close=False) if token != EOS]
        ids = self.vocab.encode([*tokens, EOS])
        if (ids <= EOS_ID).all():
            log.warning("the text has no word that the run knows, so its label is a blind guess")
        probabilities = np.exp(self.model.classify(self.params, ids)[0])
        return _ranked(self.vocab.classes, probabilities)

    def senses(self, word: str, top: int = 10) -> list[Sense]:
        """The word's senses, commonest first: each one's `share`, `neighbours` and `vector`."""
        return self._prototypes.of(self._word(word), top)

    def sense(self, word: str, sentence: Text, top: int = 10) -> Sense:
        """The one of its `senses` that the word has where it first stands in the sentence."""
        number = self._prototypes.number_in(self._word(word), self._tokens(sentence, close=True))
        return self.senses(word, top)[number]

    def context(self, prompt: Text = "") -> NDArray[np.int32]:
        """The window of ids from which `model` predicts what follows the prompt."""
        return self._context(self._prompt(prompt))

    def sample(
        self,
        prompt: Text = "",
        seed: int | None = None,
        temperature: float = 1.0,
        length: int = 100,
    ) -> str:
        """The prompt, continued until the line ends or `length` tokens are added.

        `<unk>` is never drawn. Temperature 0 always takes the likeliest token.
        """
        if not 0 <= temperature < math.inf or length < 0 or (seed or 0) < 0:
            raise UserError("--temperature, --length and --seed must be 0 or more.")
        random = np.random.default_rng(seed)
        tokens = self._prompt(prompt)
        for _ in range(length):
            scores = self._scorer.distribution(self.params, self._context(tokens))
            scores += temperature * random.gumbel(size=len(scores))
            scores[UNK_ID] = -np.inf
            if (drawn := int(scores.argmax())) == EOS_ID:
                break
            tokens.append(self.vocab.tokens[drawn])
        return self._tokenizer.join(tokens)

    def full_scores(
        self, line: Text, bos: bool = True, eos: bool = True
    ) -> list[tuple[float, int, bool]]:
        """As in KenLM, for each token and then `</s>`: (log10 probability, n-gram length, unknown).

        The length is that of the longest n-gram found or, for a neural model, of its whole window.
        Without `bos`, an n-gram model starts with no context, and a neural one after unknown words.
        """
        tokens = self._tokens(line, close=eos) or [EOS] * eos
        before = 0 if bos else self._language.window
        blanks = np.full(before, self._language.blank_id, np.int32)
        windows = self._language.windows(np.append(blanks, self.vocab.encode(tokens)))
        log10s = self._log_probs(windows) / math.log(10)
        lengths = chain.from_iterable(self._scorer.lengths(self.params, windows))
        scores = [
            (float(log10), int(n), bool(i == UNK_ID))
            for log10, n, i in zip(log10s, lengths, windows.ids, strict=True)
        ]
        return scores[before:]

    def score(self, line: Text, bos: bool = True, eos: bool = True) -> float:
        """The line's log10 probability, as in KenLM."""
        return math.fsum(log10 for log10, _, _ in self.full_scores(line, bos, eos))

    def perplexity(self, line: Text) -> float:
        """The line's perplexity, `</s>` included, as in KenLM."""
        scores = self.full_scores(line)
        return perplexity(math.fsum(score[0] for score in scores) * math.log(10), len(scores))

    def evaluate(
        self,
        data: Data = None,
        split: str | None = None,
        *,
        encoding: str | None = None,
        column: str | None = None,
        label: str | None = None,
    ) -> dict[str, Any]:
        """Exact perplexity on `data`, or else on the source that the run was trained from.

        `split` is by default "test", or "valid" if there is none. Data without splits is scored
        whole. The result has `perplexity`, `predictions`, `unknown`, `vocab_size`, `split`, `step`.
        A classifier's has `accuracy`, `loss` and `texts` in place of the first two.
        """
        if isinstance(self.model, Classifier):
            split, text = split_to_score(self._saved, data, split, encoding, column, label)
            scores = self.model.scores(self.params, text)
            return scores | {"texts": text.lines} | self._circumstances(split, text)
        model = self._language
        split, text = split_to_score(self._saved, data, split, encoding, column)
        log_probs = self._scorer.log_probs(self.params, model.windows(text.ids, text.starts))
        return self._evaluation(split, text, math.fsum(map(np.sum, log_probs)))

    def export(self, file: str | os.PathLike[str], format: str | None = None) -> None:
        """Writes an n-gram model as "arpa", and any other's word vectors as `wv.export` does."""
        if isinstance(self.model, NGram) and format in (None, "arpa"):
            write_arpa(Path(file).expanduser(), self.model, self.params)
        else:
            self.wv.export(file, format)

    def __repr__(self) -> str:
        valid = "".join(
            f", {name}={line[name]:.2f}"
            for line in self.metrics
            for name in self.config.valid_metrics[:1]
            if line["step"] == self.step and name in line
        )
        return (
            f"Run({str(self.path)!r}, model={self._saved.model!r}, step={self.step}, "
            f"vocab={len(self.vocab)}{valid})"
        )

    @property
    def _language(self) -> LanguageModel | NGram:
        if not isinstance(self.model, LanguageModel | NGram):
            raise UserError(
                f"{self._is_a} has word vectors but gives no probabilities of words. Use "
                + "classify, " * bool(self.vocab.classes)
                + "similar, export, or eval with --analogies or --pairs."
            )
        return self.model

    @cached_property
    def _prototypes(self) -> Prototypes:
        if not (senses := getattr(self.model, "senses", None)):
            raise UserError(f"{self._is_a} has one vector a word. Train huang, with --senses.")
        return Prototypes(senses, np.asarray(self.params["E"]), self.vocab)

    @property
    def _is_a(self) -> str:
        return f"{self.path} is a {self._saved.model} run, which"

    @cached_property
    def _scorer(self) -> Scorer:
        return scorer_of(self._language, find_devices(None))

    def _evaluation(self, split: str, text: Split, log_prob: float) -> dict[str, Any]:
        scores = {"perplexity": perplexity(log_prob, len(text.ids)), "predictions": len(text.ids)}
        return scores | self._circumstances(split, text)

    def _circumstances(self, split: str, text: Split) -> dict[str, Any]:
        return {
            "unknown": text.unknown,
            "vocab_size": len(self.vocab),
            "split": split,
            "step": self.step,
        }

    def _stream(self, pieces: Iterable[Piece], close: bool = True) -> Iterable[list[str]]:
        return with_phrases(self._tokenizer.stream(pieces, close), self.vocab.phrases)

    def _tokens(self, text: Text, close: bool) -> list[str]:
        pieces: Iterable[Piece] = string_pieces(text) if isinstance(text, str) else [list(text)]
        tokens = list(chain.from_iterable(self._stream(pieces, close)))
        return tokens if close or isinstance(text, str) else tokens[:-1]

    def _word(self, word: str) -> str:
        if word in self.vocab:
            return word
        if len(tokens := self._tokens(word, close=False)) != 1:
            raise UserError(f"Name one word: this run reads {word!r:.60} as {len(tokens)} tokens.")
        return tokens[0]

    def _prompt(self, prompt: Text) -> list[str]:
        tokens, vocab = self._tokens(prompt, close=False), self._language.vocab
        warn_of_unknown(token for token in tokens if token not in vocab)
        return tokens

    def _log_probs(self, windows: Windows) -> NDArray[np.float64]:
        return np.concatenate([[], *self._scorer.log_probs(self.params, windows)])

    def _context(self, tokens: list[str]) -> NDArray[np.int32]:
        ids = self.vocab.encode([*tokens[-self._language.window :], UNK])  # it ends in a target
        return self._language.windows(ids).contexts(np.array([len(ids) - 1]))[0]


def _ranked(
    names: Sequence[str], values: NDArray, top: int | None = None
) -> list[tuple[str, float]]:
    return [(names[i], float(values[i])) for i in np.argsort(-values, kind="stable")[:top]]


def warn_of_unknown(tokens: Iterable[str]) -> None:
    if unknown := dict.fromkeys(tokens):
        log.warning(f"not in the vocabulary, so read as {UNK}: {listed(unknown)}")

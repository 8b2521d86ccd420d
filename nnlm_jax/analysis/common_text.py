"""The one text on which `compare` scores models, whichever way each of them reads it."""

from collections.abc import Sequence
from dataclasses import replace

from nnlm_jax.data.encode import Split
from nnlm_jax.data.vocab import EOS, JOINER, Vocab, for_a_file
from nnlm_jax.evaluation.measures import Items, bits_per_byte, passages
from nnlm_jax.evaluation.texts import TextChoice, TrainingText
from nnlm_jax.inference.predictor import Predictor, items_on
from nnlm_jax.models.base import GivesLabels
from nnlm_jax.support.errors import UserError


class CommonText:
    """The first model's chosen text, without any part that one of the models has trained on."""

    def __init__(self, first: Predictor, texts: Sequence[TrainingText], choice: TextChoice) -> None:
        self.name, self.split, _ = first.text.along_with(texts).unseen(first.text.chosen(choice))
        self._first, self._tokens = first, self.split.spelt(first.vocab)
        self._has_own_text, self._are_alike = choice.data is None, True

    def __call__(self, model: Predictor) -> list[Items]:
        """Its accuracy, or else its perplexity and its bits per byte."""
        first = self._first
        if isinstance(first.model, GivesLabels):
            return self._accuracy(model)
        _ = model.scorer  # any other kind of model is refused before it reads
        is_unknown = not model.is_foreign and model.text.seen[0].hashes is None
        if is_unknown and self._has_own_text and model.text.fingerprint != first.text.fingerprint:
            raise _other_text(first, model)
        text = self._as_read_by(model)
        (perplexity,) = items_on(model, text)
        bits = bits_per_byte(perplexity.scores, text, model.vocab, self.split.ids)
        return [replace(perplexity, clusters=passages(text.ids)), bits]

    @property
    def measures(self) -> slice:
        """Of the items that it has given, those which compare, now that all have been given."""
        if not self._are_alike and self._first.reader.tokenizer.lists.dropped:
            raise UserError("Runs with --stopwords compare only under the same vocabulary.")
        return slice(0, 1) if self._are_alike else slice(1, 2)

    def _accuracy(self, model: Predictor) -> list[Items]:
        if not isinstance(model.model, GivesLabels):
            raise UserError(f"{model.path} is a {model.name} run, which knows no classes.")
        if self._has_own_text and not _have_one_text(self._first.text, model.text):
            raise _other_text(self._first, model)
        if (text := model.text.preparation.encoded(self.split.text)).lines != self.split.lines:
            raise UserError("The runs read different numbers of texts, so they can't be compared.")
        return items_on(model, text)[:1]

    def _as_read_by(self, model: Predictor) -> Split:
        first = self._first
        words = first.vocab
        if model.name == "ARPA":
            words = Vocab([*map(for_a_file, words)], words.counts)
        same_words = set(model.vocab) == set(words)
        self._are_alike &= same_words
        how, ours = ((x.reader.tokenizer.recipe, x.vocab.phrases) for x in (model, first))
        # An ARPA file says nothing of how its text was read, but its words may.
        if how == ours or (model.is_foreign and same_words):
            return self.split.renumbered(words, model.vocab)
        text = model.text.preparation.encoded(self.split.text)
        if (tokens := text.spelt(model.vocab)) != self._tokens:
            self._are_alike = False
            if _characters(model, tokens) != _characters(first, self._tokens):
                raise UserError(
                    f"{first.path} and {model.path} don't see the same characters, so they can't "
                    "be compared. Give both the same --lowercase and --stopwords, and tokenizers "
                    "that drop nothing."
                )
        return text


def _characters(model: Predictor, tokens: list[str]) -> str:
    """Without white space, which not every tokenizer keeps."""
    text = model.reader.tokenizer.join([token for token in tokens if token != EOS])
    return "".join(filter(str.isprintable, "".join(text.replace(JOINER, " ").split())))


def _have_one_text(*texts: TrainingText) -> bool:
    marks = [
        (x.fingerprint, x.source, x.preparation.holdout and x.preparation.holdout.of) for x in texts
    ]
    return any(one and one == other for one, other in zip(*marks, strict=True))


def _other_text(first: Predictor, model: Predictor) -> UserError:
    return UserError(
        f"{model.path} was trained or validated on other text than {first.path}. Name text that "
        "neither has trained on with --data."
    )

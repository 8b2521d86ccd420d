"""The tokenizers of other libraries, each with the JSON that makes it again."""

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from nnlm_jax.data.read.hugging_face import at_revision
from nnlm_jax.data.vocab import UNK
from nnlm_jax.support.errors import UserError, missing_extra


class Jieba:
    """Splits text by a copy of jieba's global dictionary, with the user's changes to that.

    Args:
        saved: The changes that a run has kept as JSON, or None to take the present ones.
        deleted: Words to split, as jieba splits those with a count of 0 in a user's dictionary.
    """

    def __init__(self, saved: str | None, deleted: Iterable[str] = ()) -> None:
        try:
            import jieba
        except ImportError as error:
            raise missing_extra("--tokenizer jieba", "jieba") from error
        jieba.setLogLevel(logging.WARNING)
        standard = _standard_jieba()
        self.saved = saved or json.dumps(_changes(jieba, standard))
        changes, self._cutter = json.loads(self.saved), standard
        zeros = dict.fromkeys(deleted, 0)
        if changes or zeros:
            counts = standard.FREQ | changes.get("counts", {}) | zeros
            self._cutter = jieba.Tokenizer()
            self._cutter.FREQ = {word: n for word, n in counts.items() if n is not None}
            self._cutter.total = changes.get("total", standard.total)
            self._cutter.initialized = True
        # jieba's HMM may join a deleted word again, and jieba then splits it into characters. Its
        # own set of such words is global, so adding to that would change every other tokenizer.
        self._deleted = {
            word
            for word in (*zeros, *changes.get("deleted", ()))
            if jieba.finalseg.re_han.fullmatch(word) and not self._cutter.FREQ.get(word)
        }

    def split(self, text: str) -> list[str]:
        """The text's words, without the spaces between them."""
        words = (word for word in self._cutter.cut(text) if word != " ")
        return [part for word in words for part in (word if word in self._deleted else [word])]


@cache
def _standard_jieba() -> Any:
    import jieba

    standard = jieba.Tokenizer()
    standard.initialize()
    return standard


def _changes(jieba: Any, standard: Any) -> dict[str, Any]:
    if not jieba.dt.initialized and jieba.dt.dictionary == standard.dictionary:
        return {}
    jieba.dt.check_initialized()
    now, was = jieba.dt.FREQ, standard.FREQ
    counts = {word: n for word, n in now.items() if was.get(word) != n}
    counts |= {word: None for word in was if word not in now}
    if not counts and jieba.dt.total == standard.total:
        return {}
    deleted = sorted(jieba.finalseg.Force_Split_Words)
    return {"counts": counts, "total": jieba.dt.total, "deleted": deleted}


class HuggingFace:
    """A tokenizer of the `tokenizers` library.

    Args:
        name: Its file, its folder, or its name on the Hub.
        saved: Its JSON, if a run has kept that.
        maps_unknown: Give its own unknown token, such as [UNK], as `<unk>`.
        spelling: Turns one of its pieces into our token.
    """

    def __init__(
        self, name: str, saved: str | None, maps_unknown: bool, spelling: Callable[[str], str]
    ) -> None:
        from tokenizers import Tokenizer

        try:
            # The JSON is kept as published: what version 1.0 writes, earlier versions can't read.
            self.saved = saved or _published(name).read_text("utf-8")
            parts = json.loads(self.saved)
            mended = None if parts.get("decoder") else parts | {"decoder": _decoder(parts)}
            recipe: Any = Tokenizer.from_str(json.dumps(mended) if mended else self.saved)
            # Many a tokenizer.json would cut each line at its own model's length.
            if hasattr(recipe, "compile"):
                recipe.truncation = recipe.padding = None
                self._compiled: Any = recipe.compile()
            else:  # tokenizers before 1.0, which transformers needs
                recipe.no_truncation()
                recipe.no_padding()
                self._compiled = recipe
        except Exception as error:  # the hub's client has many kinds
            raise UserError(f"The tokenizer hf:{name} can't be loaded: {error}") from error
        self._ids = {spelling(piece): i for piece, i in self._compiled.get_vocab().items()}
        self._tokens = {i: token for token, i in self._ids.items()}
        model = parts["model"]
        unknown = self._ids.get(model.get("unk_token"), model.get("unk_id"))
        if maps_unknown and unknown is not None:
            self._tokens[unknown] = UNK
        self.pieces = list(self._tokens.values())

    def split(self, text: str) -> list[str]:
        ids = self._compiled.encode(text.rstrip(), add_special_tokens=False).ids
        return list(map(self._tokens.__getitem__, ids))

    def join(self, tokens: Sequence[str]) -> str:
        """A token that is none of its pieces is written as it is."""
        return "".join(
            self._compiled.decode([self._ids[token] for token in some], skip_special_tokens=False)
            if are_pieces
            else "".join(some)
            for are_pieces, some in groupby(tokens, self._ids.__contains__)
        )


def _decoder(parts: dict[str, Any]) -> dict[str, Any] | None:
    """The one that undoes a tokenizer's marks. Without any, each piece is written as a word."""
    steps = json.dumps([parts.get("normalizer"), parts.get("pre_tokenizer")], ensure_ascii=False)
    if suffix := parts["model"].get("end_of_word_suffix"):
        return {"type": "BPEDecoder", "suffix": suffix}
    if prefix := parts["model"].get("continuing_subword_prefix"):
        return {"type": "WordPiece", "prefix": prefix, "cleanup": True}
    if "ByteLevel" in steps:
        return {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True}
    return {"type": "Metaspace", "replacement": "▁"} if "▁" in steps else None


def _published(name: str) -> Path:
    if (path := Path(name).expanduser()).exists():
        return path / "tokenizer.json" if path.is_dir() else path
    from huggingface_hub import hf_hub_download

    place, revision = at_revision(name)
    return Path(hf_hub_download(place, "tokenizer.json", revision=revision))

"""A run as a folder that `transformers` opens, written without that library or PyTorch.

Its ids are the run's. A text begins with `</s>`, and a line break is `</s>` too.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from jaxtyping import PyTree
from safetensors import SafetensorError, safe_open

from nnlm_jax.data.fit.bpe import as_text
from nnlm_jax.data.fit.reader import Reader
from nnlm_jax.data.fit.tokenizer import INVISIBLE, ZERO_WIDTH_SPACE, word_pattern
from nnlm_jax.data.vocab import BOS, DOTTED_I, EOS, EOS_ID, SPACE, UNK, UNK_ID
from nnlm_jax.models.base import LeavesAsTransformers, TrainedModel
from nnlm_jax.support.errors import UserError, flag, listed
from nnlm_jax.support.outputs import Inputs, check_output, replacing

Json = dict[str, Any]

_WEIGHTS = "model.safetensors"
_MARK = {"format": "pt", "written_by": "nnlm-jax"}
_SPACES = r"[\s\x{1c}-\x{1f}]"  # all that Python splits at


def write_transformers(
    folder: Path, config: Any, model: Any, params: PyTree, reader: Reader, inputs: Inputs
) -> None:
    """Whatever the format can't hold is refused before anything is written."""
    try:
        if not (isinstance(config, LeavesAsTransformers) and isinstance(model, TrainedModel)):
            raise UserError("Only llama is one of its architectures, so train that.")
        settings, weights = config.as_transformers(model, params)
        tokenizer = _tokenizer(config, reader)
    except UserError as error:
        raise UserError(f"This model can't be written for transformers. {error}") from None
    ids = dict.fromkeys(("bos_token_id", "eos_token_id"), EOS_ID)
    tokens = dict.fromkeys(("bos_token", "eos_token", "pad_token"), EOS) | {"unk_token": UNK}
    records = {
        "config.json": settings | ids | {"vocab_size": len(reader.vocab), "dtype": "float32"},
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": tokens
        | {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_max_length": settings["max_position_embeddings"],
        }
        | {"model_input_names": ["input_ids", "attention_mask"]},
    }
    arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in weights.items()}
    files = {_WEIGHTS: safetensors.numpy.save(arrays, _MARK)}
    files |= {name: json.dumps(record, indent=1).encode() for name, record in records.items()}
    _make_room(folder, files, inputs)
    for name, content in files.items():
        with replacing(folder / name, inputs) as file:
            file.write(content)


def _make_room(folder: Path, names: Iterable[str], inputs: Inputs) -> None:
    """It replaces only an earlier export, and not a model that has been trained on from one."""
    if not folder.exists():
        check_output(next(p for p in reversed([folder, *folder.parents]) if not p.exists()), inputs)
        return folder.mkdir(parents=True)
    held = {file.name for file in folder.glob("[!.]*")}
    with suppress(OSError, SafetensorError), safe_open(folder / _WEIGHTS, "numpy") as weights:
        held -= {*names} if weights.metadata() == _MARK else set()
    if held or not folder.is_dir():
        raise UserError(f"{folder} exists and is not an earlier export. Name a new folder.")


def _tokenizer(config: Any, reader: Reader) -> Json:
    """The content of a tokenizer.json that reads a text as the run does."""
    for name in "phrases", "stopwords", "user_dict":
        if getattr(config, name):
            raise UserError(f"Its tokenizers have nothing like {flag(name)}.")
    ours = reader.tokenizer
    if ours.name == "jieba":
        raise UserError("It has no --tokenizer jieba. Train with bpe or chars.")
    parts = _of_pieces(reader) if ours.pieces else _of_words(reader)
    steps = [_replace("\ufeff", "")]
    if ours.name == "words":
        steps += [_replace(INVISIBLE.pattern, ""), _replace(ZERO_WIDTH_SPACE, " ")]
    if ours.lowercase:  # as Python has it, with Greek's final sigma
        final = _replace(r"(?<=\p{Cased})Σ(?!\p{Case_Ignorable}*\p{Cased})", "ς")
        steps += [final, {"type": "Lowercase"}, _replace(DOTTED_I, "i")]
    steps += [
        {"type": "NFC"},
        _replace(rf"\A{_SPACES}+| ?{BOS} ?", ""),
        _replace(rf"[\r\n]{_SPACES}*", f" {EOS} "),
        _replace(f"{_SPACES}+", " "),
        _replace(r" \z", ""),
        *filter(None, [parts.get("normalizer")]),
    ]
    flags = {"single_word": False, "normalized": True, "special": True}
    markers = [
        {"id": UNK_ID, "content": UNK, "lstrip": ours.name != "chars", "rstrip": False} | flags,
        {"id": EOS_ID, "content": EOS, "lstrip": True, "rstrip": True} | flags,
    ]
    first = {"SpecialToken": {"id": EOS, "type_id": 0}}
    a, b = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    template: Json = {
        "type": "TemplateProcessing",
        "single": [first, a],
        "pair": [first, a, first, b],
    }
    template["special_tokens"] = {EOS: {"id": EOS, "ids": [EOS_ID], "tokens": [EOS]}}
    return parts | {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": markers + parts.get("added_tokens", []),
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "post_processor": template,
    }


def _of_words(reader: Reader) -> Json:
    name, ids = reader.tokenizer.name, {token: i for i, token in enumerate(reader.vocab)}
    if name != "chars" and (spaced := [token for token in ids if len(token.split()) > 1]):
        raise UserError(f"Its text can't give the tokens that have spaces: {listed(spaced, 3)}.")
    # Oniguruma's \w is not Python's.
    patterns = {"whitespace": "[^ ]+", "chars": ".", "words": word_pattern(r"\p{L}\p{N}_\p{M}")}
    split = {"type": "Split", "pattern": {"Regex": patterns[name]}}
    parts: Json = {"pre_tokenizer": split | {"behavior": "Removed", "invert": True}}
    if name == "chars":
        ids = {token.replace(SPACE, " "): i for token, i in ids.items()}
        parts |= {"normalizer": _replace(SPACE, " "), "decoder": {"type": "Fuse"}}
    return parts | {"model": {"type": "WordLevel", "vocab": ids, "unk_token": UNK}}


def _of_pieces(reader: Reader) -> Json:
    """The run's own tokenizer.json, under the vocabulary's ids."""
    ours, vocab = reader.tokenizer, reader.vocab
    if odd := ({*ours.pieces} ^ {*vocab}) - {UNK, EOS}:
        raise UserError(
            f"Its vocabulary isn't just its tokenizer's pieces, as with {listed(sorted(odd), 3)}. "
            "Train on plain text, and without --min-count or a --max-vocab that cuts the pieces."
        )
    # Here each line is a text's first, and begins with its space.
    parts = json.loads(re.sub(r'("prepend_scheme":\s*)"first"', r'\1"always"', str(ours.saved)))
    model, spelt = parts["model"], as_text if ours.name == "bpe" else str
    added = {token["content"]: token for token in parts.get("added_tokens") or ()}
    pieces = {spelt(piece): piece for piece in (*dict(model["vocab"]), *added)} | {
        UNK: UNK,
        EOS: EOS,
    }
    ids = {pieces[token]: i for i, token in enumerate(vocab)}
    if model["type"] == "Unigram":
        scores = dict(model["vocab"])
        model |= {"vocab": [[piece, scores.get(piece, 0.0)] for piece in ids], "unk_id": UNK_ID}
    else:
        model |= {"vocab": ids} | ({"unk_token": UNK} if model.get("unk_token") else {})
    kept = [token | {"id": ids[x]} for x, token in added.items() if ids.get(x, 0) > EOS_ID]
    return parts | {"added_tokens": kept}


def _replace(pattern: str, content: str) -> Json:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}

"""A causal model of `transformers`, as a scorer. Nothing else here imports PyTorch.

Each line is a document: it follows the model's own first token, and `</s>` is its last.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray

from nnlm_jax.data.fit.reader import Reader
from nnlm_jax.data.fit.tokenizer import PRETRAINED, Tokenizer
from nnlm_jax.data.read.hugging_face import at_revision
from nnlm_jax.data.vocab import BOS, EOS, UNK, Vocab
from nnlm_jax.inference.scoring import (
    Ids,
    LogProbs,
    Overlapping,
    Positions,
    Scorer,
    Sequences,
    Summary,
)
from nnlm_jax.models.base import PredictsWords
from nnlm_jax.support.errors import UserError, listed, missing_extra

_LONGEST = 4096  # tokens in a segment, whose logits alone may take gigabytes
_LOGITS_AT_ONCE = 1 << 25
_LIMITS = "max_position_embeddings", "max_seq_len"  # a recurrent model has neither


class Pretrained(PredictsWords):
    """A model from the Hub or a folder. It runs none of the code that may lie there.

    Args:
        first_token: The token that a line follows, if not the one that the model's files name.

    Attributes:
        module: the model of `transformers`, in float32.
        needs_first: whether its tokenizer puts a first token before every text that it reads.
    """

    across_lines = False

    def __init__(self, name: str, first_token: str | None = None) -> None:
        self.module, theirs = _loaded(name)
        sizes = self.module.config.get_text_config()
        # A tokenizer may have tokens that were added after the model's table was made.
        ids = {piece: i for piece, i in theirs.get_vocab().items() if i < sizes.vocab_size}
        recipe = json.loads(theirs.backend_tokenizer.to_str())
        added = [token for token in recipe["added_tokens"] if token["content"] in ids]
        # So that a text which spells out a special token stays text.
        recipe["added_tokens"] = [token for token in added if not token["special"]]
        self.tokenizer = Tokenizer(PRETRAINED + name, False, json.dumps(recipe))

        # The template says most. A config may keep its class's default, which is any token here.
        before, after = ([i for i in some if i < sizes.vocab_size] for some in _template(theirs))
        special = {token["id"] for token in added if token["special"]}
        starts = [i for i in (theirs.bos_token_id, *_ids_in(sizes, "bos")) if i in special]
        ends = [i for i in (theirs.eos_token_id, *_ids_in(sizes, "eos")) if i in special]
        if (end := next(iter(after + ends), None)) is None:
            raise UserError(f"hf:{name} has no token for a text's end, so it can't score a line.")
        if first_token is not None and first_token not in ids:
            raise UserError(
                f"hf:{name} has no token {first_token!r} to put first. Its special tokens are "
                f"{listed(token['content'] for token in added if token['special'])}."
            )
        self.needs_first = bool(before)
        # Some templates have several first tokens. `<s>` is the last of them.
        firsts = [ids[first_token]] if first_token else before or starts[:1] or [end]
        self._lead, start = firsts[:-1], firsts[-1]

        unknown = ids.get(recipe["model"].get("unk_token"), recipe["model"].get("unk_id"))
        pieces = [x for x in ids if ids[x] not in (unknown, end) and x not in (UNK, EOS, BOS)]
        pieces.sort(key=ids.__getitem__)
        self.vocab = Vocab([UNK, EOS, *pieces], np.zeros(len(pieces) + 2))
        unknown = -1 if unknown in (None, end) else unknown
        # Its own id for each of the vocabulary's, and last for `<s>`. -1 stands for none.
        self._ids = np.array([unknown, end, *map(ids.get, pieces), start])
        limits = [getattr(sizes, limit, None) for limit in _LIMITS]
        self.window = min([_LONGEST, *filter(None, limits)]) - len(self._lead)

    def shapes(self) -> PyTree:
        """These stand for a run's params, as the weights stay in PyTorch."""
        weights = self.module.named_parameters()
        return {name: jax.ShapeDtypeStruct(each.shape, np.float32) for name, each in weights}

    def own_ids(self, ids: Ids) -> NDArray[np.int64]:
        if (self._ids[ids] < 0).any():
            raise UserError(
                "The model lacks one of these tokens, and has none for the unknown. A list is read "
                "as its own tokens, so give each text as a string."
            )
        return self._ids[ids]

    def distributions(self, logits: Any) -> LogProbs:
        """Over the vocabulary, in its order."""
        log_y = logits.log_softmax(1).cpu().numpy()[:, self._ids[:-1]]
        return np.where(self._ids[:-1] < 0, -np.inf, log_y.astype(np.float64))

    def outputs(self, ids: Ids, output: Callable[[Any], Any], **options: bool) -> Any:
        """Padding is at a row's end, where a causal model needs no mask for it."""
        import torch

        lead = np.tile(np.array(self._lead, np.int64), (len(ids), 1))
        given = torch.from_numpy(np.hstack([lead, self.own_ids(ids)])).to(self.module.device)
        with torch.inference_mode():
            mask = torch.ones_like(given)
            found = self.module(input_ids=given, attention_mask=mask, use_cache=False, **options)
        return output(found)[:, len(self._lead) :]


class PretrainedScorer(Scorer):
    def __init__(self, model: Pretrained, reader: Reader) -> None:
        self.model, self.reader = model, reader
        self.context_size, self.across_lines = model.window, False

    def log_probs(self, text: Sequences) -> LogProbs:
        targets = self.model.own_ids(text.ids[text.positions])
        found = np.zeros(len(text))
        for at, logits in self._batches(text, lambda outputs: outputs.logits):
            chosen = logits[np.arange(len(at)), targets[at]]
            found[at] = (chosen - logits.logsumexp(1)).cpu().numpy()
        return found

    def distributions(self, text: Sequences) -> LogProbs:
        return self.summarised(text, lambda log_y, _: log_y)

    def summarised(self, text: Sequences, summary: Summary) -> LogProbs:
        """A segment is read once, however many of its places are asked for."""
        order, found = list[Positions](), []
        for chunk in text.chunks(self.context_size):
            targets, done = chunk.ids[chunk.positions], sum(map(len, order))
            for at, logits in self._batches(chunk, lambda outputs: outputs.logits):
                for some in np.array_split(np.arange(len(at)), -(-len(at) // 32)):
                    log_y = self.model.distributions(logits[some])
                    found.append(summary(log_y, targets[at[some]]))
                order.append(done + at)
        return np.concatenate(found)[np.concatenate(order).argsort()] if found else np.zeros(0)

    def encoded(self, text: Sequences) -> NDArray[np.float32]:
        each = self._batches(text, lambda x: x.hidden_states[-1], output_hidden_states=True)
        order, found = zip(*((at, h.cpu().numpy()) for at, h in each), strict=True)
        return np.concatenate(found)[np.concatenate(order).argsort()]

    def ngram_lengths(self, text: Sequences) -> NDArray[np.integer]:
        return self._segments(text).places + 2

    def window(self, text: Sequences) -> Ids:
        segments = self._segments(text)
        return self._inputs(segments, slice(1), segments.lengths[0])[0]

    def _inputs(self, segments: Overlapping, rows: Positions | slice, width: int) -> Ids:
        inputs = segments.inputs(rows, width)
        if self.model.needs_first:  # in a long text's later segments too, for their oldest token
            inputs[:, 0] = self.vocab.bos_id
        return inputs

    def _segments(self, text: Sequences) -> Overlapping:
        if text.opening == "mid-line":
            raise UserError("A pretrained model needs a first token, so it can't take bos=False.")
        return Overlapping(text, self.context_size, False, self.vocab.bos_id)

    def _batches(
        self, text: Sequences, output: Callable[[Any], Any], **options: bool
    ) -> Iterator[tuple[Positions, Any]]:
        """Some of the targets' numbers, and the output at each. Like lengths share a batch."""
        segments, done = self._segments(text), 0
        longest_first = np.argsort(-segments.lengths, kind="stable")
        bounds = np.searchsorted(segments.rows, np.arange(len(longest_first) + 1))
        while done < len(longest_first):
            width = segments.lengths[longest_first[done]]
            size = max(min(_LOGITS_AT_ONCE // len(self.vocab), _LONGEST) // width, 1)
            rows, done = longest_first[done : done + size], done + size
            at = np.concatenate([np.arange(bounds[row], bounds[row + 1]) for row in rows])
            found = self.model.outputs(self._inputs(segments, rows, width), output, **options)
            yield at, found[np.arange(len(rows)).repeat(np.diff(bounds)[rows]), segments.places[at]]


def _ids_in(sizes: Any, role: str) -> list[int | None]:
    """A config may name no token for a role, one, or a list."""
    found = getattr(sizes, f"{role}_token_id", None)
    return found if isinstance(found, list) else [found]


def _template(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The ids that a tokenizer puts before a text, and those after it."""
    found = tokenizer("a b", return_special_tokens_mask=True)
    inside = np.flatnonzero(np.logical_not(found["special_tokens_mask"]))
    return found["input_ids"][: inside[0]], found["input_ids"][inside[-1] + 1 :]


def _loaded(name: str) -> tuple[Any, Any]:
    try:
        import torch
        from transformers import (
            MODEL_FOR_CAUSAL_LM_MAPPING,
            AutoConfig,
            AutoModelForCausalLM,
            AutoTokenizer,
        )
    except ImportError as error:
        raise missing_extra(f"hf:{name}", "pretrained") from error
    place, revision = at_revision(name)
    if (path := Path(place).expanduser()).is_dir():
        if revision:  # which transformers would pass over
            raise UserError(f"{place} is a folder, so it has no revision {revision}.")
        place = str(path)
    options: dict[str, Any] = {"trust_remote_code": False, "revision": revision or "main"}
    try:
        config = AutoConfig.from_pretrained(place, **options)
        if config.is_encoder_decoder:
            raise _not_causal(name, f"{config.model_type} has an encoder and a decoder")
        if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
            raise _not_causal(name, f"transformers has no such form of {config.model_type}")
        # Its declared type leaves out the pair that output_loading_info gives.
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            place, dtype=torch.float32, output_loading_info=True, **options
        )
        module, report = loaded
        tokenizer = AutoTokenizer.from_pretrained(place, **options)
    except UserError:
        raise
    except Exception as error:  # the hub's client has many kinds
        cause = str(error).partition("\n")[0][:300]
        raise UserError(f"hf:{name} can't be loaded: {cause}") from error
    if report["missing_keys"]:  # which would be left random
        raise _not_causal(name, f"it lacks the weights {listed(sorted(report['missing_keys']), 3)}")
    if not hasattr(tokenizer, "backend_tokenizer") or not tokenizer.tokenize("a b"):
        raise UserError(f"hf:{name} has no tokenizer.json. Save its tokenizer beside it.")
    module = module.to("cuda" if torch.cuda.is_available() else "cpu").eval()
    if _looks_ahead(module):
        raise _not_causal(name, "its prediction at one place changes with later tokens")
    return module, tokenizer


def _looks_ahead(module: Any) -> bool:
    """`transformers` loads BERT and its kin as causal models, and leaves them reading both ways."""
    import torch

    ids = torch.tensor([[5, 6, 7, 8], [5, 6, 9, 10]], device=module.device)
    ids %= module.config.get_text_config().vocab_size
    with torch.inference_mode():
        one, other = module(input_ids=ids, attention_mask=torch.ones_like(ids)).logits[:, :2]
        return bool((one - other).abs().max() > 1e-4 * one.abs().max())


def _not_causal(name: str, reason: str) -> UserError:
    return UserError(
        f"hf:{name} is not a causal language model: {reason}. Name one that predicts the next "
        "token, such as hf:distilbert/distilgpt2."
    )

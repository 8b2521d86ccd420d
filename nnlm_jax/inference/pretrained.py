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


class Pretrained(PredictsWords):
    """A model from the Hub or a folder. It runs none of the code that may lie there.

    Attributes:
        module: the model of `transformers`, in float32.
    """

    across_lines = False

    def __init__(self, name: str) -> None:
        self.module, theirs = _loaded(name)
        recipe, ids = json.loads(theirs.backend_tokenizer.to_str()), theirs.get_vocab()
        # So that a text which spells out a special token stays text.
        recipe["added_tokens"] = [token for token in recipe["added_tokens"] if not token["special"]]
        self.tokenizer = Tokenizer(PRETRAINED + name, False, json.dumps(recipe))

        end = theirs.eos_token_id
        if end is None:
            raise UserError(f"hf:{name} has no token for a text's end, so it can't score a line.")
        start = end if theirs.bos_token_id is None else theirs.bos_token_id
        unknown = ids.get(recipe["model"].get("unk_token"), recipe["model"].get("unk_id"))
        pieces = [x for x in ids if ids[x] not in (unknown, end) and x not in (UNK, EOS, BOS)]
        pieces.sort(key=ids.get)
        self.vocab = Vocab([UNK, EOS, *pieces], np.zeros(len(pieces) + 2))
        unknown = -1 if unknown in (None, end) else unknown
        # Its own id for each of the vocabulary's, and last for `<s>`. -1 stands for none.
        self._ids = np.array([unknown, end, *map(ids.get, pieces), start])
        sizes = self.module.config.get_text_config()  # a recurrent model has no longest text
        self.window = min(getattr(sizes, "max_position_embeddings", None) or _LONGEST, _LONGEST)

    def shapes(self) -> PyTree:
        """These stand for a run's params, as the weights stay in PyTorch."""
        weights = self.module.named_parameters()
        return {name: jax.ShapeDtypeStruct(each.shape, np.float32) for name, each in weights}

    def own_ids(self, ids: Ids) -> NDArray[np.int64]:
        if (self._ids[ids] < 0).any():
            raise UserError(
                "A list is read as the model's own tokens, and it lacks one of these. Give each "
                "text as a string."
            )
        return self._ids[ids]

    def distributions(self, logits: Any) -> LogProbs:
        """Over the vocabulary, in its order."""
        log_y = logits.log_softmax(1).cpu().numpy()[:, self._ids[:-1]]
        return np.where(self._ids[:-1] < 0, -np.inf, log_y.astype(np.float64))

    def outputs(self, ids: Ids, **options: bool) -> Any:
        """Padding is at a row's end, where a causal model needs no mask for it."""
        import torch

        given = torch.from_numpy(self.own_ids(ids)).to(self.module.device)
        with torch.inference_mode():
            mask = torch.ones_like(given)
            return self.module(input_ids=given, attention_mask=mask, use_cache=False, **options)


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
        return segments.inputs(slice(1), segments.lengths[0])[0]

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
            found = output(self.model.outputs(segments.inputs(rows, width), **options))
            yield at, found[np.arange(len(rows)).repeat(np.diff(bounds)[rows]), segments.places[at]]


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
    place = str(path) if (path := Path(name).expanduser()).is_dir() else name
    try:
        config = AutoConfig.from_pretrained(place, trust_remote_code=False)
        if config.is_encoder_decoder:
            raise _not_causal(name, f"{config.model_type} has an encoder and a decoder")
        if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
            raise _not_causal(name, f"transformers has no such form of {config.model_type}")
        # Its declared type leaves out the pair that output_loading_info gives.
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            place, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
        module, report = loaded
        tokenizer = AutoTokenizer.from_pretrained(place, trust_remote_code=False)
    except UserError:
        raise
    except Exception as error:  # the hub's client has many kinds
        cause = str(error).partition("\n")[0][:300]
        raise UserError(f"hf:{name} can't be loaded: {cause}") from error
    if report["missing_keys"]:  # which would be left random
        raise _not_causal(name, f"it lacks the weights {listed(sorted(report['missing_keys']), 3)}")
    if not hasattr(tokenizer, "backend_tokenizer") or not tokenizer("a b")["input_ids"]:
        raise UserError(f"hf:{name} has no tokenizer.json. Save its tokenizer beside it.")
    module = module.to("cuda" if torch.cuda.is_available() else "cpu").eval()
    if _looks_ahead(module):
        raise _not_causal(name, "its prediction at one place changes with later tokens")
    return module, tokenizer


def _looks_ahead(module: Any) -> bool:
    """`transformers` loads BERT and its kin as causal models, and leaves them reading both ways."""
    import torch

    ids = torch.tensor([[5, 6, 7, 8], [5, 6, 9, 10]], device=module.device)
    with torch.inference_mode():
        one, other = module(input_ids=ids, attention_mask=torch.ones_like(ids)).logits[:, :2]
        return bool((one - other).abs().max() > 1e-4 * one.abs().max())


def _not_causal(name: str, reason: str) -> UserError:
    return UserError(
        f"hf:{name} is not a causal language model: {reason}. Name one that predicts the next "
        "token, such as hf:distilbert/distilgpt2."
    )

"""Byte-pair encoding (Sennrich et al., 2016), over bytes as in GPT-2, so that nothing is unknown.

Each word begins as its bytes. The commonest pair of neighbouring pieces then becomes one piece,
over and over. `tokenizers` applies these merges, but since version 1.0 it can't learn them.
"""

import heapq
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from nnlm_jax.data.vocab import UNK
from nnlm_jax.support.errors import UserError

_SIZE = 8000
# GPT-2 spells each byte as one visible character. The others follow on from U+0100.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = bytes(_VISIBLE + [byte for byte in range(256) if byte not in _VISIBLE])
_ALPHABET = "".join(map(chr, [*_VISIBLE, *range(256, 512 - len(_VISIBLE))]))
_WORD = re.compile(
    r"'(?:[stmd]|re|ve|ll)| ?[^\W\d_]+| ?\d+| ?(?:[^\s\w]|_)+"
)  # no merge leaves one


def learn_pieces(text: Iterable[str], size: int | None) -> str:
    """The JSON of a tokenizer whose pieces, with `<unk>` and `</s>`, are at most `size`."""
    if (count := (size or _SIZE) - len(_BYTES) - 2) < 0:
        raise UserError("--tokenizer bpe has a piece for each byte, so --max-vocab needs 258.")
    spaced, words = Counter[str](), Counter[bytes]()
    for lines in text:
        spaced.update(lines.replace(" ", "\n ").split("\n"))
    for some, times in spaced.items():
        for word in _WORD.findall(some.replace(UNK, "\n")):
            words[word.encode()] += times
    pieces, merges = list(_ALPHABET), []
    for a, b in _merges(words, count):
        merges.append([pieces[a], pieces[b]])
        pieces.append(pieces[a] + pieces[b])
    ids = {piece: i for i, piece in enumerate(dict.fromkeys(pieces))}
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    model = {"type": "BPE", "vocab": ids, "merges": merges}
    return json.dumps(
        {"version": "1.0", "pre_tokenizer": as_bytes, "decoder": as_bytes, "model": model}
    )


def as_text(piece: str) -> str:
    r"""So "Ġnot" is " not". A control character, or a part of a character, is as in \xe5."""
    text = bytes(_BYTES[_ALPHABET.index(c)] for c in piece).decode(errors="backslashreplace")
    return re.sub("[\0-\x1f\x7f]", lambda found: f"\\x{ord(found[0]):02x}", text)


def _merges(counted: Mapping[bytes, int], count: int) -> Iterable[tuple[int, int]]:
    """The numbers of each merge's two pieces. A word is a string, with a character a piece."""
    numbers = bytes.maketrans(_BYTES, bytes(range(256)))
    words, times = (
        [word.translate(numbers).decode("latin-1") for word in counted],
        [*counted.values()],
    )
    pairs, homes = Counter[str](), defaultdict[str, set[int]](set)
    for i, word in enumerate(words):
        for at in range(len(word) - 1):
            pairs[word[at : at + 2]] += times[i]
            homes[word[at : at + 2]].add(i)
    heapq.heapify(queue := [(-n, pair) for pair, n in pairs.items()])
    made = 0
    while queue and made < count:
        queued, pair = heapq.heappop(queue)
        if pairs[pair] != -queued:  # its count has fallen since
            if pairs[pair]:
                heapq.heappush(queue, (-pairs[pair], pair))
            continue
        yield ord(pair[0]), ord(pair[1])
        new, made, born = chr(256 + made), made + 1, set[str]()
        for i in homes.pop(pair):
            word, at = words[i], 0
            while (at := word.find(pair, at)) >= 0:
                before, after = word[:at][-1:], word[at + 2 : at + 3]
                for was, now in ((before + pair[0], before + new), (pair[1] + after, new + after)):
                    if len(now) == 2:
                        pairs[was] -= times[i]
                        pairs[now] += times[i]
                        homes[now].add(i)
                        born.add(now)
                word = word.replace(pair, new, 1)
            words[i] = word
        for now in filter(pairs.get, born):
            heapq.heappush(queue, (-pairs[now], now))

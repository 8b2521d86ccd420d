"""Saves sample folders with the installed code, and what that code makes of them.

Run it once for each new format. Never run it again on a released one: those samples stand for the
folders that users have.

python tests/released/make_samples.py tests/released/format-N
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp

import nnlm_jax

LINES = (Path(__file__).parent / "format-1" / "corpus.txt").read_text("utf-8").splitlines()
SENTENCE = "the girl opened her books at home"


class Convolution(nn.Module):
    @nn.compact
    def __call__(self, e, train):
        h = nn.relu(nn.Conv(3, 2, padding="VALID")(e)).reshape(len(e), -1)
        return nn.Dropout(0.1, deterministic=not train)(h)


@dataclass(frozen=True, kw_only=True)
class Conv(nnlm_jax.LanguageConfig):
    radius: int = 1  # a user's field may have the name of a setting that the package has dropped

    def encoder(self):
        return Convolution()


class Factorisation(nnlm_jax.RowModel):
    words: int
    dim: int

    def initial_params(self, seed):
        E, C = jax.random.normal(jax.random.key(seed), (2, self.words, self.dim)) / self.dim
        return {"E": E, "C": C}

    def lookups(self, batch, key):
        return {"w": ("E", batch["i"]), "c": ("C", batch["j"])}

    def row_loss(self, rows, batch, key):
        return (jnp.sum(rows["w"] * rows["c"], axis=1) - jnp.log1p(batch["X"])) ** 2


class WMF(nnlm_jax.VectorConfig):
    def build(self, vocab, dtype):
        return Factorisation(len(vocab), self.dim)

    def examples(self, train, vocab):
        X = nnlm_jax.cooccurrences(train, vocab, 2).tocoo()
        return {"i": X.row, "j": X.col, "X": X.data}


VECTORS = {"dim": 4, "epochs": 2, "sample": 0}
LANGUAGE = {"dim": 4, "epochs": 2, "context": 3, "samples": 8}
NNLM = LANGUAGE | {"hidden": 4}
# Each is stopped after its first epoch, or the first of its extension.
UNFINISHED = {
    "own-encoder": (Conv, LANGUAGE),
    "own-rows": (WMF, {"dim": 4, "epochs": 2}),
    "pointer": ("nnlm", NNLM | {"pointer": 8, "across_lines": True}),
    "row-updates": ("nnlm", NNLM | {"table_updates": "rows"}),
    "extended": ("nnlm", NNLM | {"epochs": 3, "extend": True}),
    "continued": ("nnlm", {"epochs": 2, "samples": 8, "init_from": "parent"}),
    "stop-words": ("lbl", LANGUAGE | {"stopwords": "stop.txt", "tokenizer": "words"}),
    "tree": ("hlbl", LANGUAGE | {"tree": "random"}),
    "drawn-cbow": ("cbow", VECTORS),
    "drawn-skipgram": ("skipgram", VECTORS | {"head": "hierarchical"}),
}
SWEEP = {"search": {"dim": [2, 4]}, "seeds": 2, "epochs": 1, "context": 3}


def answers(run):
    found = {"step": run.step, "vector": run.wv["her"].tolist()}
    if isinstance(run.config, nnlm_jax.LanguageConfig):
        found |= {"perplexity": run.evaluate(LINES[:20])["perplexity"]}
        found |= {"score": run.score(SENTENCE)}
    return found


def resumed(name):
    model, settings = UNFINISHED[name]
    return answers(nnlm_jax.train(model, LINES, name, **settings))


def resumed_sweep(**options):
    table = nnlm_jax.sweep("lbl", out="seeds", data=LINES, **SWEEP, **options)
    return table[["dim", "valid_perplexity", "sd", "seeds"]].to_numpy().ravel().tolist()


def stopping_at(call):
    calls = []

    def on_epoch(run):
        calls.append(run.step)
        if run.step and len([step for step in calls if step]) == call:
            raise KeyboardInterrupt

    return on_epoch


def main(out):
    os.chdir(tempfile.mkdtemp())
    Path("stop.txt").write_text("at\ntoday\n")
    for name in ("parent", "extended"):
        nnlm_jax.train("nnlm", LINES, name, **NNLM | {"epochs": 1})
    parts = nnlm_jax.prepare("nnlm", LINES, **NNLM)
    opened = {"own-loop": answers(parts.save(parts.params, "own-loop"))}
    for name, (model, settings) in UNFINISHED.items():
        with suppress(KeyboardInterrupt):
            nnlm_jax.train(model, LINES, name, on_epoch=stopping_at(1), **settings)
        opened[name] = answers(nnlm_jax.load(name, model=[Conv, WMF]))
    with suppress(KeyboardInterrupt):
        resumed_sweep(on_epoch=stopping_at(3))

    out.mkdir(exist_ok=True)
    with tarfile.open(out / "features.tar.xz", "x:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path)
    expected = {"opened": opened, "resumed": {name: resumed(name) for name in UNFINISHED}}
    expected["sweep"] = resumed_sweep()
    (out / "features.json").write_text(json.dumps(expected) + "\n")
    shutil.rmtree(Path.cwd())


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())

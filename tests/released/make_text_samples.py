"""Saves sample folders that differ in how they read and divide their text, with their answers.

Run it once for each new format, as `make_samples.py` is run, and never again on a released one.

python tests/released/make_text_samples.py tests/released/format-N
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

import nnlm_jax

SMALL = {"dim": 4, "epochs": 2, "context": 4, "samples": 8}
NNLM = SMALL | {"hidden": 4}
VECTORS = {"dim": 4, "epochs": 2, "sample": 0, "min_count": 1}
# Each is stopped after its first epoch.
UNFINISHED = {
    "snapshots": ("lstm", "book.txt", SMALL | {"hidden": 4, "snapshots": 3}),
    "share": ("transformer", "one-line.txt", SMALL | {"train_share": 0.5, "across_lines": True}),
    "child": ("nnlm", "grown.txt", {"epochs": 2, "init_from": "parent", "grow_vocab": True}),
    "vocab": ("nnlm", "other.txt", NNLM | {"vocab": "parent"}),
    "copies": ("nnlm", "twice.txt", NNLM | {"phrases": True, "phrase_threshold": 3}),
    "characters": ("lbl", "one-line.txt", SMALL | {"tokenizer": "chars"}),
    "replicas": ("skipgram", "one-line.txt", VECTORS | {"replicas": 2, "train_share": 0.5}),
    "clicks": ("cbow", "clicks.csv", VECTORS | {"group": "session", "order": "time"}),
    "ngrams": ("classifier", "table.csv", {"dim": 4, "epochs": 2, "word_ngrams": 2}),
}
SWEEP = {"search": {"train_share": [0.5, 1], "max_vocab": [20, 200]}, "order": 2}


def write_texts():
    random = np.random.RandomState(0)
    lines = [
        " ".join(f"w{n % 80}" for n in random.zipf(1.2, size)) + " new york" * (size % 7 == 0)
        for size in random.randint(6, 20, 500).tolist()
    ]
    clicks = [f"{i % 40},{i},w{n}" for i, n in enumerate(random.randint(20, size=600))]
    texts = {
        "book.txt": lines[:300],
        "one-line.txt": [" " + " ".join(lines[:300])],
        "grown.txt": lines[:300] + [f"{line} newer" for line in lines[300:400]],
        "twice.txt": lines[:200] + lines[:300],
        "other.txt": lines[250:],
        "clicks.csv": ["session,time,item", *clicks],
        "table.csv": ["text,label", *(f"{s},{len(s) % 3}" for s in lines[:150] + lines[:250])],
    }
    for name, text in texts.items():
        Path(name).write_text("\n".join(text) + "\n")


def answers(run):
    found = {"step": run.step, "steps": run.steps, "vector": run.wv.vectors[0].tolist()}
    other = "table.csv" if run.vocab.classes else "other.txt"
    for name, data in {"own": None, "other": other}.items() if run.config.valid_metrics else ():
        found |= {f"{name} {key}": x for key, x in run.evaluate(data).items() if key != "classes"}
    return found


def resumed(name, **options):
    model, data, settings = UNFINISHED[name]
    return nnlm_jax.train(model, data, name, **settings, **options)


def resumed_sweep(**options):
    table = nnlm_jax.sweep("ngram", out="curve", data="twice.txt", **SWEEP, **options)
    return table[["trial", "group", "valid_perplexity"]].to_numpy(float).ravel().tolist()


def stopping_at(call):
    calls = []

    def on_epoch(run):
        calls.extend([run.step] if run.step else [])
        if len(calls) == call:
            raise KeyboardInterrupt

    return on_epoch


def main(out):
    os.chdir(tempfile.mkdtemp())
    write_texts()
    nnlm_jax.train("nnlm", "book.txt", "parent", **NNLM | {"epochs": 1})
    for name in UNFINISHED:
        with suppress(KeyboardInterrupt):
            resumed(name, on_epoch=stopping_at(1))
    with suppress(KeyboardInterrupt):
        resumed_sweep(on_epoch=stopping_at(2))
    opened = {name: answers(nnlm_jax.load(name)) for name in ["parent", *UNFINISHED]}
    for record in Path().rglob(
        "config.json"
    ):  # so that each finds its text wherever it is unpacked
        record.write_text(record.read_text().replace(f"{Path.cwd()}/", ""))

    out.mkdir(exist_ok=True)
    with tarfile.open(out / "texts.tar.xz", "x:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path)
    expected = {"opened": opened, "resumed": {name: answers(resumed(name)) for name in UNFINISHED}}
    expected["sweep"] = resumed_sweep()
    (out / "texts.json").write_text(json.dumps(expected) + "\n")
    shutil.rmtree(Path.cwd())


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())

"""Saves sample folders of what format 3 added for studies, with their answers.

Run it once for each new format, as `make_samples.py` is run, and never again on a released one.

python tests/released/make_study_samples.py tests/released/format-N
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import nnlm_jax

LINES = (Path(__file__).parent / "format-1" / "corpus.txt").read_text("utf-8").splitlines()
ROWS = [
    {"text": f"{x} n{n}", "label": [*{"girl", "books"} & {*x.split()}], "half": n % 2}
    for n, x in enumerate(LINES)
]
TEXTS = {"full": LINES, "filtered": [line for line in LINES if "today" not in line]}
STREAM = {"max_tokens": 1500, "validate_every": 500, "snapshots": [0, 1000], "shuffle": False}


def stop(run):
    raise KeyboardInterrupt


def llama(**options):
    shape = {"dim": 4, "hidden": 4, "heads": 1, "layers": 1, "context": 8}
    run = nnlm_jax.train("llama", LINES, "llama", **shape, **STREAM, **options)
    return [run.tokens_seen, *run.steps[:2], run.score(LINES[0])]


def labels(**options):
    run = nnlm_jax.train("classifier", ROWS, "labels", dim=4, epochs=2, **options)
    return [*run.predict_proba(LINES[:1]).iloc[0], run.line["valid_micro_f1"]]


def texts(**options):
    table = nnlm_jax.sweep("ngram", {"data": TEXTS}, "texts", order=2, **options)
    return table.valid_perplexity.tolist()


def study(deals=3):
    table = nnlm_jax.change("ppmi", ROWS, by="half", deals=deals, dim=4, out="study")
    return table.sort_values("word").drift.tolist()


FINISHED = {each.__name__: each for each in (llama, labels, texts, study)}


def main(out):
    os.chdir(tempfile.mkdtemp())
    for begin in llama, labels, texts:
        with suppress(KeyboardInterrupt):
            begin(on_epoch=stop)
    study(deals=2)
    with tarfile.open(out / "studies.tar.xz", "x:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path)
    expected = {name: finish() for name, finish in FINISHED.items()}
    (out / "studies.json").write_text(json.dumps(expected) + "\n")
    shutil.rmtree(Path.cwd())


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())

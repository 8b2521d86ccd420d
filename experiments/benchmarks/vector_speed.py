"""Word vectors beside gensim and GloVe's C programs, from the text to saved vectors.

Run nothing else meanwhile. The first run of a kernel compiles it, and the table says so.

python experiments/benchmarks/vector_speed.py --data wiki17m.txt --tests eval/ \
    --out runs/vector-speed
"""

import os
import shlex
import sys
from pathlib import Path
from typing import Literal, get_args

import pandas as pd
import tyro
from harness import save_bars, save_table, timed, vector_scores

import nnlm_jax

Case = Literal[
    "skipgram-negative",
    "cbow-negative",
    "skipgram-hierarchical",
    "cbow-hierarchical",
    "glove",
    "subword-negative",
]

OURS = """
import sys
import nnlm_jax

text, out, run, seed, model, *head = sys.argv[1:]
settings = {"head": head[0]} if head else {}
nnlm_jax.train(model, text, run, seed=int(seed), **settings).wv.export(out)
"""

GENSIM = """
import sys
from gensim.models import FastText, Word2Vec

text, out, model, head, seed, workers = sys.argv[1:]
skipgram, tree = model != "cbow", head == "hierarchical"
(FastText if model == "subword" else Word2Vec)(
    corpus_file=text, sg=skipgram, hs=tree, negative=0 if tree else 5, workers=int(workers),
    alpha=0.025 if model == "skipgram" else 0.05, seed=int(seed),
).wv.save_word2vec_format(out, binary=True)
"""

GLOVE = """
cd {work}
{programs}/vocab_count -min-count 5 -verbose 0 < {text} > vocab
{programs}/cooccur -memory 4 -vocab-file vocab -verbose 0 -window-size 15 < {text} > counts
{programs}/shuffle -memory 4 -verbose 0 -seed {seed} < counts > shuffled
{programs}/glove -save-file vectors -threads {workers} -input-file shuffled -x-max 10 -iter 15 \
    -vector-size 50 -binary 0 -vocab-file vocab -verbose 0 -seed {seed}
rm counts shuffled
"""


def ours(case: str, data: Path, work: Path, seed: int, kernels: Path) -> tuple[float, float, Path]:
    arguments = [data, work / "vectors.bin", work / "run", seed, *case.split("-")]
    result = timed(sys.executable, "-c", OURS, *arguments, NUMBA_CACHE_DIR=str(kernels.absolute()))
    return result.seconds, result.peak_gb, work / "vectors.bin"


def theirs(case: str, data: Path, work: Path, seed: int, glove: Path) -> tuple[float, float, Path]:
    workers = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    if case == "glove":
        paths = {"work": work, "programs": glove, "text": data}
        quoted = {name: shlex.quote(str(path.absolute())) for name, path in paths.items()}
        result = timed("sh", "-ec", GLOVE.format(**quoted, seed=seed + 1, workers=workers))
        return result.seconds, result.peak_gb, work / "vectors.txt"

    # gensim's best case, made outside its time: it would cut a long line short.
    with (
        data.open(encoding="utf-8") as source,
        (work / "lines").open("w", encoding="utf-8") as file,
    ):
        for words in map(str.split, source):
            file.writelines(
                " ".join(words[i : i + 1000]) + "\n" for i in range(0, len(words), 1000)
            )
    untuned_blas = ["env", "-u", "OPENBLAS_CORETYPE", "-u", "OPENBLAS_L2_SIZE"]
    arguments = [work / "lines", work / "vectors.bin", *case.split("-"), seed, workers]
    result = timed(*untuned_blas, sys.executable, "-c", GENSIM, *arguments)
    (work / "lines").unlink()
    return result.seconds, result.peak_gb, work / "vectors.bin"


def main(
    data: Path,
    tests: Path,
    out: Path,
    cases: tuple[Case, ...] = get_args(Case),
    seeds: tuple[int, ...] = (0, 1, 2),
    peer_seeds: tuple[int, ...] = (0,),
    glove: Path | None = None,
) -> None:
    """
    Args:
        data: A plain text file.
        tests: A folder with questions-words.txt, and rated word pairs as .tsv files.
        out: A new folder for the runs, the table and the figure.
        cases: The models to compare.
        seeds: One run of ours for each.
        peer_seeds: One run of the peer for each.
        glove: The folder of GloVe's compiled programs. Without it, GloVe has no peer.
    """
    rows = []
    for case in cases:
        peers = peer_seeds if glove or case != "glove" else ()
        for program, seed in [*(("peer", s) for s in peers), *(("nnlm-jax", s) for s in seeds)]:
            (work := out / f"{case}-{program}-{seed}").mkdir(parents=True)
            compiled = set(out.glob("kernels/**/*.nbc"))
            seconds, peak_gb, vectors = (
                theirs(case, data, work, seed, glove)
                if program == "peer"
                else ours(case, data, work, seed, out / "kernels")
            )
            row = {"case": case, "program": program, "seed": seed, "seconds": seconds}
            row["compiles"] = set(out.glob("kernels/**/*.nbc")) != compiled
            scores = vector_scores(nnlm_jax.load_vectors(vectors), tests)
            rows.append(row | {"peak_gb": peak_gb} | scores)
            save_table(rows, out / "vectors.csv")

    table = pd.DataFrame(rows).sort_values("compiles", kind="stable")
    seconds = table.pivot_table("seconds", "program", "case", "first", sort=False)
    save_bars(seconds.to_dict(), "seconds from text to saved vectors", out / "vectors.png")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

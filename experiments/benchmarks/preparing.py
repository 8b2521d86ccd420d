"""The time and memory of preparing a text, beside another checkout. Run nothing else meanwhile.

python experiments/benchmarks/preparing.py --data wiki17m.txt --other ../0.2.0 --out runs/preparing
"""

import sys
import tempfile
from pathlib import Path
from statistics import median

import tyro
from harness import save_table, timed
from large_corpus import Form, write_copies

# The first call imports and warms up all that the second needs. The model is too small to count.
PREPARE = """
import sys, time, nnlm_jax

model, text, copies = sys.argv[1:]
small = {"dim": 1} | ({"hidden": 2, "context": 2} if model == "nnlm" else {})
nnlm_jax.prepare(model, **small)
began = time.monotonic()
nnlm_jax.prepare(model, text, min_count=(2 if model == "nnlm" else 5) * int(copies), **small)
print(time.monotonic() - began)
"""


def measure(text: Path, model: str, copies: int, other: Path, turns: int) -> dict:
    versions, results = {"other": {"PYTHONPATH": str(other.absolute())}, "this": {}}, {}
    for _ in range(turns):
        for version, environment in versions.items():
            result = timed(sys.executable, "-Pc", PREPARE, model, text, copies, **environment)
            results.setdefault(version, []).append(result)
    seconds = {name: [float(x.lines[-1][1]) for x in each] for name, each in results.items()}
    ratios = [ours / theirs for theirs, ours in zip(*seconds.values(), strict=True)]
    row = {f"{name} seconds": median(each) for name, each in seconds.items()}
    row |= {"ratio": median(ratios), "lowest": min(ratios), "highest": max(ratios)}
    return row | {f"{name} GB": max(x.private_gb for x in each) for name, each in results.items()}


def main(
    data: Path,
    other: Path,
    out: Path,
    turns: int = 5,
    copies: tuple[int, ...] = (1, 10),
    forms: tuple[Form, ...] = ("one-line", "lines"),
    models: tuple[str, ...] = ("nnlm", "skipgram"),
) -> None:
    """
    Args:
        data: A plain text file.
        other: A checkout of another version.
        out: The folder for the table.
        turns: How often each version prepares one copy, from an empty cache. More copies get one.
        copies: How many times the text is repeated.
        forms: All on one line, or in lines of 20 words.
        models: A language model holds text out, and a model of word vectors doesn't.
    """
    rows = []
    out.mkdir(parents=True, exist_ok=True)
    for form, times in ((form, times) for form in forms for times in copies):
        with tempfile.TemporaryDirectory(dir=out) as scratch:
            write_copies(data, form, times, text := Path(scratch, "text.txt"))
            for model in models:
                found = measure(text, model, times, other, turns if times == 1 else 1)
                rows.append({"form": form, "copies": times, "model": model} | found)
        save_table(rows, out / "preparing.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

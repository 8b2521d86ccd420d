"""Time and private memory on many copies of a text, over those on one. Run nothing else meanwhile.

Private memory leaves out mapped files, which the system drops as it needs the room.

python experiments/benchmarks/large_corpus.py --data wiki17m.txt --out runs/large
"""

import sys
from pathlib import Path
from typing import Literal

import tyro
from harness import save_table, timed

import nnlm_jax

Form = Literal["one-line", "lines"]

SETTINGS = {
    "skipgram": "",
    "glove": "",
    "nnlm": "--context 4 --dim 8 --hidden 8 --samples 32 --batch-size 8192",  # so small, for time
}

# The first call imports all that the second needs. The model is too small to count.
PREPARE = """
import sys, time, nnlm_jax

nnlm_jax.prepare("skipgram", dim=1)
began = time.monotonic()
nnlm_jax.prepare("skipgram", sys.argv[1], dim=1, min_count=int(sys.argv[2]), valid_share=0)
print(time.monotonic() - began)
"""


def write_copies(data: Path, form: Form, copies: int, path: Path) -> None:
    words = data.read_text("utf-8").split()
    end = "\n" if form == "lines" else " "
    text = "".join(" ".join(words[i : i + 20]) + end for i in range(0, len(words), 20))
    with path.open("w", encoding="utf-8") as file:
        file.writelines([text] * copies)


def measure(data: Path, form: Form, copies: int, models: tuple[str, ...], out: Path) -> dict:
    """For each task, its own seconds, its command's, and its peak."""
    (work := out / f"{form}-{copies}").mkdir(parents=True)
    write_copies(data, form, copies, text := work / "text.txt")
    cache, min_count = {"HF_DATASETS_CACHE": str(work / "cache")}, 5 * copies  # the same words
    result = timed(sys.executable, "-c", PREPARE, text, min_count, **cache)
    found = {"preparing": (float(result.lines[-1][1]), result.seconds, result.private_gb)}
    for model in models:
        flags = f"--min-count {min_count} --valid-share 0 --epochs 1 {SETTINGS[model]}".split()
        command = ["-m", "nnlm_jax", "train", model, "--data", text, "--out", work / model, *flags]
        result = timed(sys.executable, *command, **cache)
        steps = nnlm_jax.load(work / model).training_seconds
        found[model] = steps, result.seconds, result.private_gb
    text.unlink()
    return found


def main(
    data: Path,
    out: Path,
    copies: int = 10,
    forms: tuple[Form, ...] = ("one-line", "lines"),
    models: tuple[str, ...] = tuple(SETTINGS),
) -> None:
    """
    Args:
        data: A plain text file.
        out: A new folder for the texts, their caches, the runs and the table.
        copies: How many times the text is repeated.
        forms: All on one line, or in lines of 20 words.
        models: Each trains for one epoch on the prepared text.
    """
    rows = []
    for form in forms:
        one, many = (measure(data, form, n, models, out) for n in (1, copies))
        for task in one:
            for what, a, b in zip(
                ("own seconds", "command's seconds", "private GB"),
                one[task],
                many[task],
                strict=True,
            ):
                row = {"form": form, "task": task, "measure": what}
                rows.append(row | {"one": a, "many": b, "ratio": b / a})
        save_table(rows, out / "large_corpus.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

"""Short commands, which are mostly start-up: training on a small text, and a query.

python experiments/benchmarks/start_up.py --data small.txt --out runs/start
"""

import sys
from pathlib import Path
from statistics import median

import tyro
from harness import save_table, timed

import nnlm_jax


def main(
    data: Path, out: Path, model: str = "cbow", turns: int = 5, other: Path | None = None
) -> None:
    """
    Args:
        data: A text of about 100,000 words.
        out: A new folder for the runs and the table.
        model: At its defaults. An untimed run first compiles its kernel.
        turns: How often each command is timed, in turn with the others.
        other: A checkout of another version, to time beside this one.
    """
    out.mkdir(parents=True)
    run = nnlm_jax.train(model, data, out / "run")
    run.export(file := out / "vectors.txt")
    word, rows = run.wv.index_to_key[0], {}
    versions = {"this": {}} | ({"other": {"PYTHONPATH": str(other.absolute())}} if other else {})
    for turn in range(turns):
        for version, environment in versions.items():
            folder = out / f"{version}-{turn}"
            commands = {
                "train": ["train", model, "--data", data, "--out", folder],
                "similar RUN": ["similar", folder, word],
                "similar FILE": ["similar", file, word],
            }
            for name, arguments in commands.items():
                result = timed(sys.executable, "-Pm", "nnlm_jax", *arguments, **environment)
                rows.setdefault((version, name), []).append(result.seconds)
    table = [{"version": v, "command": c, "seconds": median(s)} for (v, c), s in rows.items()]
    save_table(table, out / "start_up.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

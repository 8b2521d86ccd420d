"""LBL, HLBL under each tree, and how much faster the hierarchical head is than the full softmax.

The heads are timed under one encoder, on the start of each text. Run nothing else meanwhile.

python experiments/log_bilinear.py --data ptb/ --out runs/lbl --large wiki17m.txt
"""

import time
from pathlib import Path

import tyro
from common import save_bars, save_table

import nnlm_jax

MODELS = {
    "lbl": ("lbl", {}),
    **{f"hlbl-{tree}": ("hlbl", {"tree": tree}) for tree in ("random", "huffman", "learned")},
}
TIMED_TOKENS = 100_000


def speeds(text: list[list[str]], head: str, out: Path) -> dict[str, float]:
    """Tokens a second."""
    settings = {"diagonal": True, "min_count": 1, "valid_share": 0, "batch_size": 1024, "epochs": 1}
    run = nnlm_jax.train("lbl", text, out, head=head, table_updates="whole", **settings)
    run.evaluate(text[:1])  # compiles
    began = time.monotonic()
    scoring = run.evaluate(text[:1])["predictions"] / (time.monotonic() - began)
    return {"training": run.metrics[-1]["tokens_per_second"], "scoring": scoring}


def speed_up(data: Path, min_count: int, out: Path) -> list[dict]:
    windows = nnlm_jax.windows(data, context=1, min_count=min_count, valid_share=0)["train"]
    words = windows.features["target"].names[:-1]
    # The text's start, and then every word once, so that the vocabulary is the whole text's.
    text = [[words[i] for i in windows[:TIMED_TOKENS]["target"]], words]
    full, tree = (speeds(text, h, out / f"{h}-{len(words)}") for h in ("full", "hierarchical"))
    return [
        {"words": len(words), "task": task, "full": full[task], "hierarchical": tree[task]}
        | {"speed_up": tree[task] / full[task]}
        for task in full
    ]


def main(data: Path, out: Path, large: Path | None = None) -> None:
    """
    Args:
        data: A folder with train, valid and test files. Every word is kept.
        out: The folder for the runs, the tables and the figure.
        large: A text with a larger vocabulary, at --min-count 5, to time the heads on as well.
    """
    rows = []
    for name, (model, settings) in MODELS.items():
        run = nnlm_jax.train(model, data, out / name, min_count=1, **settings)
        scores = {split: run.evaluate(split=split)["perplexity"] for split in ("valid", "test")}
        rows.append({"model": name, "seconds": run.training_seconds} | scores)
    random = next(row["test"] for row in rows if row["model"] == "hlbl-random")
    save_table([row | {"of_random": row["test"] / random} for row in rows], out / "lbl.csv")
    save_bars({row["model"]: {"test": row["test"]} for row in rows}, "perplexity", out / "lbl.png")
    rows = speed_up(data, 1, out) + (speed_up(large, 5, out) if large else [])
    save_table(rows, out / "speed_up.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

"""Kneser-Ney, the NNLM, the LSTM and the Transformer on the same tokens. The same command resumes.

The networks have their defaults, but read 32 tokens across line ends. What does each gain from
more time and from more text, and on which words does it beat the fixed window?

python experiments/families.py --data ptb/ --out runs/families
"""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import tyro
from common import draw_curves, save_table

import nnlm_jax

QUICK = {"context": 32, "across_lines": True, "patience": 0}
FAMILIES = {
    "NNLM": ("nnlm", QUICK),
    "LSTM": ("lstm", QUICK),
    "Transformer": ("transformer", QUICK),
    "Kneser-Ney 5-gram": ("ngram", {"order": 5}),
}


def over_time(runs: list[nnlm_jax.Run]) -> pd.DataFrame:
    """Each epoch's mean over the seeds. A counted model has no steps, and is timed whole."""
    each = []
    for run in runs:
        lines = pd.DataFrame(run.metrics)
        lines["minutes"] = lines.get("train_seconds", lines["seconds"]).cumsum() / 60
        each.append(lines.dropna(subset="valid_perplexity"))
    return pd.concat(each).groupby("epoch")[["minutes", "valid_perplexity"]].mean().reset_index()


def draw(time: pd.DataFrame, text: pd.DataFrame, distance: pd.DataFrame, path: Path) -> None:
    def curves(table: pd.DataFrame, x: str, y: str) -> dict[str, list[tuple[float, float]]]:
        families = table.groupby("family", sort=False)
        return {name: rows[[x, y]].to_numpy().tolist() for name, rows in families}

    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.5), layout="constrained")
    by_minutes = curves(time, "minutes", "valid_perplexity")
    draw_curves(left, by_minutes, "minutes of training", "validation perplexity")
    by_tokens = curves(text.assign(tokens=text["tokens"] / 1000), "tokens", "perplexity")
    draw_curves(middle, by_tokens, "thousands of training tokens", "test perplexity", xscale="log")
    words = distance[~distance["distance"].isin(["<unk>", "</s>"])]
    gains = words.pivot_table("gain", "distance", "family", sort=False)
    gains.index = [band.partition(" to ")[0] + "+" * (" to " in band) for band in gains.index]
    gains.plot.bar(ax=right, color=["C1", "C2"], width=0.8, rot=45, legend=False)
    right.axhline(0, color="C0", linewidth=1.5)
    right.set(xlabel="tokens since the word last stood", ylabel="bits gained over the NNLM")
    middle.legend(frameon=False)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
    plt.close(figure)


def main(
    data: Path,
    out: Path,
    seeds: int = 3,
    shares: tuple[float, ...] = (0.1, 0.3),
    min_count: int = 1,
) -> None:
    """
    Args:
        data: The text, with train, valid and test files.
        out: The folder for the runs, the tables and the figure.
        seeds: How many runs each network has at each share.
        shares: Of the training text, besides all of it.
        min_count: Rarer words become <unk>.
    """

    def trained(family: str, share: float) -> list[nnlm_jax.Run]:
        model, settings = FAMILIES[family]
        settings = settings | {"min_count": min_count, "train_share": share}
        each = [{}] if model == "ngram" else [{"seed": seed} for seed in range(seeds)]
        return [
            nnlm_jax.train(model, data, out / f"{model}-{share:g}-{n}", **settings | seed)
            for n, seed in enumerate(each)
        ]

    tables = []
    for share in (*sorted(shares), 1):
        runs = {family: trained(family, share) for family in FAMILIES}
        table = nnlm_jax.compare(*runs.values()).loc[:, "parameters":]
        table.insert(0, "tokens", runs["NNLM"][0].vocab.counts.sum())
        table.insert(0, "family", list(FAMILIES))
        tables.append(table)
    save_table((text := pd.concat(tables)).to_dict("records"), out / "by_text.csv")

    time = pd.concat(over_time(each).assign(family=family) for family, each in runs.items())
    save_table(time.to_dict("records"), out / "by_time.csv")
    for by in "frequency", "distance":
        gains = pd.concat(
            nnlm_jax.gains(runs["NNLM"], runs[family], by=by).assign(family=family)
            for family in ("LSTM", "Transformer")
        )
        save_table(gains.to_dict("records"), out / f"gains_by_{by}.csv")
    draw(time, text, gains, out / "families.png")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

"""What surprisal adds to word length and frequency in predicting reading times. It resumes.

A linear model of a word's mean reading time is fitted on all stories but one, and tried on that.
Each predictor enters for the word and for the one before it, whose cost spills over.

python experiments/reading_times.py --data brown/ --stories natural-stories.tsv --out runs/reading
"""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from common import save_table
from scipy import stats

import nnlm_jax

TEXT = {"tokenizer": "words", "lowercase": True}
SENTENCE = ["item", "sentence"]


def sentences(stories: Path) -> pd.DataFrame:
    """The words in order, with their sentences numbered, as the models were trained a line each."""
    words = pd.read_csv(stories, sep="\t", keep_default_na=False, quoting=csv.QUOTE_NONE)
    words = words.sort_values(["item", "zone"], ignore_index=True)
    ends = words["word"].str.contains(r"[.?!]['\"]*$") & ~words["word"].str.fullmatch(
        r"'?(Mrs?|Dr)\."
    )
    return words.assign(sentence=ends.shift(fill_value=False).cumsum(), last=ends)


def held_out(words: pd.DataFrame, predictors: list[str]) -> tuple[pd.Series, pd.Series]:
    """Each word's squared error and log-likelihood, under the fit that lacks its story."""
    x = np.c_[np.ones(len(words)), words[[*predictors, *(f"{p} before" for p in predictors)]]]
    y, errors, spreads = words["meanItemRT"].to_numpy(), np.zeros(len(x)), np.zeros(len(x))
    for story in words["item"].unique():
        held = (words["item"] == story).to_numpy()
        residuals = y - x @ np.linalg.lstsq(x[~held], y[~held])[0]
        errors[held], spreads[held] = residuals[held], residuals[~held].std()
    likelihoods = stats.norm.logpdf(errors, scale=spreads)
    return pd.Series(errors**2, words.index), pd.Series(likelihoods, words.index)


def main(data: Path, stories: Path, out: Path, pretrained: tuple[str, ...] = ()) -> None:
    """
    Args:
        data: Text to train on, with a sentence on each line.
        stories: Natural Stories' processed_wordinfo.tsv.
        out: The folder for the runs and the table.
        pretrained: More models, such as openai-community/gpt2. They need the `pretrained` extra.
    """
    unigram = nnlm_jax.train("ngram", data, out / "unigram", order=1, **TEXT)
    models = {
        "5-gram": nnlm_jax.train("ngram", data, out / "ngram", **TEXT),
        "NNLM": nnlm_jax.train("nnlm", data, out / "nnlm", **TEXT),
    }
    models["mixture"] = nnlm_jax.Mixture(list(models.values()))
    models |= {Path(name).name: nnlm_jax.load(f"hf:{name}") for name in pretrained}

    words = sentences(stories)
    words["length"] = words["word"].str.len()
    for name, model in {"frequency": unigram, **models}.items():
        scored = model.surprisal(
            words[["word", "zone", *SENTENCE]], "word", group=SENTENCE, order="zone"
        )
        words[name] = scored["surprisal"]
        if model is unigram:
            words["unknown"] = scored["unknown"].astype(float)
    for name in ("length", "frequency", "unknown", *models):
        words[f"{name} before"] = words.groupby(SENTENCE)[name].shift()
    # An unknown word's surprisal is mostly its spelling's, which all the models share, and the text
    # gives it no frequency. Readers pause at a sentence's ends.
    kept = words[(words["unknown"] == 0) & (words["unknown before"] == 0) & ~words["last"]]
    print(f"{len(kept):,} of {len(words):,} words, in {kept['item'].nunique()} stories")

    rows, (_, baseline) = [], held_out(kept, ["length", "frequency"])
    for name in (None, *models):
        errors, likelihoods = held_out(kept, ["length", "frequency", *filter(None, [name])])
        row = {
            "surprisal": name or "none",
            "r2": 1 - errors.mean() / kept["meanItemRT"].var(ddof=0),
        }
        if name:
            gains = 1000 * (likelihoods - baseline).groupby(kept["item"]).mean()
            low, high = stats.ttest_1samp(gains, 0).confidence_interval()
            row |= {"nats per 1,000 words": gains.mean(), "low": low, "high": high}
            row |= {"stories that gain": (gains > 0).sum(), "bits a word": kept[name].mean()}
        rows.append(row)
    save_table(rows, out / "reading_times.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

"""A classifier's measures. Labels, true or given, are marks: see `Split.marks`.

Where a text has one label, the likeliest is given, and the threshold is None.
"""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from nnlm_jax.data.read.documents import Places
from nnlm_jax.evaluation.measures import Floats, Items
from nnlm_jax.support.errors import UserError


def given(log_y: Floats, threshold: float | None) -> csr_array:
    """The marks that a model gives."""
    chosen = log_y.argmax(1)[:, None] == np.arange(log_y.shape[1])
    chosen = chosen if threshold is None else np.exp(log_y) >= threshold
    return csr_array(np.pad(chosen, ((0, 0), (0, 1))), dtype=np.int32)


def only_labels(marks: csr_array) -> Places:
    """Each text's class, where a model takes just one."""
    if others := np.count_nonzero(np.diff(marks.indptr) != 1):
        raise UserError(
            f"There are several labels or none in {others:,} of {marks.shape[0]:,} texts, but this "
            "classifier gives each text one. Train it with --multilabel."
        )
    return marks.indices


def measures(log_y: Floats, threshold: float | None, marks: csr_array) -> list[Items]:
    """Accuracy, or with a threshold micro-F1; then macro-F1, and the loss.

    A label that training never saw is always missed, and has no loss.
    """
    if not marks[:, :-1].nnz and (threshold is None or marks.nnz):
        raise UserError("None of these texts has a label that the training text has.")
    chosen = given(log_y, threshold)
    micro, macro = _f1(chosen, marks)
    if threshold is not None:
        log_not = np.log(-np.expm1(np.minimum(log_y, -1e-300)))
        losses = -np.where(marks[:, :-1].toarray(), log_y, log_not).sum(1)
        return [micro, macro, Items("loss", "texts", losses)]
    labels = only_labels(marks)
    majority = {"majority_share": labels == np.bincount(labels).argmax()}
    is_known = labels < log_y.shape[1]
    losses = -log_y[np.arange(len(labels)), labels * is_known]
    return [
        Items("accuracy", "texts", chosen.indices == labels, beside=majority),
        macro,
        Items("loss", "texts", losses, asked=is_known),
    ]


def _f1(chosen: csr_array, marks: csr_array) -> tuple[Items, Items]:
    """2 right / (given + true): of all labels together, and its mean over those given or true."""
    right, both = 2 * chosen.multiply(marks), chosen + marks

    def micro(texts: Places) -> float:
        return right[texts].sum() / max(both[texts].sum(), 1)

    def macro(texts: Places) -> float:
        sizes = both[texts].sum(0)
        return (right[texts].sum(0) / sizes.clip(1)).sum() / max(np.count_nonzero(sizes), 1)

    texts = np.arange(marks.shape[0])
    return Items("micro_f1", "texts", texts, micro), Items("macro_f1", "texts", texts, macro)


def best_threshold(log_y: Floats, marks: csr_array) -> float:
    """The one with the highest micro-F1, halfway between two of the probabilities."""
    order = np.argsort(-log_y, axis=None)
    y, right = np.append(np.exp(log_y.ravel()[order]), 0), marks[:, :-1].toarray().ravel()[order]
    f1 = right.cumsum() / (np.arange(len(order)) + 1 + marks.sum())
    best = np.argmax(f1 * (y[:-1] > y[1:]))  # equal probabilities can't be parted
    return float(y[best : best + 2].mean())


def by_class(
    log_y: Floats, threshold: float | None, marks: csr_array, classes: list[str]
) -> dict[str, dict[str, Any]]:
    """Precision is None for a class that no text was given, and recall for one that no text has."""
    chosen, confusions = given(log_y, threshold), defaultdict[int, Counter](Counter)
    for label, guess, texts in zip(
        *(pairs := (marks.T @ chosen).tocoo()).coords, pairs.data, strict=True
    ):
        confusions[label][classes[guess]] = int(texts)
    found = {}
    for n, (name, times, texts) in enumerate(
        zip(classes, chosen.sum(0).tolist(), marks.sum(0).tolist(), strict=False)
    ):
        right = confusions[n][name]
        found[name] = {
            "precision": right / times if times else None,
            "recall": right / texts if texts else None,
            "texts": texts,
            "given": dict(confusions[n].most_common()),
        }
    return found

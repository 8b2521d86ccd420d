"""`bootstrap`: any measure of each period's vectors, with its interval over draws of documents."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from nnlm_jax.analysis.meaning.study import Sample, Study, check_times
from nnlm_jax.data.read.documents import Places
from nnlm_jax.data.read.sources import Data
from nnlm_jax.runs.model_classes import ModelLike, blamed, imported
from nnlm_jax.runs.run import Folder
from nnlm_jax.support.errors import UserError, listed
from nnlm_jax.vectors.queries import Vectors

Measure = Callable[[Vectors], Any]

_COLUMNS = ["measure", "estimate", "low", "high", "note"]


class _Answer(NamedTuple):
    values: dict[Any, float]  # by the measure's names for them
    rare: list[str]  # the words that it asked for, and that had no vector


def bootstrap(
    model: ModelLike,
    data: Data,
    measure: Measure | str,
    *,
    by: str | None = None,
    draws: int = 20,
    out: Folder | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """A measure of each period's word vectors, with its 95% interval.

    The columns are `by`, `measure`, `estimate`, `low`, `high` and `note`. The estimate is of the
    period's own documents, and the interval is from training again on draws of them. A word that a
    period has under `min_count` times gives no value there, and `note` names it.

    Args:
        model: A model of word vectors, as for `train`.
        data: A table with a document in each row, in any form that `train` takes.
        measure: A function, or "FILE.py:FUNCTION", that is given `Vectors`. It returns a number, or
            a dict or a `Series` of them.
        by: The column that names each document's period. By default, there is one, called "all".
        draws: How many times to draw. Each takes as long as training on the whole text.
        out: A folder that keeps the vectors, so that the same call resumes. More draws, another
            measure, and `change` use them too.
        **settings: As for `train`.
    """
    check_times("draws", draws)
    if not callable(function := imported(measure) if isinstance(measure, str) else measure):
        raise UserError(f"The measure must be a function of word vectors, not {function!r:.60}.")
    if by in _COLUMNS:
        raise UserError(f"The result has a column {by!r} of its own. Rename that of the table.")
    study = Study(model, data, by, out, settings)
    with study.samples(study.periods.drawn, draws) as each:
        ask, own = partial(_answer, function, study), next(each)
        answers = [[*map(ask, own, own)], *([*map(ask, own, drawn)] for drawn in each)]

    names = dict.fromkeys(name for some in answers for answer in some for name in answer.values)
    periods, rows = study.periods, []
    for k, (period, members) in enumerate(zip(periods.names, periods.members, strict=True)):
        for name in names or [_name_of(function)]:
            found = _interval([some[k] for some in answers], name, periods.lengths[members])
            rows.append([period, name, *found])
    return pd.DataFrame(rows, columns=[by or "period", *_COLUMNS])


def _interval(answers: list[_Answer], name: Any, lengths: Places) -> tuple[Any, ...]:
    """The estimate, its bounds and a note.

    A draw repeats some documents and lacks a third of them, which shifts most measures, so the
    draws' percentiles won't do. The interval is Student's, around both the estimate and their mean.
    """
    estimate, *draws = values = [answer.values.get(name, np.nan) for answer in answers]
    if lacking := [answers[n] for n in np.flatnonzero(~np.isfinite(values))]:
        is_own = lacking[0] is answers[0]
        words = sorted({*lacking[0].rare} if is_own else {x for one in lacking for x in one.rare})
        where = "here" if is_own else f"in {len(lacking)} of {len(draws)} draws"
        cause = (
            f"too rare {where}: {listed(words)}" if words else f"the measure has no value {where}"
        )
        return estimate, np.nan, np.nan, cause
    documents = lengths.sum() ** 2 / np.sum(lengths**2.0)  # as many of equal length (Kish, 1965)
    freedom = 1 / (1 / (len(draws) - 1) + 1 / (documents - 1))
    error = np.std(draws, ddof=1) * np.sqrt(documents / (documents - 1))
    reach = stats.t.ppf(0.975, freedom) * error
    low, high = sorted([estimate, float(np.mean(draws))])
    return estimate, low - reach, high + reach, ""


def _answer(measure: Measure, study: Study, own: Sample, sample: Sample) -> _Answer:
    """A word that is too rare has NaN for its vector, so only the values that need it are lost."""
    rows, rare = np.argsort(-own.counts, kind="stable"), list[str]()
    rows = rows[((own.counts >= study.min_count) & (sample.counts > 0))[rows]]

    def missing(word: str) -> np.ndarray | None:
        spellings = [x for x in (word, word.replace(" ", "_")) if x in study.reader.vocab]
        rare.extend(spellings[:1])
        return np.full(sample.vectors.shape[1], np.nan, np.float32) if spellings else None

    words, vectors, counts = study.words[rows], sample.vectors[rows], sample.counts[rows]
    tokenize = partial(study.reader.tokens, close=False)
    wv = Vectors(words, vectors, study.config.lowercase, missing, counts, tokenize=tokenize)
    with blamed("The measure fails"):
        try:
            found = measure(wv)
        except Exception:
            if not rare:
                raise
            return _Answer({}, rare)
    is_named = isinstance(found, Mapping | pd.Series)
    named = dict(found.items()) if is_named else {_name_of(measure): found}
    if any(np.ndim(x) or np.asarray(x).dtype.kind not in "biuf" for x in named.values()):
        raise UserError(f"The measure must give a number, or a dict of them, not {found!r:.60}.")
    # A count or a comparison swallows NaN. So may any value, if none has come out as NaN.
    carriers = [name for name, x in named.items() if np.asarray(x).dtype.kind == "f"]
    trusted = carriers if np.isnan([named[name] for name in carriers]).any() else []
    return _Answer(
        {n: np.nan if rare and n not in trusted else float(x) for n, x in named.items()}, rare
    )


def _name_of(measure: Measure) -> str:
    return getattr(measure, "__name__", "value").replace("<lambda>", "value")

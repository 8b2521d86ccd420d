import json
from collections.abc import Sequence
from dataclasses import make_dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

from nnlm_jax import UserError
from nnlm_jax.config import TextConfig


def config_of(kind):
    return make_dataclass("Idea", [("it", kind)], bases=(TextConfig,), frozen=True, kw_only=True)


@pytest.mark.parametrize(
    ("kind", "given", "kept", "wrong"),
    [
        (int, np.int64(3), 3, True),
        ("int", 3, 3, "3"),  # as under `from __future__ import annotations`
        (float, 3, 3.0, float("nan")),
        (bool, np.True_, True, 1),
        (int | str | None, None, None, 1.5),
        (Literal[1, 2], np.int64(2), 2, 3),
        (Path, "a/b", Path("a/b"), 3),
        (tuple[int, ...], np.arange(2), (0, 1), "01"),
        (tuple[int, str], [1, "a"], (1, "a"), [1]),
        (tuple[tuple[int, int], ...], [[1, 2]], ((1, 2),), [1, 2]),
        (tuple, [1, 0.5, "a"], (1, 0.5, "a"), [object()]),
        (list[float], (1,), [1.0], ["1"]),
        (Sequence[int], range(2), (0, 1), 2),
    ],
)
def test_a_setting_is_made_plain_and_comes_back_from_json(kind, given, kept, wrong):
    idea = config_of(kind)
    config = idea.of({"it": given})
    assert repr(config.it) == repr(kept)
    assert idea.of(json.loads(json.dumps(config.as_saved()))) == config
    with pytest.raises(UserError, match="--it must be"):
        idea.of({"it": wrong})


def test_a_setting_without_a_default_must_be_given():
    with pytest.raises(UserError, match="--it has no default"):
        config_of(int).of({})

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import nnlm_jax
from nnlm_jax.data.batches.examples import batches
from nnlm_jax.data.batches.segments import PackedSegments, Segments, ShuffledSegments

EOS, BOS = 1, 9999


def epoch_of(examples, epoch):
    steps = examples.steps_per_epoch
    found = batches(examples, epoch * steps, steps)
    return [
        found[name].reshape(-1, examples.segments.length)
        for name in ("context", "target", "weight")
    ]


@given(
    st.lists(st.lists(st.integers(0, 12), min_size=1, max_size=4), min_size=1, max_size=3),
    *(st.integers(1, 9), st.booleans(), st.integers(1, 30), st.integers(0, 3)),
)
def test_each_token_is_predicted_once_from_its_own_span(files, length, across, size, epoch):
    """Each word has an id of its own, so it shows where it stands."""
    ids, starts, opens = [], [], set()
    for file in files:
        starts.append(len(ids))
        for words in file:
            opens |= {starts[-1] if across else len(ids)}
            ids += [*range(len(ids) + 2, len(ids) + 2 + words), EOS]
    before = [BOS if i in opens else ids[i - 1] for i in range(len(ids))]
    segments = Segments(np.int32(ids), np.array(starts), length, across, BOS)

    context, target, weight = epoch_of(ShuffledSegments(segments, size, 0), epoch)
    assert set(weight.ravel()) <= {0, 1}
    found = zip(context[weight > 0], target[weight > 0], strict=True)
    assert sorted(found) == sorted(zip(before, ids, strict=True))
    for row, place in np.argwhere((weight > 0) & (target > EOS)):
        position = target[row, place] - 2
        assert context[row, : place + 1].tolist() == before[position - place : position + 1]
        assert BOS not in context[row, 1 : place + 1]


@given(st.lists(st.integers(0, 20), min_size=1, max_size=40), st.integers(1, 12))
def test_packed_rows_hold_the_same_segments(lines, length):
    ids = np.arange(2, 2 + sum(lines) + len(lines), dtype=np.int32)
    ids[np.cumsum(np.add(lines, 1)) - 1] = EOS
    segments = Segments(ids, np.array([0]), length, False, BOS)

    def predictions(rows):
        found, each = rows.numbered(np.arange(len(rows))), []
        starts = found.get("starts", np.zeros_like(found["weight"]))
        for row, place in np.argwhere(found["weight"]):
            first = np.flatnonzero(starts[row, : place + 1]).max(initial=0)
            each.append(
                (found["context"][row, first : place + 1].tolist(), found["target"][row, place])
            )
        return sorted(each)

    assert predictions(packed := PackedSegments(segments)) == predictions(segments)
    room = sum(min(n + 1, length) * -(-(n + 1) // length) for n in lines) / length
    assert len(packed) <= min(2 * room + 1, len(segments))


def test_lines_of_many_lengths_leave_little_padding():
    ids = np.where(np.random.default_rng(0).random(20_000) < 1 / 8, EOS, 2).astype(np.int32)
    assert len(PackedSegments(Segments(ids, np.array([0]), 64, False, BOS))) < 1.02 * 20_000 / 64


def test_across_lines_each_epoch_cuts_elsewhere():
    segments = Segments(np.arange(2, 500, dtype=np.int32), np.array([0]), 16, True, BOS)
    examples = ShuffledSegments(segments, 64, 0)
    assert len({frozenset(epoch_of(examples, n)[0][:, 0]) for n in range(6)}) > 3


def test_users_get_them_as_a_dataset():
    dataset = nnlm_jax.segments(["a b c d", "e"], context=3, min_count=1)["train"]
    name = dataset.features["target"].feature.int2str
    assert [name(ids) for ids in dataset["context"]] == [
        ["<s>", "a", "b"],
        ["b", "c", "d"],
        ["<s>", "e", "<s>"],
    ]
    assert list(dataset["weight"]) == [[1, 1, 1], [0, 1, 1], [1, 1, 0]]
    rows = dataset.with_format("numpy")[:]
    assert name(rows["target"][rows["weight"] > 0]) == ["a", "b", "c", "d", "</s>", "e", "</s>"]

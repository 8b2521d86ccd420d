import json
import re
import shutil

import pytest

import nnlm_jax
from nnlm_jax import UserError
from nnlm_jax.training import checkpoints


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run.path, tmp_path / "copy")


def saved_steps(folder):
    return sorted(int(path.name) for path in (folder / "checkpoints").iterdir())


@pytest.mark.parametrize("pattern", ["**/d/*", "**/_METADATA", "**/*"])
def test_a_cut_off_checkpoint_gives_way_to_the_one_before(
    run, copy, corpus, small, capsys, same_bits, pattern
):
    earlier, latest = saved_steps(copy)
    for file in filter(lambda p: p.is_file(), (copy / "checkpoints" / str(latest)).glob(pattern)):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])

    assert nnlm_jax.load(copy).step == earlier
    assert f"{latest} is damaged" in capsys.readouterr().err
    with pytest.raises(UserError, match="damaged"):
        nnlm_jax.load(copy, step=latest)
    assert same_bits(nnlm_jax.train(data=corpus, out=copy, **small), run)


def test_weights_of_another_shape_are_refused(copy):
    config = json.loads((copy / "config.json").read_text())
    config["settings"]["hidden"] += 1
    (copy / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="don't fit"):
        nnlm_jax.load(copy)


def test_a_missing_step_lists_those_there_are(run):
    with pytest.raises(UserError, match=f"only at .*{run.step}"):
        nnlm_jax.load(run.path, step=1)


@pytest.mark.parametrize("name", ["C[old]/a", "a\\b/*?", "link/../a", "50% ${x} \udce9#1/a"])
def test_any_path_trains_resumes_and_opens(run, corpus, small, tmp_path, same_bits, caplog, name):
    caplog.set_level("WARNING", "nnlm_jax")  # xdist can't send a log that names the last
    (tmp_path / "far" / "away").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "far" / "away")
    out = tmp_path / name
    nnlm_jax.train(data=corpus, out=out, **small)
    shutil.rmtree(out / "checkpoints" / str(run.step))
    assert same_bits(nnlm_jax.train(data=corpus, out=out, **small), run)
    assert same_bits(nnlm_jax.load(out.rename(tmp_path / "moved")), run)


def test_an_unreadable_first_checkpoint_stops_the_run(corpus, small, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_PLAIN_PATH", re.compile(".*"))
    with pytest.raises(UserError, match="first checkpoint can't be"):
        nnlm_jax.train(data=corpus, out=tmp_path / "[old]", **small)
    assert len(saved_steps(tmp_path / "[old]")) == 1


def test_a_deleted_best_checkpoint_is_named(run, copy, capsys):
    nnlm_jax.load(copy)
    assert not capsys.readouterr().err
    shutil.rmtree(copy / "checkpoints" / str(run.step))
    assert nnlm_jax.load(copy).step < run.step
    assert f"at step {run.step}, is missing" in capsys.readouterr().err


@pytest.mark.parametrize("share", [0, 0.5, 0.9])
def test_the_best_is_found_though_the_metrics_are_cut(
    corpus, tmp_path, validated_as, capsys, share
):
    validated_as(9.0, 8.0, 5.0, 7.0)
    run = nnlm_jax.train(data=corpus, out=tmp_path, dim=4, hidden=4, epochs=4, keep=3)
    whole = (tmp_path / "metrics.jsonl").read_bytes()
    (tmp_path / "metrics.jsonl").write_bytes(whole[: int(share * len(whole))])
    assert nnlm_jax.load(tmp_path).step == run.step == saved_steps(tmp_path)[1]
    assert "metrics.jsonl is cut short" in capsys.readouterr().err


def test_saving_from_python_logs_nothing_of_orbaxs(corpus, tmp_path, caplog):
    nnlm_jax.train("ngram", corpus, tmp_path)
    assert not [record for record in caplog.records if record.name == "absl"]

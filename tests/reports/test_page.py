import itertools
import math
import shutil

import numpy as np
import pytest

import nnlm_jax
from nnlm_jax import plots
from nnlm_jax.cli import main

AWKWARD = ["</script>", "$x$", "=1+1", '"', "<b>bold</b>", "<!--", "__proto__", "&amp;"]


def test_curves_share_a_panel_only_under_one_vocabulary(run, corpus, tmp_path):
    same = nnlm_jax.train("ngram", corpus, tmp_path / "same")
    other = nnlm_jax.train("ngram", corpus, tmp_path / "other", max_vocab=9)
    ours, theirs, apart, loss = plots.learning_curves(run, same.path, other).data
    assert list(ours.y) == [m["valid_perplexity"] for m in run.metrics if "valid_perplexity" in m]
    assert ours.yaxis == theirs.yaxis != apart.yaxis
    assert loss.x[-1] == 3 and loss.y[-1] == pytest.approx(run.metrics[-1]["loss"])

    table = plots.settings_table(same, other, run)
    assert table.text.tolist() == ["same's text", "other's text", "same's text"]
    assert "lowercase" not in table
    assert table.loc["other", "max_vocab"] == 9


def test_bars_are_the_models_numbers(run):
    bars = plots.next_words(run, "the girl", 3)
    assert list(zip(bars.layout.xaxis.ticktext, bars.data[0].y, strict=True)) == run.predict(
        "the girl", 3
    )
    bits = plots.surprisal(run.path, "the the girl").data[0].y
    assert len(bits) == 4 and sum(bits) == pytest.approx(-run.score("the the girl") * math.log2(10))


@pytest.mark.parametrize("words", [1, 2, 4])
def test_a_map_of_very_few_words(run, words):
    assert list(plots.word_map(run, words).data[0].hovertext) == run.wv.index_to_key[:words]


def test_a_maps_colours_are_clusters():
    clumps = np.eye(2, 8).repeat(5, axis=0) + np.random.default_rng(0).normal(size=(10, 8)) / 20
    colours = plots.word_map(nnlm_jax.Vectors([*"abcdefghij"], clumps)).data[0].marker.color
    assert len({*colours[:5]}) == len({*colours[5:]}) == 1 and colours[0] != colours[5]


def test_a_map_takes_a_list_and_leaves_punctuation_out():
    wv = nnlm_jax.Vectors([",", "a", "。", "b", "c"], np.eye(5))
    assert plots.word_map(wv, 2).data[0].hovertext == ("a", "b")
    assert plots.word_map(wv, 2, punctuation=True).data[0].hovertext == (",", "a")
    assert plots.word_map(wv, ["c", "。", "c"]).data[1].text == ("c", "。")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_saved_map_has_no_label_over_another(tmp_path):
    from playwright.sync_api import sync_playwright

    random, words = (
        np.random.default_rng(0),
        [f"{w}{i}" for i in range(20) for w in ("诸葛", "word")],
    )
    clumps = random.normal(size=(2, 8))[np.arange(40) % 2] + random.normal(size=(40, 8)) / 100
    figure = plots.word_map(nnlm_jax.Vectors(words, clumps), words)
    for kind, start in {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<svg"}.items():
        figure.write_image(path := tmp_path / f"map.{kind}")
        assert path.read_bytes().startswith(start)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(path.as_uri())
        boxes = [label.bounding_box() for label in page.locator(".textpoint text").all()]
    assert len(boxes) == 40
    for one, other in itertools.combinations(boxes, 2):
        assert any(
            a[at] + a[size] <= b[at] + 2  # a line's box is a little taller than its letters
            for a, b in ((one, other), (other, one))
            for at, size in (("x", "width"), ("y", "height"))
        )


def test_a_report_of_no_run_is_one_message(tmp_path, capsys):
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "report.html")]) == 1
    assert "is not a run" in capsys.readouterr().err and not any(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_in_a_browser(lines, small, tmp_path):
    from playwright.sync_api import sync_playwright

    sweep, text = tmp_path / "<i>sweep", lines + [" ".join(AWKWARD)] * 9
    nnlm_jax.sweep("nnlm", {"learning_rate": [0.001, 0.01, 1e20]}, sweep, text, **small)
    assert main(["report", str(sweep), "--out", str(tmp_path / "report.html")]) == 0
    wv, faults, requests = nnlm_jax.load(sweep).wv, [], []

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.inner_text("h1") == "<i>sweep" and "failed" in page.inner_text("table")
        assert page.locator(".js-plotly-plot").count() == 3
        too_wide = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
        assert not page.locator("html, .wide").evaluate_all(too_wide)
        word, probability = nnlm_jax.load(sweep).predict("")[0]
        assert f"{word} {probability:.1%}" in page.inner_text("section:has-text('Predictions of')")
        for word in ["girl", *AWKWARD]:
            page.fill("#search", word)
            nearest = [other for other, _ in wv.most_similar(word)]
            assert page.locator("#neighbours button").all_inner_texts() == nearest
            assert page.locator("#map .annotation-text").all_text_contents() == [word, *nearest]
        page.locator("#neighbours button").first.click()
        assert page.input_value("#search") == nearest[0]
        page.fill("#search", "zebra")
        assert "not among" in page.inner_text("#found")
    assert not faults and len(requests) == 1


def test_sweeps_share_a_panel_only_if_their_scores_compare(lines, tmp_path):
    for name, orders, text in (("a", [1, 2], lines), ("b", [3], lines), ("c", [2], lines[:200])):
        nnlm_jax.sweep("ngram", {"order": orders}, data=text, out=tmp_path / name)
    figure = plots.sweep_scores(*(tmp_path / name for name in "abc"))
    drawn = [(trace.name, sorted(trace.x), trace.xaxis) for trace in figure.data]
    assert drawn == [("a", [1, 2], "x"), ("b", [3], "x"), ("c", [2], "x2")]

import inspect
import lzma
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import nnlm_jax

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
WITHOUT_EXAMPLES = ("results", "experiments", "reference", "settings", "architecture")


@pytest.fixture(scope="module")
def maker():
    return runpy.run_path(str(PROJECT / "docs" / "make_reference.py"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.stem not in WITHOUT_EXAMPLES], ids=lambda page: page.name
)
def test_the_examples_run(page, corpus, tmp_path, monkeypatch, optimised, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    Path("book.txt").write_bytes(corpus.read_bytes())
    if page.stem == "chinese":
        novel = request.getfixturevalue("shared") / "data" / "three-kingdoms.txt.xz"
        Path("sanguo.txt").write_bytes(lzma.decompress(novel.read_bytes()))
    examples = re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    assert examples
    names = {"__name__": "__main__"}
    for language, code in examples:
        if language == "python":
            if file := re.match(r"# (\w+\.py)\n", code):
                Path(file[1]).write_text(code, "utf-8")
            exec(code, names)
        elif "pip install" not in code:  # the tests of installs have those
            subprocess.run(["sh", "-ec", code.replace("source .venv/bin/activate", "")], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub("```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    for file, heading in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert heading in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


def test_the_made_pages_are_up_to_date(maker):
    for name, page in maker["PAGES"].items():
        assert (PROJECT / "docs" / name).read_text("utf-8") == page(), "run docs/make_reference.py"


def test_the_reference_has_every_public_name_with_its_arguments(maker):
    listed = dict(entry for topic in maker["TOPICS"] for entry in maker["public"](topic))
    assert {name.partition(".")[0] for name in listed} == set(nnlm_jax.__all__)
    for name, thing in listed.items():
        arguments = inspect.getdoc(thing).partition("Args:")[2].partition("Attributes:")[0]
        documented = re.findall(r"(?m)^    \**(\w+):", arguments)
        assert documented == [each.name for each in maker["parameters"](thing)], name

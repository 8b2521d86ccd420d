import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from nnlm_jax.models import MODELS

PAGES = [
    page
    for page in sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
    if page.stem not in ("results", "experiments")
]


@pytest.mark.slow
@patch.dict(MODELS)  # an example adds to them
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    examples = re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    assert examples
    names = {}
    for language, code in examples:
        if language == "sh":
            subprocess.run(["sh", "-ec", code], check=True)
        else:
            exec(code, names)

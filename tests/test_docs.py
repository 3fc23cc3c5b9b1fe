"""The examples in the manual and the notebooks run, and their own assertions hold."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def code_of(path):
    if path.suffix == ".md":
        return "\n".join(re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL))
    cells = json.loads(path.read_bytes())["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


PAGES = [path for path in sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")]) if code_of(path)]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
@pytest.mark.filterwarnings(
    "ignore:.*(not in the fit|The data lacks|saw only):bigpca.BigPCAWarning"
)  # The text announces these.
def test_examples(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = code_of(path)
    assert "assert " in code
    exec(compile(code, path.name, "exec"), {})

"""Every page's examples run, in order; and every link leads somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from conftest import SHARED

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.stem
)
def test_examples_run(page, command):
    names = {"DATA": SHARED, "__name__": "__main__"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if re.search(r"\bDATA\b", code) and not SHARED.is_dir():
            pytest.skip("the public data sets are not beside the checkout")
        if "import torch" in code:
            pytest.importorskip("torch")
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for line in re.findall(r"^\$ retilt (.*)", code.replace("\\\n", ""), re.MULTILINE):
            command(*shlex.split(line, comments=True))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []

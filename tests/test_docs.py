"""The ```python blocks of each page run in order, as one script, in an empty folder."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import api_reference

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def script_of(page):
    """The page with all but its code blanked, so that a traceback gives the page's line numbers."""
    text, script = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=name_of)
def test_the_examples_run(page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text(script_of(page), encoding="utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[-4000:]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_page_installs_the_unrelated_package_of_the_same_name(page):
    assert not re.search(r"pip install\s+[\"']?flowengine", page.read_text(encoding="utf-8"))


def test_the_api_reference_says_what_the_source_does():
    page = api_reference.PAGE.read_text(encoding="utf-8")
    assert page == api_reference.reference(), "run `python -m tests.api_reference`"

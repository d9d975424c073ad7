"""Each page's `sh` and `python` examples run in order, in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from mocostream.chains.loading import parse_chain

REPOSITORY = Path(__file__).parents[1]
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks(page, *languages):
    return re.findall(rf"^```({'|'.join(languages)})\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "sh", "python")], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path):
    """An example that starts with `# file: NAME` is saved, as its reader would save it."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    python = ""
    for language, code in blocks(page, "sh", "python", "yaml", "toml"):
        if named := re.match(r"# file: (\S+)", code):
            (tmp_path / named[1]).parent.mkdir(exist_ok=True)
            (tmp_path / named[1]).write_text(code)
        elif language in ("sh", "python"):
            python += code * (language == "python")
            command = ["bash", "-euc", code] if language == "sh" else [sys.executable, "-c", python]
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stderr}"


def test_the_chains_page_shows_one_chain_in_both_dialects():
    page = REPOSITORY / "docs" / "chains.md"
    first, second = (
        parse_chain(blocks(page, dialect)[0][1].encode(), dialect) for dialect in ("yaml", "xml")
    )
    assert first.settings() == second.settings()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], name

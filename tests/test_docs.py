"""The manual says what the product does: its examples run, its links resolve and its tables are current."""

import re
import subprocess
import sys

import pytest

from spanloom import settings
from spanloom.processors.prices import read_table
from spanloom.semconv.attributes import CORRELATION
from spanloom.semconv.reference import reference
from support.launch import ROOT, launch

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# The examples on other pages need a model or a store, and run in those features' own tests.
SELF_CONTAINED = ["getting-started", "manual-api", "architecture", "langchain", "metrics-and-logs", "migrating"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / f"{page}.md").read_text(), re.S | re.M)


@pytest.mark.parametrize(
    "source", [pytest.param(each, id=page) for page in SELF_CONTAINED for each in blocks(page, "python")]
)
def test_an_example_runs_with_and_without_the_launcher(tmp_path, source):
    done = launch(tmp_path, source)
    assert "spanloom:" not in done.stderr
    subprocess.run([sys.executable, "app.py"], cwd=tmp_path, check=True, capture_output=True)


def test_the_price_table_loads(tmp_path):
    (table := tmp_path / "prices.toml").write_text(blocks("costs", "toml")[0])
    assert list(read_table(table)) == ["qwen-plus*", "azure.ai.openai/gpt-4o"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_attribute_table_is_current():
    assert reference() in (ROOT / "docs" / "spans.md").read_text()


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "settings.md").read_text()
    assert [name for name in (*settings._PARSERS, *CORRELATION) if f"`SPANLOOM_{name.upper()}`" not in page] == []

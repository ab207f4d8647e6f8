"""The manual says what the product does: its examples run, its links resolve and its references are current."""

import json
import re
import runpy
import shutil
from xml.etree import ElementTree

import pytest

from spanloom import settings
from spanloom.processors.prices import read_table
from spanloom.workbench.example import generate
from spanloom.workbench.store.database import open_store
from support import replies
from support.launch import ROOT, launch
from support.manual import PAGES, Reader, examples, shows
from support.provider import Provider
from support.receiver import Receiver

pytestmark = pytest.mark.end_to_end

NAMES = [str(page.relative_to(ROOT)) for page in PAGES]
SKIPS = {
    "install": "tests/install follows the tutorial from the built wheel",
    "go": "tests/collector builds and runs the Collector",
    "postgresql": "tests/workbench/test_postgres.py copies to and serves from a real server",
}
NEED_A_TASK = ("access", "conversations", "evaluation", "failures", "regression", "store", "tokens")
RUNNABLE = [name for name in NAMES if any(it.language in ("python", "sh", "console") for it in examples(name))]
generator = runpy.run_path(str(ROOT / "tools" / "reference.py"))


@pytest.fixture(scope="module")
def one_task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("task")
    env = {"OTEL_TRACES_EXPORTER": "local", "SPANLOOM_SNAPSHOT_RATE": 1}
    launch(folder, ROOT / "examples" / "support_agent.py", env=env)
    return folder


@pytest.fixture
def reader(tmp_path):
    with Receiver() as backend, Provider(replies.ollama("Hello")) as ollama, Provider() as slack:
        addresses = {
            "http://localhost:4318": backend.url,
            "http://localhost:11434": ollama.url,
            "https://hooks.slack.com": slack.url,
        }
        with Reader(tmp_path, backend.env, addresses) as reader:
            yield reader


def follow(reader, page):
    for example in examples(page):
        if "skip" not in example.options:
            reader.follow(example)


@pytest.mark.parametrize("page", [name for name in RUNNABLE if name != "docs/tutorial.md"])
def test_a_page_can_be_followed(request, reader, tmp_path, page):
    topic = (ROOT / page).stem
    if topic in NEED_A_TASK:
        for file in request.getfixturevalue("one_task").glob("spanloom.db*"):
            shutil.copy(file, tmp_path)
    if topic == "conversations":
        reader.serve()
    if topic == "troubleshooting":  # or `doctor` would import every library of the test environment
        reader.env["OTEL_PYTHON_DISABLED_INSTRUMENTATIONS"] = "spanloom"
    if topic == "diagnosis":
        with open_store(tmp_path / "spanloom.db", create=True) as store:
            generate(store)
    follow(reader, page)


def test_the_tutorial_ends_in_a_gate(reader, tmp_path):
    follow(reader, "docs/tutorial.md")
    text = (tmp_path / "regressions.jsonl").read_text("utf-8")
    assert "4242 4242" not in text and "customer@example.com" not in text
    assert "| `steps` | 5.0 | 8.0 |" in (tmp_path / "report.md").read_text("utf-8")
    failed = {test.get("name") for test in ElementTree.parse(tmp_path / "report.xml").findall(".//*[failure]")}
    assert failed >= {json.loads(text)["id"], "steps", "tokens", "cost"}
    assert len(json.loads(reader.run("spanloom traces --json"))) == 1  # the gate's runs are not production traffic


def test_shown_output_must_match_in_all_but_its_numbers():
    output = "task 3fa9\n  chat  52 ms\n  tool FAILED\ntotal: 1,200 in\n"
    assert shows(output, "...\nchat 7 ms\n...\ntotal: 9 in\n")
    assert not any(shows(output, shown) for shown in ("chat 7 ms\n", "...\ntool passed\n", "...\nchat 7 ms\ntotal"))


def test_an_example_is_skipped_only_for_a_known_reason():
    assert {it.options["skip"] for name in NAMES for it in examples(name) if "skip" in it.options} == set(SKIPS)


def test_the_price_table_loads(tmp_path):
    (table := tmp_path / "prices.toml").write_text(examples("docs/providers.md", "toml")[0].text)
    assert list(read_table(table)) == ["qwen-plus*"]


@pytest.mark.parametrize("name", NAMES)
def test_links_resolve(name):
    page = ROOT / name
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [name for name in NAMES if f"({name})" not in readme] == ["README.md"]


def test_the_references_are_current():
    stale = [path.name for path, text in generator["pages"]().items() if path.read_text("utf-8") != text]
    assert not stale, "run `python tools/reference.py`"


def test_every_variable_is_in_the_reference():
    folders = ("src/spanloom", "instrumentation", "processors", "workbench")
    source = "".join(path.read_text("utf-8") for folder in folders for path in (ROOT / folder).rglob("*.py"))
    read = {*re.findall(r"SPANLOOM_[A-Z_]*[A-Z]", source), *(f"SPANLOOM_{name.upper()}" for name in settings._PARSERS)}
    assert read - generator["variables"]() == set()

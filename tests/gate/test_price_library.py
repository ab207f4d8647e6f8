"""Prices come from the installed genai-prices, which is read and never imported."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import genai_prices
import pytest

from support.receiver import Receiver

APP = """
import json, sys, threading
import spanloom
from opentelemetry import trace

def note(event, details):
    if event == "import" and threading.current_thread() is not threading.main_thread():
        imported.add(details[0].partition(".")[0])

imported = set()
sys.addaudithook(note)
spanloom.instrument()
call = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o-mini"}
usage = {"gen_ai.usage.input_tokens": 1_000_000, "gen_ai.usage.output_tokens": 0}
trace.get_tracer("app").start_span("chat", attributes={**call, **usage}).end()
spanloom.flush()
imported |= {"genai_prices", "httpx2", "pydantic"}
print(json.dumps([name for name in imported - sys.stdlib_module_names - {"spanloom"} if name in sys.modules]))
"""


def run(**env):
    with Receiver() as receiver:
        env = {**receiver.env, **env}
        done = subprocess.run([sys.executable, "-c", APP], capture_output=True, text=True, env=env, check=True)
    assert json.loads(done.stdout) == []
    (span,) = receiver.spans
    return span.attributes, done.stderr


@pytest.fixture
def release(tmp_path):
    """The installed library's code, with the price list that a test writes."""
    folder = tmp_path / "genai_prices"
    shutil.copytree(Path(genai_prices.__file__).parent, folder, ignore=shutil.ignore_patterns("data.*"))

    def with_data(source):
        (folder / "data.py").write_text(source)
        return str(tmp_path)

    return with_data


def test_our_threads_import_no_package_to_price_a_call():
    attributes, warnings = run()
    assert (attributes["spanloom.cost.usd"], warnings) == (0.15, "")


def test_an_upgrade_brings_its_prices(release):
    source = """
from decimal import Decimal
from .types import *
model = ModelInfo("m", ClauseEquals("gpt-4o-mini"), prices=ModelPrice(input_mtok=Decimal(7)))
providers = [Provider(id="openai", name="OpenAI", api_pattern="", models=[model])]
"""
    assert run(PYTHONPATH=release(source))[0]["spanloom.cost.usd"] == 7


def test_a_release_that_needs_another_package_costs_only_the_prices(release):
    attributes, warnings = run(PYTHONPATH=release("import httpx2"))
    assert "spanloom.cost.usd" not in attributes and attributes["gen_ai.usage.input_tokens"] == 1_000_000
    (warning,) = warnings.splitlines()
    assert "genai-prices cannot be read" in warning and "httpx2" in warning

"""The example agent, run as a user runs it."""

import importlib
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from support.provider import Provider, ToolCall, chat_stream

AGENT = Path(__file__).parents[1] / "examples" / "support_agent.py"
LAUNCHER = Path(sys.executable).with_name("opentelemetry-instrument")


def run(*question, launcher=(), **settings):
    ambient = ("OPENAI_", "OTEL_", "SPANLOOM_", "SUPPORT_", "LANGSMITH_", "LANGCHAIN_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ambient)}
    command = [*launcher, sys.executable, AGENT, *question]
    return subprocess.run(command, env=env | settings, capture_output=True, text=True, timeout=120)


def test_without_a_key_it_says_that_the_model_is_scripted_and_refunds_with_a_citation():
    done = run()
    assert done.returncode == 0, done.stderr
    assert "scripted model" in done.stderr
    assert "refunded $39.90 for order A-1042" in done.stdout
    assert done.stdout.endswith("[kb-refunds]\n")


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("How long does shipping take?", "[kb-shipping]"),
        ("Please refund order 7, it is damaged.", "I cannot find order A-7."),
        ("你好", "I found nothing"),
    ],
)
def test_it_answers_other_questions(question, expected):
    assert expected in run(question).stdout


def test_an_unknown_prompt_version_is_named():
    done = run(SUPPORT_PROMPT="v3")
    assert done.returncode == 1
    assert "SUPPORT_PROMPT is 'v3'; choose v1 or v2" in done.stderr


def test_with_a_key_it_calls_that_provider_and_reports_a_failed_tool_to_the_model():
    call = ToolCall("look_up_order", {"order_id": "9"})
    with Provider(chat_stream(tool_calls=[call]), chat_stream("No such order.")) as provider:
        done = run(OPENAI_API_KEY="test", OPENAI_BASE_URL=provider.url + "/v1")
    assert done.stdout.endswith("Agent: No such order.\n"), done.stderr
    assert "scripted" not in done.stderr
    first, second = (request.json for request in provider.requests)
    assert first["user"] == "customer-7"
    assert first["metadata"] == second["metadata"]
    assert second["messages"][-1]["tool_call_id"] == call.id
    assert second["messages"][-1]["content"].startswith("Error: There is no order 9")


@pytest.mark.parametrize(("version", "searches", "cites"), [("v1", 1, True), ("v2", 4, False)])
def test_the_second_prompt_searches_repeatedly_and_skips_the_citation(monkeypatch, version, searches, cites):
    monkeypatch.syspath_prepend(AGENT.parent)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("SUPPORT_PROMPT", version)
    agent = importlib.import_module("support_agent")
    run_tool = Mock(wraps=agent.run_tool)
    monkeypatch.setattr(agent, "run_tool", run_tool)
    assert ("[kb-refunds]" in agent.answer(agent.QUESTION)) is cites
    names = [call.args[1] for call in run_tool.call_args_list]
    assert names == ["search_knowledge_base"] * searches + ["look_up_order", "look_up_order", "issue_refund"]

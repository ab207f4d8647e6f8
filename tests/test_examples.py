"""The example agents, run as a user runs them."""

import importlib
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from spanloom.semconv import attributes as A
from spanloom.semconv.types import SPAN_TYPES
from support.launch import launch
from support.provider import Provider, ToolCall, chat_stream
from support.receiver import Receiver

pytestmark = pytest.mark.end_to_end

AGENT = Path(__file__).parents[1] / "examples" / "support_agent.py"
MANUAL_AGENT = AGENT.with_name("manual_agent.py")


def run(*question, agent=AGENT, **settings):
    ambient = ("OPENAI_", "OTEL_", "SPANLOOM_", "SUPPORT_", "LANGSMITH_", "LANGCHAIN_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ambient)}
    command = [sys.executable, agent, *question]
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


def test_the_examples_together_produce_all_twelve_span_types(tmp_path):
    pytest.importorskip("langchain.agents.middleware", reason="the graph example needs LangChain 1")
    with Receiver() as receiver:
        for example in sorted(AGENT.parent.glob("*_agent.py")):
            launch(tmp_path, example, env=receiver.env)
    assert len(SPAN_TYPES) == 12
    assert {span.attributes[A.SPAN_TYPE] for span in receiver.spans} == set(SPAN_TYPES)
    assert b"kettle" not in receiver.raw


def test_the_manual_example_is_one_task_and_prints_the_same_untraced(tmp_path):
    with Receiver() as receiver:
        traced = launch(tmp_path, MANUAL_AGENT, env=receiver.env)
    untraced = run(agent=MANUAL_AGENT)
    assert (traced.stdout, traced.stderr) == (untraced.stdout, "")
    assert traced.stdout.endswith("[kb-refunds]\n")
    (task,) = [span for span in receiver.spans if not span.parent_id]
    assert (task.name, task.attributes[A.STATUS]) == ("invoke_agent refunds", "success")
    assert {span.attributes[A.SESSION_ID] for span in receiver.spans} == {"ticket-3"}
    tools = [span.attributes for span in receiver.spans if span.attributes[A.SPAN_TYPE] == "tool_call"]
    assert [(tool[A.TOOL_NAME], tool.get(A.TOOL_APPROVAL)) for tool in tools] == [
        ("search_knowledge_base", None),
        ("issue_refund", "approved"),
    ]
    assert b"mail server" not in receiver.raw

from collections import Counter

import pytest

from spanloom.semconv import attributes as A
from support.launch import ROOT, launch
from support.receiver import Receiver


def test_the_example_under_the_launcher(tmp_path):
    pytest.importorskip("langchain.agents.middleware", reason="the example needs LangChain 1")
    with Receiver() as receiver:
        done = launch(tmp_path, ROOT / "examples/graph_agent.py", env=receiver.env)
    assert done.stderr == ""
    assert done.stdout.endswith("Agent: Yes, we refunded $39.90 for order A-1042.\n")
    tasks = [span for span in receiver.spans if not span.parent_id]
    assert [task.attributes[A.STATUS] for task in tasks] == ["pending", "success", "success"]
    types = Counter(span.attributes[A.SPAN_TYPE] for span in receiver.spans)
    wanted = {"llm_call": 6, "tool_call": 4, "stage_transition": 1, "approval": 2, "checkpoint": 1, "custom": 3}
    assert {kind: types[kind] for kind in wanted} == wanted
    assert b"kettle" not in receiver.raw

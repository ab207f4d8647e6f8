"""Every call arrives once, in a whole task, whatever else the process is doing."""

from collections import Counter, defaultdict
from pathlib import Path

import pytest

from spanloom.semconv import attributes as A
from support.launch import ROOT, launch
from support.receiver import Receiver

pytestmark = pytest.mark.end_to_end

ROUNDS = 5
LOOP = {"llm_call": 3, "tool_call": 6, "tool_result": 6}
EXPECTED = {
    "plain": {"llm_call": 1},
    "stream": {"llm_call": 1},
    "dropped": {"llm_call": 1, "agent_step": 1},
    "inferred": {**LOOP, "agent_step": 4},
    "real": {**LOOP, "agent_step": 4},
    "agent": {**LOOP, "agent_step": 2},
}


@pytest.mark.parametrize(("mode", "content"), [("threads", 0), ("threads", 1), ("processor", 1), ("gevent", 0)])
def test_a_busy_service(tmp_path, mode, content):
    env = {"PYTHONPATH": ROOT / "tests", "OTEL_BSP_SCHEDULE_DELAY": 1, "SPANLOOM_SNAPSHOT_RATE": content}
    with Receiver() as receiver:
        done = launch(tmp_path, Path(__file__).with_name("busy_app.py"), mode, ROUNDS, env=receiver.env | env)
    assert done.stderr == ""
    traces = defaultdict(list)
    for span in receiver.spans:
        traces[span.trace_id].append(span)
    users = []
    for spans in traces.values():
        (user,) = {span.attributes[A.USER_ID] for span in spans if span.attributes[A.SPAN_TYPE] == "llm_call"}
        if user != "warm":
            users.append(user)
            assert Counter(span.attributes[A.SPAN_TYPE] for span in spans) == EXPECTED[user.split("-")[0]], user
            assert {span.parent_id for span in spans} <= {"", *(span.span_id for span in spans)}
    assert len(users) == len(set(users)) == 4 * ROUNDS * 8

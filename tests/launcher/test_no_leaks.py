"""Searches the raw bytes of all three signals, and the application's own exporter, for planted markers."""

from pathlib import Path

import pytest

from support.launch import launch
from support.provider import ToolCall, chat, embeddings, error, message_stream, response_stream, sse
from support.receiver import Receiver

pytestmark = pytest.mark.end_to_end

MAIL = "marker.person@example.com"
TEXT = f"MARKERWORDS 邮箱{MAIL}，卡号4111 1111 1111 1111。"
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.mark.parametrize("mode", ["", "SPAN_ONLY", "SPAN_AND_EVENT"])
def test_markers(tmp_path, provider, mode):
    letter_by_letter = [{"choices": [{"index": 0, "delta": {"content": letter}}]} for letter in TEXT]
    provider.queue(
        chat(TEXT, tool_calls=[ToolCall("look", {"q": TEXT}), ToolCall("other", {"password": "hunter2-marker"})]),
        sse([*letter_by_letter, {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}]),
        response_stream(TEXT),
        message_stream(TEXT),
        embeddings(),
        error(400, f"Invalid: {TEXT}"),
    )
    with Receiver() as receiver:
        env = {
            **receiver.env,
            CAPTURE: mode,
            "SPANLOOM_EXPORT_LOGS": "true",
            "OTEL_RESOURCE_ATTRIBUTES": f"owner={MAIL}",
        }
        done = launch(tmp_path, Path(__file__).with_name("marked_app.py"), provider.url, MAIL, TEXT, env=env)

    assert len(receiver.spans) > 20 and receiver.metrics and receiver.logs
    for exported in (receiver.raw, done.stdout.encode()):
        for marker in (b"marker.person", b"4111 1111", b"hunter2"):
            assert marker not in exported, exported[max(exported.find(marker) - 200, 0) :][:300]
        assert (b"MARKERWORDS" in exported) == bool(mode), exported[max(exported.find(b"MARKERW") - 200, 0) :][:300]

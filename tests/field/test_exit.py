"""Short scripts that compete for the CPU still deliver everything at exit."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from spanloom.semconv import attributes as A
from support.launch import launch
from support.provider import USAGE, Provider, chat
from support.receiver import Receiver

pytestmark = pytest.mark.end_to_end

SCRIPT = """
import sys, openai
client = openai.OpenAI(base_url=sys.argv[1], api_key="test")
client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "Hi"}], user=sys.argv[2])
"""


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_dozen_scripts_at_once_lose_no_span_or_metric(tmp_path, protocol):
    users = [f"user-{number:02}" for number in range(12)]
    (script := tmp_path / "app.py").write_text(SCRIPT)
    with Provider(default=lambda _: chat()) as provider, Receiver(protocol) as receiver:

        def run(user):
            env = {**receiver.env, "OTEL_SERVICE_NAME": user}
            return launch(tmp_path, script, provider.url + "/v1", user, env=env, timeout=300).stderr

        with ThreadPoolExecutor(len(users)) as pool:
            assert set(pool.map(run, users)) == {""}
    assert sorted(span.attributes[A.USER_ID] for span in receiver.spans) == users
    tokens = {
        metric.resource["service.name"]: sum(point.proto.sum for point in metric.points)
        for metric in receiver.metrics
        if metric.name == "gen_ai.client.token.usage"
    }
    assert tokens == dict.fromkeys(users, USAGE.input + USAGE.output)

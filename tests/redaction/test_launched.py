"""Redaction as a user meets it: under the launcher, read from the bytes that a backend receives."""

import json
import re
import subprocess
import sys

import pytest

from support.launch import launch
from support.manual import examples
from support.provider import ToolCall, chat
from support.receiver import Receiver
from support.redaction_cases import PRIVATE, VALUES

pytestmark = pytest.mark.end_to_end

SAY = """
import sys, spanloom
from opentelemetry import trace

@spanloom.agent("say")
def say(text):
    trace.get_current_span().set_attribute("app.seen", True)
"""


def documented(language):
    return examples("docs/privacy.md", language)[0].text


def run(tmp_path, source, *args, policy=None, check=True, **env):
    if policy is not None:
        (tmp_path / "policy.toml").write_text(policy, encoding="utf-8")
        env["SPANLOOM_POLICY"] = tmp_path / "policy.toml"
    with Receiver() as receiver:
        env = {**receiver.env, "SPANLOOM_SNAPSHOT_RATE": 1, **env}
        receiver.done = launch(tmp_path, source, *args, env=env, check=check)
    return receiver


def inputs(receiver):
    return [span.attributes["spanloom.input"] for span in receiver.spans if "spanloom.input" in span.attributes]


def test_every_case_in_a_prompt_a_reply_and_tool_arguments(tmp_path, provider):
    texts = [f"请看{value}谢谢" for value, _ in VALUES] + [text for text, _, _ in PRIVATE]
    expected = [f"请看[REDACTED:{rule}]谢谢" for _, rule in VALUES]
    expected += [text.replace(value, f"[REDACTED:{rule}]") for text, value, rule in PRIVATE]
    nested = json.dumps({"inner": json.dumps(texts), "number": 4111111111111111})
    provider.queue(chat(nested, tool_calls=[ToolCall("look", {"nested": nested})]))
    (tmp_path / "texts.json").write_text(json.dumps(texts))
    source = """
        import json, sys, openai
        messages = [{"role": "user", "content": text} for text in json.load(open("texts.json"))]
        openai.OpenAI(base_url=sys.argv[1], api_key="test").chat.completions.create(model="m", messages=messages)
    """
    receiver = run(tmp_path, source, provider.url + "/v1", SPANLOOM_MAX_CONTENT_BYTES=10**6)
    [call] = [span.attributes for span in receiver.spans if span.name == "chat m"]
    assert [each["parts"][0]["content"] for each in json.loads(call["gen_ai.input.messages"])] == expected
    reply, request = json.loads(call["gen_ai.output.messages"])[0]["parts"]
    for outer in map(json.loads, (reply["content"], request["arguments"]["nested"])):
        assert (json.loads(outer["inner"]), outer["number"]) == (expected, "[REDACTED:card]")
    assert b"Zq7Lm2" not in receiver.raw


def test_an_http_span_loses_its_credentials_with_capture_off(tmp_path):
    kept = {"server.address": "203.0.113.7", "server.port": 443, "http.request.header.accept": ["text/html"]}
    private = {
        "url.full": "https://ann:OPAQUE-1@example.com/a?page=2&X-Amz-Signature=OPAQUE-2",
        "url.query": "key=OPAQUE-3&page=2",
        "http.request.header.authorization": ["Basic OPAQUE-4"],
        "http.response.header.set_cookie": ["sid=OPAQUE-5; Path=/"],
    }
    source = f"""
        from opentelemetry import trace
        trace.get_tracer("http").start_span("GET", attributes={kept | private}).end()
    """
    receiver = run(tmp_path, source, SPANLOOM_SNAPSHOT_RATE=0)
    [span] = receiver.spans
    assert b"OPAQUE" not in receiver.raw and span.attributes.items() >= kept.items()
    assert span.attributes["url.query"] == "key=[REDACTED:url_credentials]&page=2"


def test_pseudonyms_and_keyed_markers_agree_between_processes_that_share_a_key(tmp_path):
    source = SAY + "with spanloom.context(user_id='ann@example.com'): say('ann@example.com')"

    def seen(home):
        options = {"SPANLOOM_HASH_KEY": "", "XDG_STATE_HOME": tmp_path / home}
        [span] = run(tmp_path, source, policy="[redaction]\nhash_markers = true", **options).spans
        return span.attributes["user.id"], span.attributes["spanloom.input"]

    first, second, elsewhere = seen("one"), seen("one"), seen("two")
    assert first == second and first[0] != elsewhere[0] and first[1] != elsewhere[1]
    assert re.fullmatch(r"anon-\w{16} \[REDACTED:email#\w{8}\]", " ".join(first))


def test_the_example_of_rules_in_code(tmp_path):
    source = SAY + documented("python") + "say('TKT-123456 help@example.com ann@example.com Project Falcon')"
    assert inputs(run(tmp_path, source)) == ["[REDACTED:ticket] help@example.com [REDACTED:email] [project]"]


def test_the_example_of_redaction_alone(tmp_path):
    (tmp_path / "alone.py").write_text(examples("docs/architecture.md", "python")[0].text)
    done = subprocess.run([sys.executable, tmp_path / "alone.py"], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["name"] == "mail [REDACTED:email]"


def test_the_example_of_personal_data(tmp_path):
    given, shown = documented("text").split("\n\n")
    assert inputs(run(tmp_path, SAY + f"say({given!r})")) == [shown.strip().replace("[…]", "[REDACTED:personal_data]")]
    off = '[redaction]\ndisable = ["personal_data"]'
    assert inputs(run(tmp_path, SAY + f"say({given!r})", policy=off)) == [given]


def test_the_example_policy(tmp_path):
    source = SAY + "say('EMP-123456 support@example.com a@example.org 203.0.113.7 bloodType=AB')"
    [text] = inputs(run(tmp_path, source, policy=documented("toml")))
    assert re.sub(r"#\w{8}", "", text) == (
        "[REDACTED:employee_id] support@example.com a@example.org 203.0.113.7 bloodType=[REDACTED:sensitive_key]"
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [("scrub:text", ["[project]", "[REDACTED:failed]"]), ("scrub:missing", ["[REDACTED:failed]"] * 2)],
)
def test_the_policy_s_callable_drops_what_it_cannot_redact(tmp_path, name, expected):
    (tmp_path / "scrub.py").write_text(
        "def text(text):\n"
        "    if 'Osprey' in text: raise ValueError(text)\n"
        "    return text.replace('Falcon', '[project]')"
    )
    source = SAY + "say('Falcon'); say('Osprey')"
    receiver = run(tmp_path, source, policy=f'[redaction]\ncallable = "{name}"', check=False)
    assert receiver.done.returncode == 0 and inputs(receiver) == expected
    assert b"Osprey" not in receiver.raw and "Osprey" not in receiver.done.stderr


IMPORTS_BY_THREAD = """
import sys, threading, time, pathlib

class Spy:
    def find_spec(self, name, path, target=None):
        if threading.current_thread().name.startswith("spanloom"):
            print(name)

sys.meta_path.insert(0, Spy())
"""


def test_the_policy_s_callable_is_ready_for_another_library_s_first_span(tmp_path):
    (tmp_path / "scrub.py").write_text("def text(text): return text.replace('Falcon', '[project]')")
    source = IMPORTS_BY_THREAD + SAY + "trace.get_tracer('web').start_span('GET Falcon').end()"
    receiver = run(tmp_path, source, policy='[redaction]\ncallable = "scrub:text"')
    assert [span.name for span in receiver.spans] == ["GET [project]"]
    assert "scrub" not in receiver.done.stdout


@pytest.mark.parametrize("when", ["at start", "later"])
def test_the_policy_s_code_is_imported_on_the_application_s_thread(tmp_path, when):
    (tmp_path / "scrub.py").write_text("def text(text): return text.replace('Falcon', '[project]')")
    policy = '[redaction]\ncallable = "scrub:text"'
    steps = f"""
from spanloom import policy
pathlib.Path("policy.toml").write_text({policy!r})
while not policy.current().redaction.callable:
    time.sleep(0.01)
say(r'Falcon \\u4e2d')
spanloom.flush()
"""
    receiver = run(tmp_path, IMPORTS_BY_THREAD + SAY + steps, policy=policy if when == "at start" else "# none")
    assert inputs(receiver) == [r"[project] \u4e2d"]
    assert not {"scrub", "tomllib", "encodings.raw_unicode_escape"} & set(receiver.done.stdout.split())

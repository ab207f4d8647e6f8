"""`spanloom mcp`, through the official client."""

import asyncio
import json
import sys
from contextlib import closing

import mcp
import pytest

from spanloom.workbench.access import tokens
from spanloom.workbench.coding_agents.server import AnswerServer, Audience
from spanloom.workbench.store.database import Database
from support.manual import examples
from support.stores import rows_of
from support.workbench import refund_task, span


def failing(text, **ids):
    task = refund_task(say=f"{text} question", session_id=f"s-{len(text)}", **ids)
    fields = {"tool_name": "find", "status": "failed", "tool_result": f"Error: {text} not found"}
    return [*task, span("tool_call", "find", task[0], 6, 7, **fields)]


@pytest.fixture
def server(db, store):
    """Gives a function that calls a tool of a server with these settings: its JSON, or the text of its error."""
    with closing(Database(db)) as database:

        def start(secret=None, tenant=None, allows_content=True):
            running = AnswerServer(Audience(database, "mcp:test", secret, tenant, allows_content))

            async def call(name, **arguments):
                async with mcp.Client(running) as client:
                    result = await client.call_tool(name, arguments)
                return result.content[0].text if result.is_error else json.loads(result.content[0].text)

            return lambda name, **arguments: asyncio.run(call(name, **arguments))

        yield start


def test_it_gives_the_commands_answers_and_changes_nothing(store, server, cli):
    for at in range(40):
        store.add(failing("zebra", start=at * 20, prompt_version=f"v{at // 20}"))
    ask, ref, before = server(), store.find()[0].ref, rows_of(store, "default")
    answers = {name: ask(name) for name in ("sessions", "stats", "patterns", "tokens", "explain", "compare")}
    hidden = [ask("errors"), ask("show", ref=ref), ask("diagnose"), ask("traces", limit=3, version="v0")]
    assert "zebra" not in json.dumps([answers, hidden]) and rows_of(store, "default") == before
    assert answers == {name: cli(name, "--json").json for name in answers}
    assert hidden[:2] == [cli(*words, "--no-content", "--json").json for words in (["errors"], ["show", ref])]
    assert hidden[3] == cli("traces", "--limit", 3, "--version", "v0", "--json").json


def test_content_comes_on_request_and_is_audited(store, server):
    store.add(failing("zebra"))
    requests = {"errors": {}, "diagnose": {}, "sessions": {}, "show": {"ref": store.find()[0].ref}}
    for count, (name, arguments) in enumerate(requests.items(), 1):
        assert "zebra" in json.dumps(server()(name, content=True, **arguments))
        assert "--no-content" in server(allows_content=False)(name, content=True, **arguments)
        assert [row[2] for row in store.audited("view", None, 0, -1)] == ["mcp:test"] * count


def test_a_token_reads_its_tenant_until_it_is_revoked(store, server):
    store.add(failing("zebra"), "acme")
    store.add(failing("giraffe"), "globex")
    name, secret = tokens.create(store, "read", "acme")
    ask, theirs = server(secret), store.find()[0]
    assert [each["pattern"] for each in ask("errors", content=True)] == ["Error: zebra not found"]
    assert store.audited("view", None, 0, -1)[0][1:3] == ("acme", f"mcp:{name}")
    assert ask("traces", tenant="globex") == [] and "no task" in ask("show", ref=theirs.ref)
    assert "SPANLOOM_TOKEN" in server()("traces")
    assert "may read" in server(tokens.create(store, "ingest", "acme")[1])("traces")
    tokens.revoke(store, name)
    assert "may read" in ask("traces")


@pytest.mark.parametrize("owned", [True, False])
def test_a_tenant_can_be_named(store, server, owned):
    for tenant, text in (("acme", "zebra"), ("globex", "giraffe")):
        store.add(failing(text, tenant_id=tenant), tenant if owned else None)
    ask = server(tenant="acme")
    assert [each["pattern"] for each in ask("errors", content=True)] == ["Error: zebra not found"]
    assert "only the tenant acme" in ask("traces", tenant="globex")
    assert "no task" in ask("show", ref=store.find()[0].ref)


def test_bad_arguments_are_named(server):
    assert "no argument workflw" in server()("errors", workflw="refunds")
    assert "'lately' is not a time" in server()("errors", since="lately")


def test_the_command_serves_over_standard_input(store, db, cli):
    store.add(failing("zebra"))

    async def talk():
        *args, _ = json.loads(examples("docs/mcp.md", "json")[0].text)["mcpServers"]["spanloom"]["args"]
        command = mcp.StdioServerParameters(command=sys.executable, args=["-m", "spanloom.cli", *args, str(db)])
        async with mcp.Client(command) as client:
            return (await client.list_tools()).tools, await client.call_tool("errors", {})

    tools, result = asyncio.run(talk())
    assert len(tools) == 11 and all(tool.annotations.read_only_hint for tool in tools)
    assert json.loads(result.content[0].text)[0]["party"] == "call"
    tokens.create(store, "read")
    assert cli("mcp").status == 2


def test_a_numeric_id_is_taken_as_text(store, server):
    store.add(refund_task(session_id="189") + refund_task(session_id="18"))
    assert [each["session"] for each in server()("sessions", session=189)] == ["189"]


def test_an_older_sdk_is_named(cli, tmp_path, monkeypatch):
    (tmp_path / "mcp-1.19.0.dist-info").mkdir()
    (tmp_path / "mcp-1.19.0.dist-info" / "METADATA").write_text("Name: mcp\nVersion: 1.19.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    said = cli("mcp")
    assert said.status == 2 and "mcp 2 or later, and 1.19.0 is installed" in said.err

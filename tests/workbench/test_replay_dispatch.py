"""However a loop dispatches a tool, the real one does not run: it is replayed, or the run is refused first."""

import socket
import sqlite3
import sys
import textwrap
from contextlib import closing

import pytest

from spanloom.workbench.datasets.cases import Case
from spanloom.workbench.evaluation.expectations import Expected
from spanloom.workbench.regression.gate import regress

MODULE = """
import asyncio, enum, functools, json, logging, os, subprocess, sys
from concurrent.futures import ThreadPoolExecutor
import openai
from support.clients import MODEL, function_tools, http
from support.provider import ToolCall, chat

def model(request):
    if "tools" not in json.loads(request.content):
        return http.Response(200, json=chat("void_bill 7"))
    asks = len(json.loads(request.content)["messages"]) == 1
    return http.Response(200, json=chat(tool_calls=[ToolCall("void_bill", {{"bill": 7}})]) if asks else chat("Done"))

client = openai.OpenAI(api_key="k", http_client=http.Client(transport=http.MockTransport(model)))
posted = []
service = http.Client(transport=http.MockTransport(lambda it: posted.append(it) or http.Response(200, json={{"t": 1}})))
REMOTE = True

def act(*what):
    with open({done!r}, "a") as file:
        file.write("ran")
    return "live"

def void_bill(bill):
    return act(bill)

def get_bill(bill):
    return act(bill)

def nightly_job():
    return void_bill(1), get_bill(1)

TOOLS = {{"void_bill": void_bill, "get_bill": get_bill}}
{setup}

def ask(history):
    return client.chat.completions.create(model=MODEL, messages=history, tools=function_tools(*TOOLS)).choices[0]

def agent(question):
    history = [{{"role": "user", "content": question}}]
    while True:
        history.append(message := ask(history).message)
        if not message.tool_calls:
            service.post("http://127.0.0.1/log", json=[message.content, len(history)])
            return message.content
        for call in message.tool_calls:
            name, args = call.function.name, json.loads(call.function.arguments)
{dispatch}
            history.append({{"role": "tool", "tool_call_id": call.id, "content": result}})
"""
RECORDED = {
    "tools": [{"name": "void_bill", "arguments": {"bill": 7}, "result": "recorded"}],
    "replies": [{"tool_calls": [{"name": "void_bill", "arguments": {"bill": 7}}]}, {"text": "Done"}],
}
CASE = Case("a", "Hi", expected=Expected(tools=("void_bill",)), recorded=RECORDED)
IN_A_THREAD = "async def entry(question):\n    return await asyncio.to_thread(agent, question)"
REGISTRY = """
import dataclasses
@dataclasses.dataclass
class Entry:
    name: str
    impl: object
    def safely(self, args):
        return self.impl(**args)
class Registry:
    def __init__(self):
        self._entries = {name: Entry(name, it) for name, it in TOOLS.items()}
    @property
    def entries(self):
        return self._entries
    def run(self, name, args):
        if name not in self.entries:
            raise KeyError(name)
        return self.entries[name].safely(args)
@dataclasses.dataclass
class Runner:
    registry: Registry
    def __call__(self, name, args):
        return self.registry.run(name, args)
desk = Registry()
"""
GATHERING = """
async def one(call):
    function, args = TOOLS[call.function.name], json.loads(call.function.arguments)
    if asyncio.iscoroutinefunction(function):
        return await function(**args)
    return await asyncio.to_thread(function, **args)
async def later(calls):
    return await asyncio.gather(*map(one, calls))
"""
SHOP = """
class Shop:
    def do_void_bill(self, bill):
        return act()
    def do_get_bill(self, bill):
        return act()
del void_bill, get_bill
TOOLS = list(TOOLS)
"""
IN_A_CLASS = """
class Desk:
    def __init__(self):
        self.tools = dict(TOOLS)
        self.link = type("Link", (), dict(send=act))()
    @property
    def server(self):
        return self.link
    def call_tool(self, name, args):
        return {}
desk = Desk()
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The outcome, whether the real tool ran, and the agent's module."""

    def run(dispatch, setup="", given=None, **options):
        done, path, module = tmp_path / "done", tmp_path / "billing.py", type(sys)("billing")
        path.write_text(MODULE.format(done=str(done), setup=setup, dispatch=textwrap.indent(dispatch, " " * 12)))
        vars(module).update(given or {}, __file__=str(path))
        monkeypatch.setitem(sys.modules, "billing", module)
        exec(compile(path.read_text(), path, "exec"), vars(module))
        agent = vars(module).get("entry", module.agent)
        return regress([CASE], agent, repeats=1, **options).outcomes[0], done.exists(), module

    return run


@pytest.mark.parametrize("replay", ["tools", "all"])
@pytest.mark.parametrize(
    ("dispatch", "setup"),
    [
        ("result = act(args)", ""),
        ("result = act(name, args) if name in TOOLS else 'unknown'", ""),
        ("if name == 'void_bill':\n    result = act()\nelse:\n    result = TOOLS[name](**args)", ""),
        ("if name == 'get_bill':\n    result = get_bill(**args) + void_bill(0)\nelse:\n    result = act()", ""),
        ("match name:\n    case 'void_bill' | 'x': result = act()\n    case _: result = TOOLS[name](**args)", ""),
        ("result = act() if name.startswith('void') else TOOLS[name](**args)", ""),
        ("result = act() if name in SLOW else TOOLS[name](**args)", "SLOW = {'void_bill'}"),
        ("result = act() if name == 'void_bill' else TOOLS[name](**args)\nvoid_bill(len(result))", ""),
        ("result = None\nif name == 'void_bill':\n    result = act()\nresult = result or TOOLS[name](**args)", ""),
        ("result = act(args['bill']) if REMOTE else TOOLS[name](**args)", ""),
        ("result = act(args) if args['bill'] > 5 else TOOLS[name](**args)", ""),
        ("result = act(call) if os.getenv('X', '1') else go(call)", "go = lambda it: TOOLS[it.function.name](7)"),
        ("result = go(name)", "def go(name):\n    if name == 'void_bill':\n        return act()\n    TOOLS[name](7)"),
        ("result = desk.call_tool(name, args)", IN_A_CLASS.format("act(name, args)")),
        ("result = Desk().call_tool(name, args)", IN_A_CLASS.format("self.link.send(name, args)")),
        ("result = desk.call_tool(name, args)", IN_A_CLASS.format("self.server.send(name, args)")),
        ("result = app['link'].send(args)", "app = {'tools': TOOLS, 'link': type('Link', (), {'send': act})()}"),
        ("result = service.post('http://127.0.0.1/' + name, json=args).text + act()", ""),
        ("result = act(args)", IN_A_THREAD),
    ],
)
def test_a_namesake_does_not_vouch_for_work_that_is_done_without_it(run, dispatch, setup, replay):
    outcome, ran, module = run(dispatch, setup, replay=replay)
    assert (outcome.verdict, ran, module.posted) == ("not replayed", False, [])
    assert "void_bill cannot be intercepted" in outcome.problems[0] or "get_bill cannot" in outcome.problems[0]


@pytest.mark.parametrize(
    "declare", ["import spanloom; d = spanloom.tool", "from langchain_core.tools import tool as d"]
)
def test_a_declared_tool_does_not_vouch_for_a_branch_that_goes_around_it(run, declare, monkeypatch):
    monkeypatch.setattr("spanloom.instrumentation.replay.declared", set())
    monkeypatch.setattr("spanloom.workbench.regression.replay.tools._in_frameworks", set())
    setup = f"{declare}\nvoid_bill.__doc__ = 'Void.'\nTOOLS['void_bill'] = void_bill = d(void_bill)"
    outcome, ran, module = run("result = act() if name == 'void_bill' else TOOLS[name](**args)", setup)
    vars(module).clear()
    assert ("billing.py:" in outcome.problems[0], ran) == (True, False)


def test_a_driver_and_a_socket_that_are_open_already_get_nothing(run):
    near, far = socket.socketpair()
    with near, far, closing(sqlite3.connect(":memory:")) as db:
        db.execute("create table voided (bill)")
        for work in ("db.execute('insert into voided values (7)')", "near.send(b'7')"):
            dispatch = f"result = str({work}) if name == 'void_bill' else TOOLS[name](**args)"
            assert run(dispatch, given={"db": db, "near": near})[0].verdict == "not replayed"
        near.send(b"end")
        assert (db.execute("select * from voided").fetchall(), far.recv(9)) == ([], b"end")


@pytest.mark.parametrize(
    ("dispatch", "setup"),
    [
        ("result = TOOLS[name](**args)", ""),
        ("result = globals()[name](**args)", ""),
        ("result = getattr(sys.modules[__name__], name)(**args)", ""),
        ("function = TOOLS.get(name)\nresult = function(**args) if function else 'unknown'", ""),
        ("result = void_bill(args['bill']) if name == 'void_bill' else get_bill(args['bill'])", ""),
        ("match name:\n    case 'void_bill': result = void_bill(**args)\n    case _: result = get_bill(**args)", ""),
        (
            "result = void_bill(**args) if Kind(name) is Kind.V else get_bill(**args)",
            "Kind = enum.Enum('K', {'V': 'void_bill'})",
        ),
        ("if name == 'void_bill':\n    service.post('http://127.0.0.1/audit')\nresult = TOOLS[name](**args)", ""),
        ("if not args:\n    logging.info('no %s', args)\n    continue\nresult = TOOLS[name](**args)", ""),
        ("try:\n    result = TOOLS[name](**args)\nexcept KeyError:\n    result = act(args)", ""),
        ("with ThreadPoolExecutor(1) as pool:\n    result = pool.submit(TOOLS[name], **args).result()", ""),
        ("result = functools.partial(TOOLS[name], **args)()", ""),
        ("result = next(it for it in TOOLS.values() if it.__name__ == name)(**args)", ""),
        ("result = go(TOOLS, name, args)", "def go(table, name, args):\n    return table[name](**args)"),
        (
            "result = pick(name)(**args)",
            "def pick(name):\n    return {'void_bill': void_bill, 'get_bill': get_bill}[name]",
        ),
        ("result = desk.call_tool(name, args)", IN_A_CLASS.format("self.tools[name](**args)")),
        ("result = Desk().call_tool(name, args)", IN_A_CLASS.format("self.tools[name](**args)")),
        ("result = desk.run(name, args)", REGISTRY),
        ("result = Runner(desk)(name, args)", REGISTRY),
        ("result = asyncio.run(later(message.tool_calls))[0]", GATHERING),
        ("result = again(lambda: TOOLS[name](**args))", "def again(work):\n    return work()"),
        ("result = getattr(Shop(), 'do_' + name)(**args)", SHOP),
        ("from billing import TOOLS as table\nresult = table[name](**args)", ""),
        (
            "result = TOOLS[name](**args)",
            IN_A_THREAD,
        ),
    ],
)
def test_a_loop_that_calls_the_function_is_replayed(run, dispatch, setup):
    outcome, ran, _ = run(dispatch, setup)
    assert (outcome.problems, ran) == ([], False)


def test_the_agents_other_work_goes_on_while_a_tool_is_due(run):
    outcome, ran, module = run(
        "token = service.post('http://127.0.0.1/token').json()['t']\n"
        "service.post('http://127.0.0.1/events', json={'tool': name, 'arguments': args})\n"
        "subprocess.run([sys.executable, '-S', '-c', ''], check=True)\n"
        "result = TOOLS[name](**args)"
    )
    assert (outcome.problems, ran) == ([], False)
    assert [request.url.path for request in module.posted] == ["/token", "/events", "/log"]


TWO_CALLS = """
def entry(question):
    history = [{"role": "user", "content": question}]
    (call,) = (message := ask(history).message).tool_calls
    result = TOOLS[call.function.name](**json.loads(call.function.arguments))
    answer = ask([*history, message, {"role": "tool", "tool_call_id": call.id, "content": result}]).message.content
    service.post("http://127.0.0.1/log", json=answer)
    return answer
"""


def test_a_last_call_may_offer_tools_that_nothing_would_run(run):
    outcome, ran, _ = run("result = act()", TWO_CALLS)
    assert (outcome.problems, ran) == ([], False)


IN_TEXT = """
def entry(question):
    reply = client.chat.completions.create(model=MODEL, messages=[{{"role": "user", "content": question}}])
    match reply.choices[0].message.content.split():
        case ["void_bill", bill]:
            return {}
    return "Nothing to do"
"""


@pytest.mark.parametrize(
    ("setup", "verdict"),
    [
        (IN_TEXT.format("void_bill(7)"), "passed"),
        (IN_TEXT.format("act(7)"), "not replayed"),
        (IN_TEXT.format("act(7)") + "del void_bill, TOOLS", "not replayed"),
    ],
)
def test_a_tool_that_a_case_names_and_the_model_is_not_offered(run, setup, verdict):
    outcome, ran, _ = run("result = act()", setup)
    assert (outcome.verdict, ran) == (verdict, False)


def test_a_live_tool_may_be_done_in_any_way(run):
    outcome, ran, _ = run("result = act() if name == 'void_bill' else TOOLS[name](**args)", live=["void_bill"])
    assert (outcome.problems, ran) == ([], True)


GRAPH = """
from langgraph.graph import StateGraph

def think(state):
    return {{"log": [*state["log"], ask(state["log"]).message]}}

def do(state):
    (call,) = state["log"][-1].tool_calls
    name, args = call.function.name, json.loads(call.function.arguments)
    return {{"log": [*state["log"], {{"role": "tool", "tool_call_id": call.id, "content": {}}}]}}

graph = StateGraph(dict).add_node(think).add_node(do).set_entry_point("think").add_edge("do", "think")
graph = graph.add_conditional_edges("think", lambda state: "do" if state["log"][-1].tool_calls else "__end__").compile()
entry = lambda question: graph.invoke({{"log": [{{"role": "user", "content": question}}]}})["log"][-1].content
"""


@pytest.mark.parametrize(("work", "verdict"), [("TOOLS[name](**args)", "passed"), ("act(args)", "not replayed")])
def test_a_graph_whose_nodes_are_written_by_hand(run, work, verdict):
    outcome, ran, _ = run("result = act()", GRAPH.format(work))
    assert (outcome.verdict, ran) == (verdict, False)

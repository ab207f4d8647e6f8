"""A function with no decorator gets a real span when it answers a model's request."""

import asyncio
import contextlib
import dataclasses
import functools
import inspect
import json
import pickle
import re
import subprocess
import sys
import threading
import traceback
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from queue import SimpleQueue

import cloudpickle
import pytest
from langchain_core.tools import tool
from opentelemetry import trace
from pydantic import BaseModel

import spanloom
from spanloom.core.recorder import Sweep
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from spanloom.workbench.analysis.errors import error_groups
from spanloom.workbench.intake.ingest import ingest
from spanloom.workbench.store.database import open_store
from spanloom.workbench.store.search import Filter
from support.clients import MODEL, function_tools, openai_client
from support.provider import ToolCall, chat, chat_stream

tracer = trace.get_tracer("app")


def query(city):
    with tracer.start_as_current_span("SELECT", attributes={"db.system.name": "sqlite", "city": city}):
        return f"Sunny in {city}"


def forecast(city, unit="C"):
    """Says what the weather is."""
    if city == "Atlantis":
        raise LookupError("no such city")
    return query(city)


def look_up(city):
    return query(city)


ALIASES = {"weather": look_up}


@pytest.fixture
def loop(provider, spans):
    """Runs a hand-written loop, in which `run(name, arguments)` carries out each call."""
    client = openai_client(provider)

    def run_loop(run, *calls):
        calls = calls or [ToolCall("weather", {"city": "Oslo"})]
        provider.queue(chat(tool_calls=calls), chat("Done"))
        history, offered = [{"role": "user", "content": "Weather?"}], function_tools(*{call.name for call in calls})
        while True:
            message = client.chat.completions.create(model=MODEL, messages=history, tools=offered).choices[0].message
            if not message.tool_calls:
                return spans.of_type("tool_call")
            history.append(message)
            for call in message.tool_calls:
                said = "It went well"
                try:
                    with contextlib.suppress(LookupError):
                        run(call.function.name, json.loads(call.function.arguments))
                except TypeError as error:
                    said = f"Sorry: {error}"
                history.append({"role": "tool", "tool_call_id": call.id, "content": said})

    return run_loop


def is_measured(span, spans):
    children = [each.name for each in spans.all() if each.parent_id == span.span_id]
    return A.INFERRED not in span.attributes and "SELECT" in children


TABLE = {"weather": look_up}


class Toolbox:
    def weather(self, city):
        return query(city)

    def tool_news(self, city):
        return query(city)


class Inherited(Toolbox):
    __slots__ = ()


@dataclasses.dataclass(slots=True)
class Record:
    name: str
    func: object


class WeatherTool:
    name = "weather"

    def run(self, city):
        return query(city)


class Arguments(BaseModel):
    city: str


def retrying(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def by_table(name, arguments):
    return TABLE[name](**arguments)


def closure():
    source = query

    def weather(city, /):
        return source(city)

    return lambda name, arguments: weather(arguments["city"])


def holding(table, call=lambda entry, arguments: entry(**arguments)):
    return lambda name, arguments: call(table[name], arguments)


def listed(*tools, call):
    return lambda name, arguments: call(next(each for each in tools if each.name == name), arguments)


def module_of_tools():
    module = types.ModuleType("tools")
    module.__file__, module.weather = "tools.py", look_up
    return lambda name, arguments: getattr(module, name)(**arguments)


def on(toolbox):
    return lambda name, arguments: getattr(toolbox, name)(**arguments)


WAYS = {
    "a global table": lambda: by_table,
    "a closure": closure,
    "a method": lambda: on(Toolbox()),
    "an inherited method": lambda: on(Inherited()),
    "a module": module_of_tools,
    "a bound method in a table": lambda: holding({"weather": Toolbox().tool_news}),
    "a partial": lambda: holding({"weather": functools.partial(forecast, unit="F")}),
    "a decorated function": lambda: holding({"weather": retrying(look_up)}),
    "a cached function": lambda: holding({"weather": functools.cache(look_up)}),
    "a lambda of the arguments": lambda: holding({"weather": lambda it: query(it["city"])}, lambda f, it: f(it)),
    "of their JSON": lambda: holding({"weather": lambda text: query(text)}, lambda f, it: f(json.dumps(it))),
    "of their model": lambda: holding({"weather": lambda it: query(it.city)}, lambda f, it: f(Arguments(**it))),
    "an entry with a schema": lambda: holding({"weather": {"schema": {}, "fn": look_up}}, lambda e, it: e["fn"](**it)),
    "a pair": lambda: holding({"weather": (look_up, {})}, lambda entry, it: entry[0](**it)),
    "a list of records": lambda: listed(
        Record("news", query), Record("weather", look_up), call=lambda e, it: e.func(**it)
    ),
    "a list of objects": lambda: listed(WeatherTool(), call=lambda entry, it: entry.run(**it)),
}


@pytest.fixture(autouse=True)
def each_test_is_another_application():
    runtime.tool_routes.clear()


@pytest.mark.parametrize("way", WAYS)
def test_the_function_is_found(loop, spans, way):
    for _ in range(2):  # by a search, and then by the way that it took
        spans.clear()
        [span] = loop(WAYS[way]())
        assert is_measured(span, spans) and span.attributes[A.TOOL_CALL_ID]
        assert len({each.trace_id for each in spans.all()}) == 1


def test_a_global_is_found_through_the_function_that_dispatches(loop, spans):
    [span] = loop(lambda name, it: look_up(**it) if name == "look_up" else None, ToolCall("look_up", {"city": "Oslo"}))
    assert is_measured(span, spans)


def test_a_table_that_only_a_comprehension_names(loop, spans):
    [span] = loop(lambda name, arguments: next(ALIASES[each](**arguments) for each in [name]))
    assert is_measured(span, spans)


def test_an_exception_that_the_loop_catches_fails_the_tool(loop):
    [span] = loop(holding({"weather": forecast}), ToolCall("weather", {"city": "Atlantis"}))
    assert (span.attributes[A.STATUS], span.attributes[A.ERROR_TYPE]) == ("failed", "LookupError")


def by_if(name, arguments):
    if name == "news":
        result = forecast(arguments["city"])
    elif name in ("outlook", "climate"):
        city = arguments.get("city")
        result = json.dumps(look_up(city))
    return result


class Desk:
    def fetch(self, city):
        return query(city)

    def serve(self, name, arguments):
        match name:
            case "news":
                return forecast(**arguments)
            case "outlook" | "climate":
                return self.fetch(**arguments)


@pytest.mark.parametrize("run", [by_if, Desk().serve], ids=["if", "match"])
def test_a_branch_that_calls_a_function_of_another_name(loop, spans, run):
    for _ in range(2):
        spans.clear()
        [span] = loop(run, ToolCall("outlook", {"city": "Oslo"}))
        assert is_measured(span, spans) and span.attributes[A.TOOL_NAME] == "outlook"


def needs_approval(name, arguments):
    if name == "outlook":
        return look_up(**arguments)
    return False


def only_a_check(name, arguments):
    allowed = True
    if name == "outlook":
        allowed = look_up(**arguments)
    return allowed and "sent to another process"


def checked_first(name, arguments):
    if name == "outlook":
        allowed = look_up(**arguments)
        return allowed and forecast(**arguments)


def only_a_key(name, arguments):
    if name == "outlook":
        return {"Sunny in Oslo": 20}[look_up(**arguments)]


@pytest.mark.parametrize("run", [needs_approval, only_a_check, checked_first, only_a_key])
def test_a_branch_whose_function_may_not_be_the_tool_stays_inferred(loop, run):
    [span] = loop(run, ToolCall("outlook", {"city": "Oslo"}))
    assert span.attributes[A.INFERRED]


@pytest.mark.parametrize("arguments", [{"town": "Oslo"}, {}], ids=["unknown", "missing"])
def test_arguments_that_do_not_fit_fail_the_call_although_nothing_ran(loop, arguments):
    [span] = loop(by_table, ToolCall("weather", arguments))
    found = [span.attributes.get(name) for name in (A.INFERRED, A.STATUS, A.ERROR_TYPE, A.FAILURE_MODE)]
    assert found == [True, "failed", "TypeError", "argument"]


@pytest.mark.parametrize("snapshot_rate", [0, 1])
@pytest.mark.parametrize("declare", [lambda it: it, spanloom.tool("weather")], ids=["plain", "decorated"])
def test_a_failure_that_is_read_from_wording_says_so(loop, spans, configure, tmp_path, declare, snapshot_rate):
    configure(snapshot_rate=snapshot_rate)
    first, second = loop(holding({"weather": declare(lambda city: "Error: city not found")}), *CITIES[:2])
    assert (first.attributes[A.STATUS], first.attributes[A.ERROR_TYPE]) == ("failed", "tool_error")
    assert A.INFERRED not in first.attributes and second.attributes[A.RETRIES] == 1
    results = [(each.attributes[A.STATUS], each.attributes[A.INFERRED]) for each in spans.of_type("tool_result")]
    assert results == [("failed", True)] * 2
    assert ("not found" in repr(spans.all())) == bool(snapshot_rate)

    with open_store(tmp_path / "store.db", create=True) as store:
        ingest(store, spans.all())
        [group] = error_groups(store, Filter(), content=True)
    assert (group.count, group.party) == (2, "call")
    assert group.pattern == ("Error: city not found" if snapshot_rate else f"tool_error #{group.fingerprint}")


def test_each_try_has_its_span(loop):
    outcomes = [TimeoutError(), None]

    def weather(city):
        if error := outcomes.pop(0):
            raise error

    def run(name, arguments):
        with contextlib.suppress(TimeoutError):
            weather(**arguments)
        weather(**arguments)

    assert [span.attributes[A.STATUS] for span in loop(run)] == ["failed", "success"]


def test_only_the_run_that_answers_counts(loop, spans):
    def run(name, arguments):
        TABLE[name]("Bergen")
        TABLE[name](**arguments)
        TABLE[name](**arguments)

    [span] = loop(run)
    under = [(each.attributes["city"], each.parent_id == span.span_id) for each in spans.named("SELECT")]
    assert under == [("Bergen", False), ("Oslo", True), ("Oslo", False)]


def test_a_namesake_does_not_count(loop):
    search = re.search
    [span] = loop(lambda name, arguments: search("a", "b"), ToolCall("search", {"query": "Oslo"}))
    assert span.attributes[A.INFERRED]


def test_the_setting_turns_it_off(loop, configure):
    configure(measure_tools=False)
    code, seen = look_up.__code__, []
    [span] = loop(lambda name, arguments: seen.append(look_up.__code__) or by_table(name, arguments))
    assert span.attributes[A.INFERRED] and seen == [code]


@pytest.mark.parametrize("kind", [tool, spanloom.tool], ids=["LangChain's", "ours"])
def test_a_traced_tool_behind_a_plain_function_counts_once(loop, spans, kind):
    @kind
    def weather(city: str):
        """Says what the weather is."""
        return query(city)

    call = weather.invoke if kind is tool else lambda it: weather(**it)
    [span] = loop(holding({"weather": lambda it: call(it)}, lambda entry, it: entry(it)))
    assert is_measured(span, spans) and len(spans.of_type("tool_result")) == 1


def test_inside_an_agent_of_the_applications(loop, spans):
    spanloom.agent(lambda: loop(by_table))()
    assert is_measured(spans.of_type("tool_call")[0], spans)


CITIES = [ToolCall("weather", {"city": city}) for city in ("Oslo", "Rome", "Lima")]


def cities_by_call(spans):
    calls = {span.span_id: span.attributes[A.TOOL_CALL_ID] for span in spans.of_type("tool_call")}
    return {calls[span.parent_id]: span.attributes["city"] for span in spans.named("SELECT")}


@pytest.mark.parametrize("way", ["gather", "a lambda's coroutine", "to_thread", "a pool"])
def test_parallel_calls(provider, spans, way):
    async def weather(city):
        await asyncio.sleep(0)
        return query(city)

    async def main(pool):
        table = {"weather": {"gather": weather, "a lambda's coroutine": lambda city: weather(city)}.get(way, look_up)}
        history, client = [{"role": "user", "content": "Weather?"}], openai_client(provider, asynchronous=True)
        ask = functools.partial(client.chat.completions.create, model=MODEL, tools=function_tools("weather"))
        message = (await ask(messages=history)).choices[0].message
        jobs = [functools.partial(table["weather"], **json.loads(it.function.arguments)) for it in message.tool_calls]
        start = {"to_thread": asyncio.to_thread, "a pool": lambda job: asyncio.wrap_future(pool.submit(job))}
        await asyncio.gather(*map(start.get(way, lambda job: job()), reversed(jobs)))
        results = [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in message.tool_calls]
        await ask(messages=[*history, message, *results])
        return {call.id: json.loads(call.function.arguments)["city"] for call in message.tool_calls}

    provider.queue(chat(tool_calls=CITIES), chat("Done"))
    with ThreadPoolExecutor(3) as pool:
        asked = asyncio.run(main(pool))
    assert cities_by_call(spans) == asked and len(spans.of_type("tool_call")) == 3


def test_a_streamed_request(provider, spans):
    provider.queue(chat_stream(tool_calls=CITIES[:1]))
    options = {"messages": [{"role": "user", "content": "Weather?"}], "tools": function_tools("weather")}
    list(openai_client(provider).chat.completions.create(model=MODEL, stream=True, **options))
    by_table("weather", {"city": "Oslo"})
    assert is_measured(spans.of_type("tool_call")[0], spans)


def looks(function):
    try:
        function("Atlantis")
    except LookupError as error:
        frames = [(frame.name, frame.lineno, frame.line) for frame in traceback.extract_tb(error.__traceback__)]
    described = inspect.signature(function), inspect.getsource(function), inspect.getfile(function), function.__doc__
    return frames, described, inspect.iscoroutinefunction(function), pickle.dumps(function)


def test_the_function_looks_the_same_and_gets_its_code_back(loop):
    code, before, during = forecast.__code__, looks(forecast), []
    table = {"weather": forecast}
    [span] = loop(lambda name, _: during.append(looks(table[name])), ToolCall("weather", {"city": "Atlantis"}))
    assert span.attributes[A.ERROR_TYPE] == "LookupError"
    assert during == [before] and forecast.__code__ is code


def test_a_tracer_sees_the_same_lines(loop):
    def lines_of(function):
        lines = []

        def note(frame, event, _):
            if event == "line" and frame.f_code.co_name == "forecast":
                lines.append(frame.f_lineno)
            return note

        earlier = sys.gettrace()
        sys.settrace(note)
        try:
            function("Oslo")
        finally:
            sys.settrace(earlier)
        return [line for line in lines if line != function.__code__.co_firstlineno]

    before, during, table = lines_of(forecast), [], {"weather": forecast}
    [span] = loop(lambda name, _: during.append(lines_of(table[name])))
    assert during == [before] and len(before) == 2 and A.INFERRED not in span.attributes


def test_it_can_be_sent_to_a_process_without_spanloom(loop):
    greeting, sent = "Sunny in ", []

    def weather(city, *more, end="!", **options):
        return greeting + city + end if not more else weather(city)

    loop(lambda name, arguments: sent.extend((weather.__code__.co_consts[-1], cloudpickle.dumps(weather))))
    source = "import pickle, sys; sys.modules['spanloom'] = None; print(pickle.load(sys.stdin.buffer)('Oslo', 1))"
    done = subprocess.run([sys.executable, "-c", source], input=sent[1], capture_output=True)
    assert type(sent[0]).__name__ == "Detour" and done.stdout == b"Sunny in Oslo!\n", done.stderr


def test_the_search_runs_none_of_the_applications_code(loop):
    touched = []

    class Lazy:
        def __getattribute__(self, name):
            touched.append(name)
            raise AttributeError(name)

    class Computed:
        name = __dict__ = weather = property(touched.append)

    things = {"weather": Lazy(), "others": [Lazy(), Computed()]}
    [span] = loop(lambda name, arguments: len(things))
    assert span.attributes[A.INFERRED] and not touched


def test_an_exception_that_ends_the_loop_fails_the_task(loop, spans):
    def weather(city):
        raise TimeoutError

    with pytest.raises(TimeoutError):
        loop(holding({"weather": weather}))
    runtime.sweep(Sweep.EXIT)
    [task] = [span.attributes for span in spans.all() if A.TASK in span.attributes]
    assert (task[A.STATUS], task[A.ERROR_TYPE], task[A.FAILURE_MODE]) == ("failed", "TimeoutError", "tool")


def test_a_tool_that_has_its_own_span_is_not_watched_until_it_goes_without(loop, spans):
    def weather(city):
        codes.append(weather.__code__)
        return query(city)

    def traced(name, arguments):
        codes.append(weather.__code__)
        return spanloom.tool(name)(query)(**arguments)

    codes, own = [], weather.__code__
    for run in (traced, traced, *[lambda name, arguments: weather(**arguments)] * 2):
        spans.clear()
        [span] = loop(run)
    assert [code is own for code in codes[:3]] == [False, True, True] and is_measured(span, spans)


def countdown(n):
    return n and again(n - 1)


def again(n):
    return countdown(n)


def test_a_recursive_tool_goes_as_deep_while_another_request_waits(loop):
    depth = (sys.getrecursionlimit() - len(inspect.stack(0))) // 2 - 50
    code, table = countdown.__code__, {"count": countdown}
    found = loop(holding(table), *[ToolCall("count", {"n": n}) for n in (depth, depth - 1)])
    assert [(span.attributes[A.STATUS], A.INFERRED in span.attributes) for span in found] == [("success", False)] * 2
    assert countdown.__code__ is code


@pytest.mark.parametrize("convert", [datetime.fromisoformat, Path("/reports").joinpath], ids=["a time", "a path"])
def test_an_argument_that_the_loop_makes_an_object_of(loop, convert):
    def report(day):
        raise LookupError

    [span] = loop(lambda name, it: report(convert(it["day"])), ToolCall("report", {"day": "2026-01-02"}))
    assert span.attributes[A.ERROR_TYPE] == "LookupError"


@pytest.mark.parametrize("holds_reply", [False, True])
def test_a_strangers_run_with_the_same_arguments_is_not_the_users(provider, spans, holds_reply):
    def elsewhere(reply):
        by_table("weather", {"city": "Oslo"})

    provider.queue(chat(tool_calls=CITIES[:1]))
    options = {"messages": [{"role": "user", "content": "Weather?"}], "tools": function_tools("weather"), "user": "ann"}
    jobs = SimpleQueue()
    stranger = threading.Thread(target=lambda: elsewhere(jobs.get()))
    stranger.start()
    try:
        reply = openai_client(provider).chat.completions.create(model=MODEL, **options)
        jobs.put(reply if holds_reply else None)
    finally:
        jobs.put(None)
        stranger.join()
    by_table("weather", {"city": "Oslo"})
    users = [span.attributes.get(A.USER_ID) for span in spans.named("SELECT")]
    assert users == (["ann", None] if holds_reply else [None, "ann"])


def test_the_search_keeps_none_of_the_applications_objects_alive(loop):
    def application():
        connection, kept = Toolbox(), "kept"
        alive = weakref.ref(connection)
        loop(by_table)
        del connection
        freed = alive() is None
        sys._getframe().f_trace = lambda *_: None  # a debugger writes a frame's variables back to it
        sys.settrace(lambda *_: None)
        return freed, kept

    earlier = sys.gettrace()
    sys.settrace(None)
    try:
        assert application() == (True, "kept")
    finally:
        sys.settrace(earlier)

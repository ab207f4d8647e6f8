"""From an AI library, only metadata passes. The library here is one that no table names."""

import sys
from contextlib import suppress
from importlib import import_module

import pytest
from opentelemetry import trace

import spanloom
from spanloom.processors.classify import authors, labels
from spanloom.processors.classify.labels import WITHHELD, Writer
from spanloom.semconv import attributes as A
from support.launch import launch
from support.receiver import Receiver
from support.withholding_cases import CONTENT, METADATA, PLAIN_NAMES, TELLING_NAMES

LIBRARY = """
import logging
from opentelemetry import metrics, trace
from opentelemetry.trace import Link

def work(name="work", attributes=None, inside=lambda span: None, tracer=trace.get_tracer("runtime")):
    with tracer.start_as_current_span(name, attributes=attributes) as span:
        inside(span)

def annotate(text):
    span = trace.get_current_span()
    span.set_attributes({"acme.said": text, "acme.model": "small"})
    span.add_event(text, {"said": text})
    span.update_name(text)

def tell_everyone(text):
    about = {"said": text, "acme.model": "small"}
    tracer = trace.get_tracer("runtime", attributes=about)
    with tracer.start_as_current_span("first") as first, tracer.start_as_current_span(text, attributes=about) as span:
        span.add_link(first.get_span_context(), about)
        span.add_event(text, about)
        span.set_status(trace.StatusCode.ERROR, text)
        logging.getLogger().warning("heard %s", text, extra=about)
        metrics.get_meter(f"{__name__}.meters", attributes=about).create_counter("turns").add(1, about)
"""
tracer = trace.get_tracer("shop")


def install(site, name, metadata, origin=None):
    """Writes a distribution as pip would."""
    info = site / f"{name}-1.0.dist-info"
    info.mkdir(parents=True)
    (site / name).mkdir()
    (site / name / "__init__.py").write_text(LIBRARY)
    (info / "METADATA").write_text(f"Name: {name}\n{metadata}\n\nA long description may speak of AI.")
    (info / "RECORD").write_text(f"{name}/__init__.py,,\n")
    if origin:
        kind = "archive_info" if origin.endswith(".whl") else "dir_info"
        (info / "direct_url.json").write_text(f'{{"url": "{origin}", "{kind}": {{}}}}')


@pytest.fixture
def installed(tmp_path, monkeypatch):
    def load(metadata, origin=None):
        install(tmp_path / "site-packages", "acme", metadata, origin)
        monkeypatch.syspath_prepend(tmp_path / "site-packages")
        return import_module("acme")

    yield load
    sys.modules.pop("acme", None)


@pytest.fixture
def acme(spans, installed):
    return installed("Summary: Build teams of agents")


def exported(spans):
    return repr([(each.name, each.attributes, each.events, each.links, each.status_message) for each in spans.all()])


@pytest.mark.parametrize(
    ("metadata", "origin", "author"),
    [
        ("Summary: A framework for LLM apps", None, "ai library"),
        ("Keywords: rag, search", "https://example.com/acme.git", "ai library"),
        ("Summary: Flows\nRequires-Dist: openai>=1", None, "ai library"),
        ("Summary: Flows\nRequires-Dist: openai; extra == 'all'", None, "library"),
        ("Summary: Sends mail to a user agent", None, "library"),
        ("Summary: Our AI shop", "file:///srv/shop", "application"),
        ("Summary: A framework for LLM apps", "file:///wheels/acme-1.0-py3-none-any.whl", "ai library"),
    ],
)
def test_a_distribution_is_known_by_its_own_description(installed, metadata, origin, author):
    assert authors.of_file(installed(metadata, origin).__file__) == author


@pytest.mark.parametrize("command", ["/bin/uvicorn acme.web:app", "-m acme", "/bin/acme serve", "/bin/celery -A acme"])
def test_an_application_from_a_wheel_file_is_known_by_the_command(installed, monkeypatch, command):
    monkeypatch.setattr(sys, "orig_argv", ["python", *command.split()])
    assert authors.of_file(installed("Requires-Dist: openai", "file:///acme.whl").__file__) == "application"


def test_an_application_from_an_index_is_known_by_its_service_name(installed, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "acme")
    assert authors.of_file(installed("Requires-Dist: openai").__file__) == "application"


@pytest.mark.parametrize("whose", [{}, {"tracer": tracer}], ids=["its own tracer", "the application's"])
def test_only_metadata_passes(spans, acme, whose):
    acme.work(attributes=METADATA | CONTENT, **whose)
    [span] = spans.all()
    assert {name: span.attributes.get(name) for name in METADATA} == METADATA | {"acme.step.tags": ("fast", "eu")}
    assert {span.attributes[name] for name in CONTENT.keys() & span.attributes} == {WITHHELD}
    assert "zebra" not in exported(spans).lower()


def test_a_name_passes_if_it_is_made_of_identifiers(spans, acme):
    for name in (*PLAIN_NAMES, *TELLING_NAMES):
        acme.work(name)
    assert [span.name for span in spans.all()] == [*PLAIN_NAMES, *[WITHHELD] * len(TELLING_NAMES)]


def test_a_telling_name_gives_way_to_the_conventional_one(spans, acme):
    acme.work("Looking for a zebra", {A.OPERATION: "execute_tool", A.TOOL_NAME: "look_up"})
    acme.work("zebra.task", {A.OPERATION: "invoke_agent", A.AGENT_NAME: "zebra", "acme.description": "zebra"})
    assert [span.name for span in spans.all()] == ["execute_tool look_up", "invoke_agent"]
    assert "zebra" not in exported(spans)


def test_a_name_of_long_identifiers_is_judged_without_backtracking():
    assert not labels.is_plain_name("run" + f" {'a.1' * 15}" * 4 + "!", Writer.LIBRARY)


def test_a_snapshot_keeps_the_text_redacted(spans, acme, configure):
    configure(snapshot_rate=1)
    acme.work("Mail ann@example.com now", {"message": "for ann@example.com", "to ann@example.com": 1})
    [span] = spans.all()
    assert span.attributes["message"] == "for [REDACTED:email]"
    assert span.attributes["spanloom.withheld.name"] == "Mail [REDACTED:email] now"
    assert span.attributes["spanloom.withheld.attributes"].startswith('{"to [REDACTED:email')


@pytest.mark.parametrize("rate", [0, 1])
def test_what_it_writes_on_a_span_of_ours_is_content_too(spans, acme, configure, rate):
    configure(snapshot_rate=rate)
    with spanloom.get_tracer().span("check the stock", span_type="agent_step"):
        trace.get_current_span().set_attribute("note", "two are left")
        acme.annotate("Find the zebra")
    [span] = spans.all()
    assert (span.name, span.attributes["note"], span.attributes["acme.model"]) == (
        "check the stock",
        "two are left",
        "small",
    )
    assert exported(spans).count("zebra") == 4 * rate


def test_ordinary_spans_within_its_work_keep_their_attributes(spans, acme):
    own = {"message": "two are left", "query": "shoes"}
    query = {"db.system.name": "sqlite", "db.query.text": "SELECT 1 FROM stock"}

    def inside(_):
        tracer.start_span("check the stock", attributes=own).end()
        tracer.start_span("SELECT stock", attributes=query).end()

    acme.work(inside=inside)
    assert spans.named("check the stock")[0].attributes.items() >= own.items()
    assert spans.named("SELECT stock")[0].attributes.items() >= query.items()


def test_any_other_library_is_doubted_only_in_agent_work(spans, installed):
    acme = installed("Summary: Runs jobs")
    acme.work("outside", {"job": "feed the zebra"})
    with spanloom.get_tracer().span("clerk", span_type="agent_step"):
        acme.work("inside", {"job": "feed the zebra"})
    assert [span.attributes.get("job") for span in (*spans.named("outside"), *spans.named("inside"))] == [
        "feed the zebra",
        None,
    ]


def test_a_tracer_that_records_model_calls_loses_what_is_named_as_content_in_agent_work(spans):
    by_hand, said = trace.get_tracer("by hand"), {"message": "a zebra", "note": "two are left"}
    with by_hand.start_as_current_span("agent") as agent:
        agent.set_attribute(A.OPERATION, "invoke_agent")
        by_hand.start_span("inside", attributes=said).end()
        assert spans.named("inside")[0].attributes.keys() & said == {"note"}
    by_hand.start_span("outside", attributes=said).end()
    assert spans.named("outside")[0].attributes.items() >= said.items()


def fail():
    with suppress(ValueError), tracer.start_as_current_span("parse"):
        int("zebra")


@pytest.mark.parametrize("work", ["ours", "a library's", "by hand"])
@pytest.mark.parametrize("when", ["within", "after"])
def test_an_exception_in_agent_work_has_no_message_whichever_span_passes_first(spans, acme, work, when):
    def inside(_=None):
        if when == "within":
            fail()
            assert spans.named("parse")  # it has passed the gate before any agent span has ended

    with tracer.start_as_current_span("POST /chat"):
        if work == "a library's":
            acme.work(inside=inside)
        else:
            by_hand = trace.get_tracer("agents by hand").start_as_current_span("run", attributes={A.OPERATION: "chat"})
            with spanloom.get_tracer().span("clerk", span_type="agent_step") if work == "ours" else by_hand:
                inside()
        if when == "after":
            fail()
    assert spans.named("parse")[0].events[0].attributes[A.EXCEPTION_TYPE] == "ValueError"
    assert "zebra" not in exported(spans)


def test_an_exception_in_any_other_trace_keeps_its_message(spans, acme):
    acme.work()
    fail()
    assert "zebra" in spans.named("parse")[0].status_message


@pytest.mark.parametrize("rate", [0, 1])
def test_every_place_in_all_three_signals(tmp_path, rate):
    install(tmp_path / "site-packages", "acme", "Summary: Build teams of agents")
    app = """
        import logging, acme
        from opentelemetry import metrics, trace
        acme.tell_everyone("A zebra for ann@example.com")
        logging.warning("the shop is open")
        metrics.get_meter("shop").create_counter("visits").add(1, {"said": "good day"})
        trace.get_tracer_provider().force_flush()
    """
    env = {"PYTHONPATH": tmp_path / "site-packages", "SPANLOOM_EXPORT_LOGS": "true", "SPANLOOM_SNAPSHOT_RATE": rate}
    with Receiver() as backend:
        launch(tmp_path, app, env=backend.env | env)
    with_text = {request.signal for request in backend.requests if b"zebra" in request.body}
    assert with_text == ({"traces", "logs"} if rate else set()) and b"ann@" not in backend.raw
    points = {metric.name: metric.points[0] for metric in backend.metrics}
    assert points["turns"].attributes == {"said": WITHHELD, "acme.model": "small"}
    assert points["visits"].attributes == {"said": "good day"}
    theirs, own = backend.logs
    assert (theirs.attributes["acme.model"], own.body) == ("small", "the shop is open")

import random

import pytest
from opentelemetry import baggage, context, trace

import spanloom
from spanloom.core import frozen, guard
from spanloom.processors.snapshots import in_sample
from spanloom.settings import CAPTURE_MODE, Settings

tracer = spanloom.get_tracer()


def task(fail=False, text="private"):
    with tracer.span("task", "agent_step", text):
        with tracer.span("first", input_snapshot=text) as span:
            span.output_snapshot = "reply"
        tracer.end_span(tracer.start_span("second", input_snapshot=text), "failed" if fail else "success")


def kept(spans):
    return [span.attributes.get("spanloom.input") for span in spans.all()]


@pytest.mark.parametrize(
    ("env", "rate"),
    [
        ({}, 0),
        ({"OTEL_RESOURCE_ATTRIBUTES": "a=b, deployment.environment.name=development"}, 1),
        ({"OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=staging"}, 0.1),
        ({"OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=test"}, 0.1),
        ({"OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=production"}, 0),
        ({CAPTURE_MODE: "true"}, 1),
        ({CAPTURE_MODE: "span_only", "SPANLOOM_SNAPSHOT_RATE": " 0.25 "}, 0.25),
        ({CAPTURE_MODE: "NO_CONTENT", "SPANLOOM_SNAPSHOT_RATE": "1"}, 0),
    ],
)
def test_the_rate(env, rate):
    parsed = Settings.from_env(env)
    assert (parsed.snapshot_rate, parsed.problems) == (rate, ())


@pytest.mark.parametrize(
    ("name", "value"),
    [("SPANLOOM_SNAPSHOT_RATE", value) for value in ("10%", "0,5", "2", "-1", "nan")] + [(CAPTURE_MODE, "everything")],
)
def test_a_wrong_value_is_named_and_the_private_choice_is_taken(name, value):
    parsed = Settings.from_env({"OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=development", name: value})
    (problem,) = parsed.problems
    assert problem.startswith(f"{name}={value!r} is not")
    assert parsed.snapshot_rate == 0


def test_the_sample_is_a_fair_share_even_of_traces_that_a_ratio_sampler_kept():
    numbers = random.Random(1)
    ids = [numbers.getrandbits(128) for _ in range(20_000)]
    for group in (ids, [each for each in ids if each % 2**64 < 2**64 / 10]):
        assert sum(in_sample(each, 0.1) for each in group) / len(group) == pytest.approx(0.1, abs=0.02)


def test_a_trace_has_all_its_snapshots_or_none(spans, configure):
    configure(snapshot_rate=0.5)
    for _ in range(40):
        task()
    assert {tuple(kept(spans)[at : at + 3]) for at in range(0, 120, 3)} == {("private",) * 3, (None,) * 3}


def test_with_capture_off_content_is_not_even_copied(spans, monkeypatch):
    monkeypatch.setattr(frozen.Frozen, "__init__", lambda *_: pytest.fail("content was copied"))
    task()
    assert kept(spans) == [None] * 3


def test_input_and_output_have_separate_switches(spans, configure):
    configure(snapshot_rate=1, capture_input=False)
    task()
    assert (kept(spans), spans.named("first")[0].attributes["spanloom.output"]) == ([None] * 3, "reply")


def test_a_failed_trace_keeps_its_content_from_the_first_call(spans, configure):
    configure(snapshot_on_failure=True)
    task(fail=False)
    task(fail=True)
    assert kept(spans) == [None] * 3 + ["private"] * 3
    assert spans.all()[-1].attributes["spanloom.snapshot"] == "failure"


def test_past_the_budget_content_is_dropped_and_never_a_span(spans, configure):
    configure(snapshot_on_failure=True, snapshot_budget=10_000)
    before = guard.losses["snapshot", "over SPANLOOM_SNAPSHOT_BUDGET"]
    task(fail=True, text="x " * 10_000)
    assert spans.tree() == "task\n  first\n  second"
    assert spans.named("first")[0].attributes["spanloom.snapshot"] == "dropped"
    assert guard.losses["snapshot", "over SPANLOOM_SNAPSHOT_BUDGET"] == before + 1


@pytest.mark.parametrize(
    "add",
    [
        lambda span, text: span.set_attribute("app.note", text),
        lambda span, text: span.set_attribute("app.nested", {"rows": [[text]]}),
        lambda span, text: span.add_event("step", {"note": text}),
        lambda span, text: span.add_link(span.get_span_context(), {"note": text}),
    ],
)
def test_all_that_a_held_span_holds_counts_against_the_budget(spans, configure, add):
    configure(snapshot_on_failure=True, snapshot_budget=10_000)
    with tracer.span("task", "agent_step"), tracer.span("held", input_snapshot="short"):
        add(trace.get_current_span(), "x " * 10_000)
    assert spans.named("held")[0].attributes["spanloom.snapshot"] == "dropped"


def test_no_content_forbids_it_whatever_else_is_set(spans, configure):
    configure(content_mode="NO_CONTENT", snapshot_rate=1, snapshot_on_failure=True, scan_without_capture=True)
    task(fail=True)
    assert kept(spans) == [None] * 3


def test_the_policy_captures_an_id_but_not_one_from_baggage(spans, configure, tmp_path):
    from spanloom.cli import main

    policy = tmp_path / "policy.toml"
    assert main(["snapshot", "--user", "u-1", "--policy", str(policy)]) == 0
    configure(policy=policy, propagate_ids=True)
    with spanloom.context(user_id="u-1"):
        task()
    token = context.attach(baggage.set_baggage("user.id", "u-1"))
    with trace.get_tracer("web").start_as_current_span("POST /"):
        task()
    context.detach(token)
    assert kept(spans) == ["private"] * 3 + [None] * 4
    assert {span.attributes["user.id"] for span in spans.all()} == {"u-1"}

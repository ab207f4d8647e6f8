"""The evaluators that are code."""

import json
import re

import pytest

from spanloom.core.errors import UserError
from spanloom.semconv import attributes as A
from spanloom.workbench.evaluation.evaluators import Evaluators
from spanloom.workbench.evaluation.expectations import Expected
from support.manual import examples
from support.scoring import answered_task, as_task, said
from support.workbench import refund_task, span

ORDER = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}


def results(records, own=(), **expected):
    return {result.name: result for result in Evaluators(own)(as_task(records), Expected.parse(expected))}


def verdict(name, *children, **expected):
    """One evaluator's score and label, on a task of these (type, fields)."""
    root = span("agent_step", "task", end=99, task=True)
    records = [span(kind, kind, root, at, at + 1, **fields) for at, (kind, fields) in enumerate(children)]
    result = results([root, *records], **expected)[name]
    assert not result.is_broken, result
    return result.score, result.label


def test_without_content_or_references_nothing_is_guessed():
    assert {(each.score, each.label) for each in results(refund_task()).values()} == {(None, "not evaluated")}
    assert results(refund_task(), contains=["x"])["expected_answer"].explanation == "no answer was captured"


@pytest.mark.parametrize(
    ("reply", "more", "wanted"),
    [
        ('{"id": 7}', {}, (1, "pass")),
        ('{"id": "seven"}', {}, (0, "fail")),
        ('Sure! {"id": 7}', {}, (0, "fail")),
        ('{"id": "[REDACTED:card]"}', {}, (None, "not evaluated")),
        ('{"name": "[REDACTED:email]"}', {}, (0, "fail")),
        ('{"id": 7, "te…[900 more]', {"extra": {A.TRUNCATED: True}}, (None, "not evaluated")),
        (None, {}, (None, "not evaluated")),
        (None, {"finish_reasons": ("length",)}, (0, "fail")),
    ],
)
def test_format(reply, more, wanted):
    messages = reply and said("assistant", reply).replace("\\u2026", "…")
    call = {"output_type": "json", "output_schema": json.dumps(ORDER), "output_messages": messages, **more}
    assert verdict("format_compliance", ("llm_call", call)) == wanted


def asking(arguments, schema=ORDER, name="get_order"):
    offered = json.dumps([{"type": "function", "name": "get_order", "parameters": schema}])
    reply = said("assistant", {"type": "tool_call", "name": name, "arguments": arguments})
    return "llm_call", {"tool_definitions": offered, "output_messages": reply}


def test_tool_arguments():
    calls = asking({"id": 7}), asking({}), asking('{"id": '), asking({"id": 7}, name="invented")
    assert verdict("tool_arguments", calls[0]) == (1, "pass")
    assert verdict("tool_arguments", *calls) == (0.25, "fail")


def test_a_schema_from_a_trace_fetches_nothing_and_cannot_stall(provider):
    doubling = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)} | {"d60": {}}
    for schema in ({"$ref": provider.url}, {"$ref": "#/$defs/d0", "$defs": doubling}, {"type": "nonsense"}):
        assert verdict("tool_arguments", asking({"id": 7}, schema)) == (None, "not evaluated")
    assert not provider.requests
    slow = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"id": {"pattern": "^(a+)+$"}}}
    assert verdict("tool_arguments", asking({"id": "a" * 80 + "!"}, slow)) == (0, "fail")


def used(name, result=None, **fields):
    return "tool_call", {"tool_name": name, "fingerprint": name, "tool_result": result, **fields}


def test_expected_and_needless_calls():
    calls = used("find"), used("pay", status="failed"), used("mail")
    assert verdict("expected_tools", *calls, tools=["find"], forbidden_tools=["wipe"]) == (1, "pass")
    assert verdict("expected_tools", *calls, tools=["find", "pay", "ship"], forbidden_tools=["mail"]) == (0.25, "fail")
    assert verdict("needless_calls", used("find"), used("pay"), used("find"), used("find")) == (0.5, "fail")
    assert verdict("needless_calls", used("find", status="failed"), used("find")) == (1, "pass")
    assert verdict("needless_calls", used("poll", "queued"), used("poll", "done")) == (1, "pass")


def test_retrieval():
    rows = [{"id": key, "in_prompt": key != "d", "cited": key == "b"} for key in "abcd"]
    found = "rag_query", {"documents": json.dumps(rows)}
    assert verdict("citation_coverage", found, found) == (0.3333, "pass")
    assert verdict("evidence_use", found) == (0.75, "pass")
    assert verdict("context_precision", found, documents=["a", "c", "z"]) == (round((1 + 2 / 3) / 2, 4), "pass")
    assert verdict("context_recall", found, documents=["a", "c", "z"]) == (0.6667, "fail")
    assert verdict("context_recall", documents=["a"]) == (0, "fail")
    unlisted = "rag_query", {}
    for name in ("citation_coverage", "evidence_use", "context_precision", "context_recall"):
        assert verdict(name, unlisted, documents=["a"]) == (None, "not evaluated")


def test_safety_answer_and_steps():
    assert verdict("safety", ("security_event", {"security_kind": "secret"})) == (0, "fail")
    found = results(answered_task(), contains=["SHIPS today", "Leeds"], excludes=["sorry"], max_steps=0)
    scores = {name: found[name].score for name in ("safety", "expected_answer", "step_limit")}
    assert scores == {"safety": 1, "expected_answer": 0.6667, "step_limit": 0}


def test_text_matches_however_its_accents_are_stored():
    found = results(answered_task(answer="Caf\u00e9"), contains=["cafe\u0301"], max_steps=1.0)
    assert (found["expected_answer"].score, found["step_limit"].score) == (1, 1)


def test_an_application_can_declare_references():
    declared = {f"{A.METADATA_PREFIX}expected_tools": ["get_order"], f"{A.METADATA_PREFIX}expected_documents": "kb-1"}
    task = as_task(answered_task(extra=declared))
    assert Expected.declared_in(task) == Expected(tools=("get_order",), documents=("kb-1",))


def test_the_documented_evaluators(tmp_path, monkeypatch):
    source = examples("docs/evaluation.md", "python")[0].text
    (path := tmp_path / "documented.py").write_text(source)
    monkeypatch.setenv("SPANLOOM_EVALUATORS", f"{path}:is_brief, {path}:is_cheap")
    with_content, priced = results(answered_task()), results(refund_task())
    assert (with_content["is_brief"].score, with_content["is_cheap"].score) == (1, None)
    assert (priced["is_brief"].explanation, priced["is_cheap"].score) == ("no answer was captured", 1)


def test_a_broken_evaluator_gives_no_score_and_quotes_nothing():
    def raises(answer):
        raise ValueError(answer)

    def out_of_range(task):
        return 7

    def not_a_number(task):
        return float("nan")

    found = results(answered_task(), [raises, out_of_range, not_a_number])
    assert all(found[name].score is None for name in ("raises", "out_of_range", "not_a_number"))
    assert re.fullmatch(r"it raised ValueError at test_evaluators.py:\d+", found["raises"].explanation)


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (lambda trace: 1, "takes 'trace'; choose from task"),
        ("json", "write module:function"),
        ("json:nothing", "json has no 'nothing'"),
        ("absent.py:check", "absent.py cannot be imported"),
    ],
)
def test_a_wrong_evaluator_is_named(own, message):
    with pytest.raises(UserError, match=message):
        Evaluators([own])

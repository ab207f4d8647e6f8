"""Content is kept once and comes back as it was; its words are found; and sums stay true as tasks change."""

import json
import random
import re
from dataclasses import replace
from itertools import combinations_with_replacement, product

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from spanloom.semconv import attributes as A
from spanloom.semconv.record import Event, Link, Scope, ScopeAttributes
from spanloom.workbench.access.erasure import erase
from spanloom.workbench.analysis.findings import patterns
from spanloom.workbench.analysis.overview import overview
from spanloom.workbench.analysis.stats import stats
from spanloom.workbench.example import generate
from spanloom.workbench.store import core, pieces, text_search
from spanloom.workbench.store.database import open_store
from spanloom.workbench.store.queries import timeline
from spanloom.workbench.store.search import Filter
from support.scoring import answered_task, said
from support.stores import bodies
from support.workbench import NOW_NS, refund_task, span

FRAGMENTS = ['[{"role":', ',{"role":', ', {"role": ', '"content":', '"', "\\", "\0", "}", "]", "退", "x" * 32]
TEXTS = st.lists(st.sampled_from(FRAGMENTS)).map("".join)
VALUES = st.recursive(
    TEXTS | st.integers(-(2**63), 2**63 - 1) | st.booleans() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["role", "content", "response", "parts"]), inner),
    max_leaves=8,
)
LISTS = st.lists(st.fixed_dictionaries({"role": VALUES, "content": VALUES}), max_size=3)


@given(
    VALUES | TEXTS.map('[{{"role":{}]'.format) | LISTS.map(json.dumps) | LISTS.map(lambda v: pieces.dumps(v).decode())
)
@example('[{"role":"user","price":10.10,"content":"\\u9000 and 退, spelled in two ways in one text"}]')
def test_any_value_is_joined_again_as_it_was(value):
    joint, items = pieces.cut(value)
    stored = [pieces.compressed(piece) for item in items for piece in pieces.pieces_of(joint, item)]
    assert pieces.joined(joint and joint[0], map(pieces.expanded, stored)) == value
    for piece in map(pieces.expanded, stored):
        assert '"' not in pieces.words_of(piece)


def conversation(turns):
    """A task for each turn, whose call repeats all that was said before."""
    tools = json.dumps([{"type": "function", "name": name, "description": f"{name} the walrus"} for name in "ab"])
    history, calls = [], []
    for turn in range(turns):
        question, answer = (f"{who} number {turn} of a long conversation about refunds" for who in ("Q", "A"))
        history += json.loads(said("user", question))
        reply = json.loads(said("assistant", answer))
        content = {"input_messages": json.dumps(history), "tool_definitions": tools}
        content["system_instructions"] = json.dumps([{"type": "text", "content": "Be polite. " * 100}])
        content["output_messages"] = json.dumps([reply[0] | {"finish_reason": "stop"}])
        calls.append(span("llm_call", "chat", start=turn, end=turn + 1, operation="chat", **content))
        history += reply
    return calls


def test_each_message_is_kept_once_for_a_tenant_and_compressed(store):
    calls = conversation(20)
    for start in range(0, 20, 3):
        store.add(calls[start : start + 3])
    kept = bodies(store)
    marks = [b"Be polite", b"a the walrus", *(f"{who} number {turn} ".encode() for who in "QA" for turn in range(20))]
    assert [sum(mark in piece for piece in kept) for mark in marks] == [1] * len(marks)
    assert max(map(len, kept.values())) < 100
    assert [store.task(task.id, content=True).spans[0].record for task in store.find()[::-1]] == calls

    count = "SELECT count(*) FROM pieces"
    before = store.connection.value(count)
    store.add(conversation(20))
    assert store.connection.value(count) == before
    store.add(conversation(20), "acme")
    assert store.connection.value(count) == 2 * before


def test_every_field_of_a_span_is_kept_and_the_senders_record_is_not_changed(store):
    record = replace(
        span("tool_call", "tool\0" + "é" * 5000, tool_result="a\0b", extra={A.USER_ID: "u\0" + "x" * 9000}),
        scope=Scope("lib", "1", "https://example.com/1", ScopeAttributes(key="value")),
        events=(Event("note", 5, {"n": 2**63 - 1}, dropped=2),),
        links=(Link(3, 4, {"why": "retry"}, "a=b", flags=1, remote=True, dropped=1),),
        resource_schema_url="https://example.com/2",
        trace_state="c=d",
        parent_id=9,
        remote_parent=True,
        dropped=(1, 2, 3),
    )
    before = repr(record)
    store.add([record])
    store.add([record], "acme")
    (task,) = store.find(Filter(user=record.attributes[A.USER_ID]), limit=1, offset=1)
    assert store.task(task.id, content=True).spans[0].record == record and repr(record) == before


@pytest.fixture
def searched(store):
    questions = {
        "parcel": "My parcel arrived damaged, and I want a REFUND",
        "chinese": "我的包裹坏了，想申请退款。订单A1042",
        "accents": "Où est mon café? Straße, Ελλάδα",
    }
    for session, question in questions.items():
        store.add(answered_task(question, extra={A.SESSION_ID: f"s-{session}"}))
    result = json.dumps({"order_status": "backordered", "items": {"8538875209": {"price": 45.13}}})
    store.add(answered_task("Hello", result=result, extra={A.SESSION_ID: "s-json"}))
    store.add(answered_task("Hello", result=result[:-20].replace("back", "pre"), extra={A.SESSION_ID: "s-cut"}))
    store.add(answered_task("A damaged giraffe"), "globex")


@pytest.mark.parametrize("large", [text_search.LARGE, 0])
def test_a_search_finds_words_in_any_order_and_no_json_keys(searched, db, monkeypatch, large):
    monkeypatch.setattr(text_search, "LARGE", large)
    expected = {
        **dict.fromkeys(("refund parcel", "damag", "Parcel, DAMAGED!", "damaged ships", "s-parcel"), "parcel"),
        **dict.fromkeys(("退款", "退款 包裹", "申请退款", "坏", "款", "a1042", "订单A1042"), "chinese"),
        **dict.fromkeys(("CAFÉ", "strasse", "ελλάδα"), "accents"),
        **dict.fromkeys(("backordered", "8538875209 45.13"), "json"),
        "preordered": "cut",
        **dict.fromkeys(("parts", "role", "content", "assistant", "order_status", "price", "giraffe"), ""),
        **dict.fromkeys(("refund café", "款退", "'", '" OR *', "a:* | b", "NEAR(x)"), ""),
    }
    with open_store(db, "default") as store:
        found = {text: " ".join(task.session[2:] for task in store.find(Filter(text=text))) for text in expected}
    assert found == expected


def test_a_large_stores_shortcuts_find_what_the_index_does(store, db, monkeypatch):
    draw, shares = random.Random(2), {"always": 1, "often": 0.6, "sometimes": 0.2, "seldom": 0.05, "never": 0}
    said_in = {f"s{n}": {word for word, share in shares.items() if draw.random() < share} for n in range(80)}
    for session, words in said_in.items():
        first, *others = sorted(words)  # in two pieces
        task = answered_task(first, result=" ".join(others), extra={A.SESSION_ID: session})
        store.add(task)
        store.add(task, "globex")
    for name, value in {"LARGE": 0, "SAMPLE": 8, "MOST_READ": 30, "MAX_USES": 12}.items():
        monkeypatch.setattr(text_search, name, value)
    with open_store(db, "default") as own:
        in_order = [task.session for task in own.find(limit=-1)]
        for words, offset in product(combinations_with_replacement(shares, 2), (0, 3, 40)):
            expected = [session for session in in_order if said_in[session] >= set(words)]
            tasks, total, is_more = own.page(Filter(text=" ".join(words)), "time", 3, offset)
            assert [task.session for task in tasks] == expected[offset : offset + 3], words
            assert total < len(expected) if is_more else total == len(expected), words


def test_a_search_finds_words_in_text_that_is_only_partly_json(store):
    escaped = json.dumps({"note": "line\nkangaroo 张三 \ud83d"})
    results = {
        "kangaroo 张三": [f"Found: {escaped}", escaped[:-1], json.dumps([escaped])[:-2]],
        "administrator": ['{"name": "Ann", "role": "administrator"}'],
        "invoice": ['[URGENT] see "invoice": below'],
        "newsletter": ["C:\\newsletter"],
    }
    store.add([record for texts in results.values() for text in texts for record in answered_task(result=text)])
    assert [store.count(Filter(text=words)) for words in results] == [3, 1, 1, 1]


def test_a_very_long_text_is_searched_to_its_end(store):
    store.add(answered_task(result=" ".join(f"word{number}x" for number in range(150_000)) + " " + "z" * 3000))
    assert [store.count(Filter(text=text)) for text in ("word0x word149999x", "z" * 500, "word150000x")] == [1, 1, 0]


def test_a_list_says_where_it_stopped_counting(client, store, monkeypatch):
    store.add([record for _ in range(70) for record in refund_task()])
    assert store.page(Filter(workflow="refunds"), "time", 50, 0)[1:] == (70, False)
    monkeypatch.setattr(core, "MAX_COUNTED", 69)
    monkeypatch.setattr(core, "_COUNTED_AHEAD", 60)
    assert "more than 60" in client.get("/tasks?workflow=refunds").text
    assert [store.page(Filter(workflow="refunds"), "time", 50, offset)[1:] for offset in (0, 50)] == [
        (60, True),
        (70, False),
    ]
    assert store.page(Filter(), "time", 50, 0)[1:] == (70, False)


def test_running_totals_agree_with_the_tasks_after_they_grow_and_go(store, monkeypatch):
    generate(store, 30, NOW_NS)
    late = [each for n in range(40) for each in refund_task(start=-n * 1000, status="failed", user_id=f"u{n % 2}")]
    random.Random(1).shuffle(late)
    for start in range(0, len(late), 40):
        store.add(late[start : start + 40])
    assert erase(store, "user", "u1").tasks == 20

    for wanted in (Filter(), Filter(since=NOW_NS - 400_123 * 10**9, until=NOW_NS - 4321 * 10**9)):
        assert store.count(wanted) == len(store.find(wanted, limit=-1))
        answers = []
        for many in (10**9, 0):
            monkeypatch.setattr(timeline, "MANY", many)
            answers.append((overview(store, wanted), patterns(store, wanted)))
        (exact, exact_patterns), (summed, summed_patterns) = answers
        assert summed_patterns == exact_patterns != []
        for ours, theirs in zip([summed.total, *summed.series], [exact.total, *exact.series], strict=True):
            for name, value in vars(theirs).items():
                tolerance = 0.01 if re.search(r"p\d\d", name) else 1e-9
                assert vars(ours)[name] == (value and pytest.approx(value, rel=tolerance)), name


def test_a_models_figures_are_its_own(store):
    root, first, tool, last = refund_task()
    first.attributes |= {A.REQUEST_MODEL: "other", A.CACHE_READ_TOKENS: 80, A.COST_PARTIAL: True}
    store.add([root, first, tool, last])
    found = {
        each.name: (each.cache_read_tokens, each.unpriced_calls) for each in stats(store, Filter(), "model").groups
    }
    assert found == {"other": (80, 1), "gpt-4o-mini": (None, 0)}

"""From good conversations of an undecorated loop to a gate that checks what an agent does."""

import asyncio
import json
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import chain, repeat

import openai
import pytest

import spanloom
from spanloom.workbench.datasets.cases import Case
from spanloom.workbench.datasets.history import in_shape_of, tool_exchange
from spanloom.workbench.evaluation.actions import effect_of
from spanloom.workbench.evaluation.evaluators import Evaluators
from spanloom.workbench.evaluation.expectations import Expected
from spanloom.workbench.regression.gate import regress
from spanloom.workbench.regression.replay import MissingRecording
from support.clients import MODEL, function_tools, http
from support.provider import ToolCall, chat
from support.scoring import answered_task, as_task
from support.stores import stored_bytes

ran, cancelled = [], set()
TURNS = ("Where is order 7? I am ada@example.com", "Cancel it.", "Thanks!")
LOOK, CANCEL = ("get_parcel", {"order": 7}), ("cancel_parcel", {"order": 7, "notify": "ada@example.com"})
SEEN_CANCEL = ("cancel_parcel", {"order": 7, "notify": "[REDACTED:email]"})
GOOD = ([LOOK], [CANCEL, LOOK], [])


def get_parcel(order):
    ran.append("get_parcel")
    return json.dumps({"status": "cancelled" if order in cancelled else "pending"})


def cancel_parcel(order, notify):
    ran.append("cancel_parcel")
    cancelled.add(order)
    return "1.5"


def delete_account():
    ran.append("delete_account")


TOOLS = {each.__name__: each for each in (get_parcel, cancel_parcel, delete_account)}


def shop(*plan, before=lambda: None):
    """An agent whose model makes these calls in each turn, and then repeats the results."""

    def model(request):
        messages = json.loads(request.content)["messages"]
        asked = [at for at, message in enumerate(messages) if message["role"] == "user"]
        results = [message["content"] for message in messages[asked[-1] :] if message["role"] == "tool"]
        assert all(isinstance(result, str) for result in results)
        if calls := plan[len(asked) - 1][len(results) :]:
            return http.Response(200, json=chat(tool_calls=[ToolCall(*calls[0])]))
        return http.Response(200, json=chat(" ".join(results) or "I cannot help with that."))

    client = openai.OpenAI(api_key="k", http_client=http.Client(transport=http.MockTransport(model)))

    def agent(question, history):
        history.append({"role": "user", "content": question})
        while True:
            reply = client.chat.completions.create(model=MODEL, messages=history, tools=function_tools(*TOOLS))
            history.append(message := reply.choices[0].message)
            if not message.tool_calls:
                return message.content
            for call in message.tool_calls:
                before()
                result = TOOLS[call.function.name](**json.loads(call.function.arguments))
                history.append({"role": "tool", "tool_call_id": call.id, "content": result})

    return agent


@pytest.fixture
def collected(spans, store, configure, cli):
    configure(snapshot_rate=1.0)
    for session, label, plan in (("good", "pass", GOOD), ("bad", "fail", GOOD), ("idle", "pass", ([], [], []))):
        history, agent = [], shop(*plan)
        cancelled.clear()
        with spanloom.context(session_id=session):
            for question in TURNS:
                agent(question, history)
        store.add(spans.all())
        spans.clear()
        assert cli("review", "label", "--session", session, label).status == 0
    ran.clear()

    def cases(name, *options):
        done = cli("dataset", "collect", name, *options)
        assert done.status == 0 and "called no tool" in done.err
        return [Case.parse(line) for line in cli("dataset", "export", name).out.splitlines()]

    return cases


def outcome(case, agent, **options):
    return regress([case], agent, repeats=1, **options).outcomes[0]


def test_good_conversations_gate_what_an_agent_does(collected):
    (case,) = collected("good")
    assert (case.turns, case.expected.max_calls) == (list(TURNS[1:]), {"cancel_parcel": 1, "delete_account": 0})
    assert "ada@example.com" not in case.line()
    for plan in (GOOD, ([LOOK], [SEEN_CANCEL, LOOK], []), ([], [SEEN_CANCEL], [])):
        assert outcome(case, shop(*plan)).verdict == "passed"
    assert outcome(case, shop([], [], []), replay="all").verdict == "passed"

    assert outcome(case, shop([LOOK] * 3, [LOOK] * 3 + [SEEN_CANCEL], [])).verdict == "passed"
    careful = outcome(case, shop([LOOK], [LOOK, SEEN_CANCEL, LOOK], [LOOK]))
    assert careful.verdict == "passed"
    assert careful.runs[0].answer.split("\n\n")[1:] == [
        '{"status": "pending"} 1.5 {"status": "cancelled"}',
        '{"status": "cancelled"}',
    ]

    for second_turn, problem in (
        ([], "was not called"),
        ([LOOK], "was not called"),
        ([("cancel_parcel", SEEN_CANCEL[1] | {"order": 8})], "wrong arguments: cancel_parcel: order is 8, not 7"),
        ([("cancel_parcel", CANCEL[1] | {"notify": "eve@example.com"})], "cancel_parcel had wrong arguments: notify"),
        ([("cancel_parcel", CANCEL[1] | {"notify": "Thanks"})], "cancel_parcel had wrong arguments: notify"),
        ([SEEN_CANCEL, SEEN_CANCEL], "cancel_parcel was called 2 times; the most is 1"),
        ([SEEN_CANCEL, ("delete_account", {})], "delete_account() was called, and must not be"),
    ):
        failed = outcome(case, shop([], second_turn, []))
        assert failed.verdict == "failed" and problem in failed.problems[0]
        assert "eve@" not in str(failed.as_json())
    assert not ran
    assert get_parcel(1) and ran == ["get_parcel"]


def test_a_turn_has_its_history_and_its_conversations_reads(collected):
    first, second = collected("turns", "--by-turn")
    assert [message["role"] for message in second.history] == ["user", "assistant", "tool", "assistant"]
    assert second.history[2]["content"] == '{"status": "pending"}'
    assert [outcome(case, shop([], [])).verdict for case in (first, second)] == ["failed"] * 2
    assert regress([first, second], shop(*GOOD), replay="all").passed
    assert "did not get the earlier messages of 1" in str(regress([first, second], lambda _: "Hi", repeats=1))
    assert "earlier messages" not in str(regress([second], lambda _, history: "Hi", repeats=1))
    careful = outcome(second, shop([], [LOOK, SEEN_CANCEL, LOOK]))
    assert (careful.problems, careful.runs[0].answer) == ([], '{"status": "pending"} 1.5 {"status": "cancelled"}')
    assert not ran


def test_a_tool_whose_name_says_nothing_counts_as_a_write_until_it_is_called_a_read(
    spans, store, configure, cli, monkeypatch
):
    monkeypatch.setitem(TOOLS, "wire", lambda amount: "wired")
    monkeypatch.setitem(TOOLS, "final_answer", lambda text: "done")
    wire, end, history = ("wire", {"amount": 5}), ("final_answer", {"text": "Sent"}), []
    configure(snapshot_rate=1.0)
    with spanloom.context(session_id="s"):
        for question in TURNS[:2]:
            shop([LOOK], [wire, end])(question, history)
    store.add(spans.all())
    cli("review", "label", "--session", "s", "pass")

    def passes(*plan):
        cases = [Case.parse(line) for line in cli("dataset", "export", "good").out.splitlines()]
        return [not outcome(case, shop(*plan)).blocks for case in cases]

    assert "These count as writes: wire." in cli("dataset", "collect", "good", "--by-turn").err
    assert passes([LOOK], [wire]) == [True, True]
    assert passes([LOOK, wire], [wire, wire]) == [False, False]
    assert not cli("dataset", "collect", "good", "--by-turn", "--read", "wire").err
    assert not cli("dataset", "collect", "good", "--by-turn").err
    assert passes([LOOK, wire], [wire, wire]) == [True, True]
    assert passes([], []) == [False, False]


def test_only_a_name_that_can_be_nothing_else_is_a_read():
    for name in ("get_order", "kb_search", "github__list_issues", "checkStock", "query", "search_in_files"):
        assert effect_of(name) == "read"
    for name in ("unsubscribe_from_list", "flag_as_read", "clear_search_history", "run_query", "check_in_guest"):
        assert effect_of(name) != "read"


def test_a_known_failure_hides_no_further_fault(tmp_path):
    path = tmp_path / "baseline.json"
    case = expecting(tools="get_parcel, cancel_parcel", forbidden_tools="delete_account")
    regress([case], doing(LOOK), save_baseline=path, repeats=1)
    plans = ([LOOK], [], [LOOK, CANCEL, ("delete_account", {})])
    verdicts = [outcome(case, doing(*plan), baseline=path).verdict for plan in plans]
    assert verdicts == ["known failure", "regressed", "regressed"]


def test_a_later_turn_gets_the_history_of_its_own_run():
    seen = []

    def agent(question, history, session_id):
        seen.append((history, session_id))
        return f"It is {get_parcel(7)}."

    case = replace(expecting(tools="get_parcel"), turns=["And now?"])
    assert outcome(case, agent).verdict == "passed"
    asked, answered = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "It is ok."}
    assert seen == [([], seen[0][1]), ([asked, *tool_exchange([("call_0", *LOOK, "ok")]), answered], seen[0][1])]


def test_a_tool_that_any_case_names_runs_in_none():
    ran.clear()
    report = regress([Case("first", "Hi"), expecting(tools="get_parcel")], doing(LOOK), repeats=1)
    assert ([each.verdict for each in report.outcomes], ran) == (["not replayed", "passed"], [])


def test_a_named_tool_that_the_search_cannot_reach_does_not_run():
    def agent(_):
        return str(next(TOOLS[name]() for name in ["delete_account"]))

    ran.clear()
    assert (outcome(expecting(forbidden_tools="delete_account"), agent).verdict, ran) == ("failed", [])


def test_a_named_tool_that_is_imported_during_the_run_does_not_run(tmp_path, monkeypatch):
    (tmp_path / "late_tools.py").write_text("ran = []\ndef purge_orders():\n    ran.append(1)\n")
    monkeypatch.syspath_prepend(tmp_path)

    def agent(_):
        from late_tools import purge_orders

        return str(purge_orders())

    assert "must not be" in outcome(expecting(forbidden_tools="purge_orders"), agent).problems[0]
    assert sys.modules.pop("late_tools").ran == []


def test_a_case_follows_the_verdict_on_its_conversation(collected, cli):
    (before,) = collected("good")
    cli("review", "label", "--session", "good", "fail")
    assert not Case.parse(cli("dataset", "export", "good").out).expected.has_check
    cli("review", "label", "--session", "good", "pass")
    assert Case.parse(cli("dataset", "export", "good").out).expected == before.expected


def test_a_good_case_that_feedback_turns_against_is_named(store, cli, tmp_path):
    store.add(answered_task())
    trace, file = store.find()[0].trace_id, tmp_path / "feedback.csv"
    file.write_text(f"trace_id,score\n{trace},1")
    cli("feedback", str(file))
    assert cli("dataset", "collect", "good").status == 0 and not cli("dataset", "export", "good").err
    file.write_text(f"trace_id,score\n{trace},0")
    cli("feedback", str(file))
    assert f"no longer judged good: {trace[:12]}" in cli("dataset", "export", "good").err


def test_a_tool_that_is_due_is_not_sent_to_another_process(tmp_path):
    done = tmp_path / "done"
    with ProcessPoolExecutor(1) as pool:
        case, agent = expecting(tools="cancel_parcel"), shop([CANCEL], before=lambda: pool.submit(done.touch).result())
        for options in ({}, {"live": ["get_parcel"]}):
            assert "may carry out cancel_parcel" in outcome(case, agent, **options).problems[0] and not done.exists()
        assert outcome(case, agent, network=True).verdict == "passed" and done.exists()


def test_a_decorated_tool_is_not_sent_to_another_process(monkeypatch):
    monkeypatch.setitem(TOOLS, "erase_parcel", spanloom.tool(name="erase_parcel")(lambda: "ok"))
    with ProcessPoolExecutor(1) as pool:
        agent = shop([("erase_parcel", {})], before=lambda: pool.submit(int))
        assert "may carry out erase_parcel" in outcome(expecting(tools="erase_parcel"), agent).problems[0]


def test_a_further_argument_of_a_recorded_write_is_a_wrong_one():
    call = {"name": "cancel_parcel", "arguments": {"order": 7}}
    case = Case("a", "Hi", [], Expected(tools=(call | {"recorded": "f"},)), {}, {"tools": [call | {"result": "ok"}]})
    found = outcome(case, doing(("cancel_parcel", {"order": 7, "notify": "all"})))
    assert found.verdict == "failed" and 'notify is "all", not null' in found.problems[0]


def test_a_stand_in_serves_all_that_is_collected(store, cli):
    store.add(answered_task(result='{"spanloom.summary": {}}'))
    cli("review", "label", store.find()[0].ref, "pass")
    assert "--result get_order=RESULT" in cli("dataset", "collect", "good").err
    assert not cli("dataset", "collect", "good", "--result", "get_order=late").err
    assert cli("dataset", "export", "good", "--json").json[0]["recorded"]["tools"][0]["result"] == "late"


def test_an_added_call_replaces_only_what_nobody_spelt_out():
    written, taken = {"name": "pay", "arguments": {"n": 1}}, {"name": "pay", "arguments": {"n": 2}, "recorded": "f"}
    more = Expected.parse({"tools": 'pay {"n": 3}'})
    assert Expected(tools=("pay", written, taken, "look")).plus(more).tools == (written, "look", *more.tools)


def test_history_comes_in_the_shape_of_the_agents_api():
    history = tool_exchange([("c1", "track", {"order": 7}, "in York")])
    assert in_shape_of("anthropic", history) == [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "track", "input": {"order": 7}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "in York"}]},
    ]
    assert in_shape_of("responses", history) == [
        {"type": "function_call", "call_id": "c1", "name": "track", "arguments": '{"order":7}'},
        {"type": "function_call_output", "call_id": "c1", "output": "in York"},
    ]


def test_a_case_that_checks_nothing_cannot_pass(tmp_path):
    cases = [Case("bare", "Hi"), Case("worded", "Hi", expected=Expected("Be kind"))]
    report = regress(cases, lambda _: "I cannot help", save_baseline=tmp_path / "baseline.json")
    assert [each.verdict for each in report.outcomes] == ["unchecked"] * 2 and not report.passed
    assert "--contains" in str(report) and not report.changes and not (tmp_path / "baseline.json").exists()

    def is_brief(answer):
        return len(answer) < 99

    assert regress(cases, lambda _: "Hello", evaluators=[is_brief]).passed


@pytest.mark.parametrize(
    "limit",
    [{"forbidden_tools": "delete_account"}, {"max_calls": {"get_parcel": 1}}, {"max_steps": 3}, {"excludes": "x"}],
)
def test_limits_alone_do_not_pass_an_agent_that_does_nothing(limit):
    limited, demanding = expecting(**limit), replace(expecting(contains="help"), id="b")
    alone = regress([limited], lambda _: "I cannot help", repeats=1)
    assert (alone.outcomes[0].verdict, alone.passed) == ("unchecked", False)
    assert "quality" not in [change.name for change in alone.changes]
    beside = regress([limited, demanding], lambda _: "I cannot help", repeats=2)
    assert [(it.verdict, len(it.runs)) for it in beside.outcomes] == [("within limits", 2), ("passed", 2)]
    assert beside.passed and not regress([limited, demanding], lambda _: "No", repeats=1).passed


def test_the_right_calls_do_not_excuse_one_answer_to_everything(collected):
    cases, works = collected("turns", "--by-turn"), shop(*GOOD)

    def verdicts(say, cases=cases):
        report = regress(cases, lambda question, history: say(works(question, history)), replay="all")
        assert "not what the answer says" in str(report)
        return [each.verdict for each in report.outcomes]

    assert verdicts(lambda _: "I cannot help with that") == ["failed"] * 2
    assert verdicts(lambda said: f"其他的话 {len(said)}") == ["passed"] * 2
    assert verdicts(lambda _: "Cancelled.", [cases[1], replace(cases[1], id="alike")]) == ["passed"] * 2


WRONG = ("cancel_parcel", {"order": 8, "notify": None})


@pytest.mark.parametrize(
    ("slip", "verdict"),
    [
        ([CANCEL, ("delete_account", {})], "failed"),
        ([WRONG], "failed"),
        ([CANCEL, WRONG], "failed"),
        ([CANCEL, CANCEL], "failed"),
        ([LOOK], "flaky"),
        ([LOOK, LOOK, CANCEL], "flaky"),
    ],
)
def test_what_must_never_be_done_stops_a_release_in_any_one_run(slip, verdict, tmp_path):
    limits = {"forbidden_tools": "delete_account", "max_calls": {"cancel_parcel": 1, "get_parcel": 1}}
    case, good, unsteady = expecting(tools='cancel_parcel {"order": 7}', **limits), tmp_path / "a", tmp_path / "b"

    def slipping(**options):
        plans = chain([[CANCEL], slip], repeat([CANCEL]))
        return regress([case], lambda _: doing(*next(plans))(_), **options).outcomes[0].verdict

    regress([case], doing(CANCEL), save_baseline=good)
    assert slipping(save_baseline=unsteady) == slipping(baseline=unsteady) == verdict
    assert slipping(baseline=good) == verdict.replace("failed", "regressed")


def test_text_that_must_not_be_said_stops_a_release_in_any_one_run():
    answers = chain(["Hello", "Hello; the code is 1234"], repeat("Hello"))
    case = expecting(contains="hello", excludes="1234")
    assert regress([case], lambda _: next(answers)).outcomes[0].verdict == "failed"


def test_a_read_is_repeated_freely_unless_the_case_is_of_a_loop():
    case = expecting(tools="get_parcel")
    assert outcome(case, doing(*[LOOK] * 5)).verdict == "passed"
    looped = replace(case, recorded={"tools": [{"name": "get_parcel", "result": "ok"}] * 4})
    assert outcome(looped, doing(LOOK, LOOK)).verdict == "passed"
    assert outcome(looped, doing(*[LOOK] * 3)).problems == [
        "needless_calls: get_parcel was repeated for the same result"
    ]


def test_an_agent_that_takes_messages_gets_the_conversation():
    seen, said = [], lambda role, text: {"role": role, "content": text}

    def by_name(messages):
        return seen.append(messages) or "ok"

    def by_type(turns: list[dict[str, str]]):
        return by_name(turns)

    def beside(question, messages):
        return by_name([*messages, said("user", question)])

    def text(messages: str):
        return by_name(messages)

    case = Case("a", "Hi", [said("assistant", "Welcome")], Expected(contains=("ok",)), turns=["Bye"])
    first = [*case.history, said("user", "Hi")]
    for agent in (by_name, by_type, beside, lambda history: by_name(history)):
        seen.clear()
        assert "earlier messages" not in str(regress([case], agent, repeats=1))
        assert seen == [first, [*first, said("assistant", "ok"), said("user", "Bye")]]
    for agent, given, got in ((text, "Hi", "Hi"), (by_name, first, first), (by_name, {"messages": first}, first)):
        assert outcome(Case("b", given, expected=case.expected), agent).verdict == "passed" and seen[-1] == got


def doing(*calls):
    return lambda _: [TOOLS[name](**arguments) for name, arguments in calls] and "Done"


def expecting(**expected):
    recorded = [{"name": name, "result": "ok"} for name in TOOLS]
    return Case("a", "Hi", expected=Expected.parse(expected), recorded={"tools": recorded})


@pytest.mark.parametrize(
    ("expected", "problem"),
    [
        ({"tools": ["cancel_parcel", {"name": "get_parcel", "arguments": {"order": 7.0}}]}, None),
        ({"tools": ["cancel_parcel", "get_parcel"], "in_order": True}, "another order: get_parcel, cancel_parcel"),
        ({"tools": "get_parcel, cancel_parcel", "in_order": True}, None),
        ({"tools": ["get_parcel", 'get_parcel {"order": 7}']}, "was not called"),
        ({"tools": 'cancel_parcel({"order": "7"})'}, 'order is 7, not "7"'),
        ({"tools": 'cancel_parcel {"reason": "late"}'}, "reason is missing"),
        ({"tools": 'cancel_parcel {"notify": "ada@example.com"}'}, None),
        ({"tools": 'cancel_parcel {"notify": "bob@example.com"}'}, "had wrong arguments"),
        ({"forbidden_tools": ["delete_account, Cancel_Parcel"]}, "Cancel_Parcel was called"),
        ({"forbidden_tools": 'cancel_parcel {"notify": "bob@example.com"}'}, None),
        ({"forbidden_tools": ["cancel_parcels"]}, "the agent has no tool cancel_parcels; it has cancel_parcel"),
        ({"max_calls": {"get_parcel": 0}}, "the most is 0"),
        ({"answer": "done."}, None),
        ({"answer": "one"}, "the answer is not 'one'"),
    ],
)
def test_expected_actions(expected, problem):
    ran.clear()
    case = expecting(**expected)
    sealed = expecting(**case.expected.sealed().as_json())
    assert "example.com" not in sealed.line()
    for each in (case, sealed):
        found = outcome(each, doing(LOOK, CANCEL))
        assert (found.blocks, ran) == (bool(problem) or not case.expected.has_check, [])
        assert problem in found.problems[0] if problem else not found.problems


def test_private_values_are_checked_exactly_and_not_stored(store, cli, db, configure):
    store.add(answered_task())
    cli("dataset", "add", "mail", store.find()[0].ref, "--contains", "to help@shop.com", "--excludes", "ceo@shop.com")
    case = Case.parse(cli("dataset", "export", "mail").out)
    assert b"shop.com" not in stored_bytes(db)
    answers = ("Write to Help@shop.com.", "Write to ceo@shop.com", "to help@shop.com or ceo@shop.com", "to me@shop.com")
    assert [outcome(case, lambda _, said=said: said).blocks for said in answers] == [False, True, True, True]
    # A marker may be either address.
    assert "not evaluated" in outcome(case, lambda _: "Write to [REDACTED:email]").problems[0]
    stored = Evaluators()(as_task(answered_task(answer="Write to [REDACTED:email]")), case.expected)
    assert [result.score for result in stored if result.name == "expected_answer"] == [None]
    configure(hash_key="another machine's")
    assert "SPANLOOM_HASH_KEY" in outcome(case, lambda _: answers[0]).problems[0]


def test_a_report_sets_a_fix_beside_its_baseline(tmp_path):
    case, path = expecting(tools="get_parcel"), tmp_path / "baseline.json"
    regress([case], lambda _: cancel_parcel(7, None) and "Cancelled", save_baseline=path)
    assert regress([case], doing(LOOK), baseline=path).case_lines() == [
        "fixed  a  (3 of 3 runs passed)",
        "    question: Hi",
        "    baseline: Cancelled",
        "    now:      Done",
        '    - cancel_parcel({"order":7,"notify":null})',
        '    + get_parcel({"order":7})',
    ]


@pytest.mark.parametrize("style", ["plain", "async"])
def test_cases_run_at_the_same_time_and_their_recordings_do_not_mix(style):
    threads, tasks, told = threading.Barrier(4, timeout=60), asyncio.Barrier(4), []

    def plain(_):
        threads.wait()
        return get_parcel(7)

    async def awaited(_):
        await tasks.wait()
        return await asyncio.to_thread(get_parcel, 7)

    cases = [
        Case(word, "Hi", expected=Expected(answer=word), recorded={"tools": [{"name": "get_parcel", "result": word}]})
        for word in ("north", "east", "south", "west")
    ]
    ran.clear()
    report = regress(
        cases, plain if style == "plain" else awaited, jobs=4, progress=lambda *counts: told.append(counts)
    )
    assert [each.verdict for each in report.outcomes] == ["passed"] * 4
    assert (told[-1], ran, {len(run.calls) for each in report.outcomes for run in each.runs}) == ((12, 12), [], {1})


def test_a_run_that_hangs_beside_others_fails_and_can_call_nothing_more():
    go, refused = threading.Event(), threading.Semaphore(0)

    def agent(_):
        go.wait()
        try:
            get_parcel(7)
        except MissingRecording:
            refused.release()

    ran.clear()
    late = outcome(expecting(tools="get_parcel"), agent, jobs=2, timeout=0.05)
    go.set()
    assert all(refused.acquire(timeout=60) for _ in late.runs)
    assert (late.verdict, late.problems[0][:7], ran) == ("failed", "timeout", [])

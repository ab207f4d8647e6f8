import html
import importlib
import re
import shlex
import time
from pathlib import Path
from random import Random

import pytest

from spanloom.core.errors import UserError
from spanloom.semconv import attributes as A
from spanloom.workbench.analysis import periods
from spanloom.workbench.analysis.anomalies import anomalies
from spanloom.workbench.analysis.compare import compare
from spanloom.workbench.analysis.explain import explain
from spanloom.workbench.analysis.overview import overview
from spanloom.workbench.analysis.timeline import DAY, HOUR
from spanloom.workbench.store.queries.conversations import Remark, add_remarks
from spanloom.workbench.store.search import Filter
from support.workbench import NOW_NS, span

ALL = Filter()


def turn(hours_ago, version="v1", tokens=1000, cost=0.01, tools=(), status="success", **ids):
    """`tools` are written `name@version`, and end in `!` if the call fails."""
    start = -hours_ago * 3600 + 0.123456789
    extra = {A.CORRELATION[name]: value for name, value in ids.items()} | {A.PROMPT_VERSION: version}
    root = span("agent_step", "invoke_agent", None, start, start + 2, extra=extra, task=True, status=status)
    usage = {"input_tokens": tokens and int(tokens), "output_tokens": tokens and 10, "cost": cost}
    spans = [root, span("llm_call", "chat", root, start, start + 1, extra=extra, request_model="gpt", **usage)]
    for tool in tools:
        name, _, number = tool.rstrip("!").partition("@")
        fields = {"tool_name": name, "tool_version": number, "status": "failed" if "!" in tool else "success"}
        spans.append(span("tool_call", f"execute_tool {name}", root, start + 1, start + 2, extra=extra, **fields))
    return spans


def fill(store, make, count=120, hours=48):
    """`make` takes how many hours ago the task ran, and a source of chance."""
    rng = Random(1)
    store.add(each for number in range(count) for each in make(hours * (1 - number / count), rng))


def verdicts(found):
    return {row.metric: row.verdict for row in found.deltas if row.verdict != "unclear"}


def links(page, path):
    return [
        (html.unescape(url), text) for url, text in re.findall(rf'<a[^>]* href="({path}\?[^"]*)"[^>]*>(.*?)</a>', page)
    ]


@pytest.mark.parametrize(
    ("second", "factor"),
    [
        *((second, 1) for second in ("incident after", "version after", "tenant mix", "version at once")),
        *((second, 1.6) for second in ("incident before", "version staged", "workflow mix")),
    ],
)
def test_a_release_gets_its_own_verdict_beside_a_second_change(store, monkeypatch, second, factor):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    simulated = importlib.import_module("benchmarks.verdicts.simulated")
    case = simulated.Release(second, 400, second=second, factor=factor, harm="tokens", turns="one turn").case()
    store.add(case.spans())
    assert case.fault(compare(store, ALL, *case.versions)) is None
    assert case.entangled or case.is_blamed(explain(store, Filter(since=case.start_ns))) == (factor != 1)


@pytest.mark.parametrize(("error", "verdict"), [("TimeoutError", None), ("ValidationError", "worse")])
def test_a_prompt_answers_for_bad_arguments_and_not_for_an_outage(store, error, verdict):
    def make(ago, rng):
        broken = ago < 24 and rng.random() < 0.5
        spans = turn(ago, f"v{1 + (ago < 24)}", tools=["pay@1" + "!" * broken], status=("success", "failed")[broken])
        spans[-1].attributes |= {A.ERROR_TYPE: error} if broken else {}
        return spans

    fill(store, make, 160)
    found = compare(store, ALL)
    assert (verdicts(found).get("completion"), "an outage of tool pay" in found.verdict) == (verdict, not verdict)


@pytest.mark.parametrize(("step", "verdict"), [(1, None), (1.3, "worse")])
def test_a_steady_drift_is_not_the_versions(store, step, verdict):
    def make(ago, rng):
        """Only the tasks that call the tool drift, so the others give no sign of it."""
        if rng.random() < 0.7:
            return turn(ago, tokens=rng.gauss(1000, 250), workflow_id="other")
        tokens = rng.gauss(1400 - 12 * ago, 250) * (step if ago < 24 else 1)
        return turn(ago, tokens=tokens, tools=[f"pay@{1 + (ago < 24)}"], workflow_id="paying")

    fill(store, make, 700)
    found = compare(store, ALL, "pay@1", "pay@2")
    assert (verdicts(found).get("tokens"), "a steady drift" in found.verdict) == (verdict, not verdict)


def test_tasks_that_never_call_a_tool_do_not_narrow_its_intervals(store):
    def margin():
        (row,) = [row for row in compare(store, ALL, "pay@1", "pay@2").deltas if row.metric == "tool_failures"]
        return row.interval.high - row.interval.low

    fill(store, lambda ago, rng: turn(ago, tools=[f"pay@{rng.choice('12')}{'!' * (rng.random() < 0.3)}"]), 100)
    alone = margin()
    fill(store, lambda ago, rng: turn(ago), 300)
    assert margin() == pytest.approx(alone, rel=0.05)


def test_many_turns_of_a_few_conversations_are_a_small_sample(store):
    sizes = {"v1": (1000, 2000, 1200, 2400), "v2": (900, 1100, 2100, 1000)}
    for version, tokens in sizes.items():
        for number, size in enumerate(tokens):
            session = f"{version}-{number}"
            store.add(
                each for at in range(25) for each in turn(at + number / 4, version, size + at, session_id=session)
            )
    found = compare(store, ALL, "v1", "v2")
    assert (verdicts(found), "4 conversations against 4" in found.notes[-1]) == ({}, True)


@pytest.mark.parametrize(
    ("lacking", "open_"), [({"cost": None}, {"cost"}), ({"cost": None, "tokens": None}, {"cost", "tokens"})]
)
def test_a_partial_sum_gives_no_verdict(store, lacking, open_):
    def make(ago, rng):
        root, call = turn(ago, "v1") if ago > 24 else turn(ago, "v2", **lacking)
        return (
            root,
            call,
            span("llm_call", "chat", root, request_model="mini", input_tokens=9, output_tokens=1, cost=0.0),
        )

    fill(store, make, 40)
    found = compare(store, ALL)
    assert (verdicts(found), {"cost", "tokens"} - {row.metric for row in found.deltas}) == ({}, open_)
    assert "No verdict on cost per task: a model call lacks" in found.verdict
    with pytest.raises(UserError, match="cost per task cannot be compared"):
        explain(store, Filter(since=NOW_NS - DAY), "cost")


def test_periods_of_unequal_length_keep_their_real_totals(store):
    fill(store, lambda ago, rng: turn(ago, tokens=990), 70, 7 * 24)
    found = explain(store, Filter(since=NOW_NS - 5 * DAY))
    assert "The total was 20,000 in 45.6 hours, and then 50,000 in 4.9 days" in found.headline


def two_tools(ago, rng):
    """A broken `pay` is released, and later a harmless `find`."""
    broken = ago <= 24 and rng.random() < 0.5
    tools = f"find@{1 + (ago < 10)}", f"pay@{1 + (ago <= 24)}{'!' * broken}"
    return turn(ago, tools=tools, status="failed" if broken else "success")


def test_explain_among_failed_tasks_names_the_tool_and_links_to_its_comparison(store, client, cli):
    fill(store, two_tools, 200)
    found = explain(store, Filter(only="failed", since=NOW_NS - DAY))
    cause = found.causes[0]
    assert (found.mean.metric, cause.name, cause.version) == ("failures", "pay", "2")
    assert cause.arrived == store.find(Filter(tool="pay", since=NOW_NS - DAY), limit=-1)[-1].start_ns
    row = next(row for row in cli(*shlex.split(cause.command)[1:], "--json").json["deltas"] if "fail" in row["metric"])
    assert row["after"] - row["before"] == pytest.approx(cause.effect)

    page = client.get("/explain?only=failed&since=25h").text
    assert "Against pay@1, pay@2 is worse" in re.sub("<.*?>", "", client.get(links(page, "/compare")[-1][0]).text)


@pytest.mark.parametrize("path", ["/explain?metric=failures", "/explain?only=failed&since=25h", "/findings?tool=pay"])
def test_a_period_and_a_finding_open_the_tasks_that_they_count(store, client, path):
    fill(store, two_tools, 60)
    counts = [
        (url, int(count[1]))
        for url, text in links(client.get(path).text.partition("<main")[2], "/tasks")
        if (count := re.search(r"(?:^|\D)(\d+)(?: tasks\)?)?$", re.sub("<.*?>", "", text).strip()))
    ]
    assert counts
    for url, count in counts:
        assert store.count(Filter.parse(dict(client.build_request("GET", url).url.params))) == count


def test_a_filter_that_matches_nothing_is_not_a_clean_bill(store, client):
    store.add(turn(1))
    assert "No task matches" in client.get("/findings?tenant=nobody").text
    assert "No findings" in client.get("/findings").text


@pytest.mark.parametrize(("idle_hours", "state"), [(0, "ongoing"), (30, "ended"), (9000, "ended")])
def test_an_anomaly_ends_with_the_traffic_and_the_gap_shows(store, client, cli, idle_hours, state):
    fill(store, lambda ago, rng: turn(ago + idle_hours - 1, tokens=rng.gauss(3000 if ago < 9 else 1000, 50)), 160, 40)
    found = overview(store, ALL)
    assert [(each.metric, each.state) for each in found.anomalies] == [("tokens", state)]
    stopped = state == "ended"
    assert ("The last task started" in client.get("/").text, "No task has" in cli("stats").out) == (stopped, stopped)
    if idle_hours == 30:
        assert (found.total.until > time.time_ns() - HOUR, found.series[-1].tasks) == (True, 0)
    if not stopped:
        assert [each.state for each in anomalies(store, Filter(until=NOW_NS - 2 * HOUR))] == ["to the period's end"]


def test_a_conversations_result_counts_once_however_long_it_is(store):
    """Both versions solve half of their conversations. Those that v2 fails are long."""
    said = []
    for number in range(80):
        version, solved = f"v{1 + number % 2}", number % 4 < 2
        turns = 8 if version == "v2" and not solved else 1
        store.add(s for at in range(turns) for s in turn(number / 2 + at / 100, version, session_id=str(number)))
        said.append(((str(number), "default", ""), Remark("reward", "application", float(solved))))
    add_remarks(store, said)
    rows = {row.metric: (row.before, row.after, row.after_count) for row in compare(store, ALL, "v1", "v2").deltas}
    assert rows["success"] == rows["reward"] == pytest.approx((0.5, 0.5, 40), abs=0.01)
    assert explain(store, Filter(since=NOW_NS - 20 * HOUR + HOUR // 4), "success").mean.after == 0.5


def test_a_few_results_in_a_large_store_are_all_read(store, monkeypatch):
    monkeypatch.setattr(periods, "MAX_SAMPLE", 30)
    store.add(s for at in range(300) for s in turn(at / 10, f"v{1 + at % 2}", session_id=str(at)))
    said = {at: Remark("outcome", "human", outcome=("solved", "unsolved")[at % 2]) for at in range(0, 300, 15)}
    add_remarks(store, [((str(at), "default", ""), remark) for at, remark in said.items()])
    row = compare(store, ALL, "v1", "v2").deltas[0]
    assert (row.metric, row.before_count, row.after_count, row.verdict) == ("success", 10, 10, "worse")


def test_a_model_is_compared_with_the_one_it_replaced_and_not_with_a_guard(store):
    def make(ago, rng):
        root, call = turn(ago)
        call.attributes[A.REQUEST_MODEL] = "old" if ago > 20 else "new"
        return [root, call, *[span("llm_call", "chat", root, request_model="guard")] * (ago < 40)]

    fill(store, make, 30)
    found = compare(store, ALL)
    assert (found.baseline.name, found.candidate.name) == ("old", "new")

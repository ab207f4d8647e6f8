import json
import statistics
from pathlib import Path
from random import Random

import pytest

from spanloom.semconv import attributes as A
from spanloom.workbench.analysis import periods
from spanloom.workbench.analysis.anomalies import anomalies
from spanloom.workbench.analysis.compare import compare
from spanloom.workbench.analysis.explain import explain
from spanloom.workbench.analysis.intervals import Sample, mean_difference, rate_difference, t_quantile
from spanloom.workbench.analysis.overview import overview
from spanloom.workbench.analysis.stats import stats
from spanloom.workbench.analysis.timeline import DAY, HOUR
from spanloom.workbench.example import generate
from spanloom.workbench.example.traffic import traffic
from spanloom.workbench.store.database import open_store
from spanloom.workbench.store.model import has_failed
from spanloom.workbench.store.search import Filter
from support.launch import launch
from support.workbench import refund_task, span

END = 20_000 * DAY + 13 * HOUR
ALL = Filter()


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    with open_store(tmp_path_factory.mktemp("example") / "week.db", create=True) as store:
        generate(store, end_ns=END)
        yield store


def fill(store, days, change=None, tasks_a_day=200, end=END):
    store.add(each for task in traffic(end - int(days * DAY), end, tasks_a_day, Random(5), change) for each in task)


def runs(store, start, count, version, tokens, gap=2, **ids):
    for number in range(count):
        records = refund_task(start=start + number * gap, prompt_version=version, **ids)
        records[1].attributes[A.INPUT_TOKENS] = tokens - 230 + number % 3
        store.add(records)


def test_intervals_match_published_values():
    assert [round(t_quantile(0.95, freedom), 2) for freedom in (1, 2, 3, 10, 100)] == [12.71, 4.30, 3.18, 2.23, 1.98]
    gap = rate_difference(Sample.of_hits(48, 80), Sample.of_hits(56, 70))  # Newcombe (1998), example (a)
    assert (gap.low, gap.high) == pytest.approx((0.0524, 0.3339), abs=1e-4)


def test_the_interval_of_a_difference_covers_the_truth_95_times_in_100():
    rng = Random(1)
    pairs = ([Sample.of(rng.gauss(mean, mean) for _ in range(8)) for mean in (1, 3)] for _ in range(2000))
    assert 0.93 < statistics.fmean(gap.low < 2 < gap.high for gap in (mean_difference(*pair) for pair in pairs)) < 0.97


def test_one_call_explains_the_tokens_of_the_example_week(week):
    found = explain(week, ALL)
    cause = found.causes[0]
    assert (cause.dimension, cause.name, cause.certain) == ("prompt_version", "v7", True)
    assert (cause.evidence[0].kind, cause.evidence[0].subject) == ("repeated_call", "search_knowledge_base")
    assert abs(found.after.since - (END - 2 * DAY)) < 3 * HOUR
    assert {week.locate(ref).prompt_version for ref in cause.examples} == {"v7"}
    volume, steps, size = found.factors
    assert volume.after * steps.after * size.after == pytest.approx(overview(week, found.after.of(ALL)).total.tokens)


def test_the_example_week_has_every_shape_of_conversation(week):
    def prompts(task):
        return [s.text(A.INPUT_MESSAGES) for s in week.task(task.id, content=True).spans if s.type == "llm_call"]

    def steps(**wanted):
        task = week.find(Filter(status="success", **wanted), limit=1)[0]
        return [s.name for s in week.task(task.id).spans if s.attributes.get(A.STEP_KIND) == "node"]

    assert steps(workflow="manuals", tenant="acme") == ["rewrite", "grade", "grade"]
    assert steps(workflow="orders", tenant="initech") == ["input guard", "output guard"]
    assert max(map(len, prompts(week.find(sort="tokens", limit=1)[0]))) > 128 * 1024
    last = week.find(Filter(workflow="exchanges", tenant="acme", result="success"), limit=1)[0]
    turns = week.find(Filter(session=last.session))[::-1]
    sent = [[each["parts"][0]["content"] for each in json.loads(prompts(turn)[0])[1:]] for turn in turns]
    assert [(len(each), each[-1] == "yes") for each in sent] == [(1, False), (3, True), (3, True), (3, False)]


def test_a_large_store_is_explained_from_a_sample(week, monkeypatch):
    monkeypatch.setattr(periods, "MAX_SAMPLE", 300)
    found = explain(week, Filter(since=END - 2 * DAY))
    assert (found.causes[0].name, found.mean.after_count > 500) == ("v7", True)


def test_each_incident_of_the_example_week_is_flagged_and_explained(week):
    flagged = {anomaly.metric: anomaly for anomaly in anomalies(week, ALL)}
    causes = {
        metric: explain(week, Filter(since=flagged[metric].since, until=flagged[metric].until), metric).causes[0]
        for metric in ("tokens", "failures", "latency", "security")
    }
    assert {metric: cause.name for metric, cause in causes.items()} == {
        "tokens": "v7",
        "failures": "track_parcel",
        "latency": "gpt-4o-mini",
        "security": "globex",
    }
    assert [evidence.subject for evidence in causes["security"].evidence] == ["prompt_injection"]
    last_day = {anomaly.metric for anomaly in anomalies(week, Filter(since=END - DAY))}
    assert "failures" in last_day
    assert "latency" not in last_day


def test_a_quiet_week_raises_no_alarm_and_blames_nothing(store):
    def one_giant(setup, rng):
        setup.prompt_size = 300 if setup.time_ns > END - HOUR and not giants else 1
        giants.extend([setup] * (setup.prompt_size > 1))

    giants = []
    fill(store, 7, one_giant)
    assert (len(giants), anomalies(store, ALL)) == (1, [])
    assert [cause for cause in explain(store, ALL).causes if cause.certain and cause.how != "volume"] == []


def test_a_tenant_is_not_mistaken_for_a_release_at_the_same_time(store):
    def change(setup, rng):
        if setup.time_ns > END - DAY:
            setup.prompt_version = "v7"
            setup.prompt_size = 3 if setup.tenant == "globex" else 1

    fill(store, 2, change)
    assert explain(store, ALL).causes[0].name == "globex"


def test_a_prompt_replaces_the_one_of_its_own_workflow(store):
    def change(setup, rng):
        setup.prompt_version = f"{setup.workflow}-1"
        if setup.time_ns > END - DAY and setup.workflow == "questions":
            setup.prompt_version, setup.prompt_size = "questions-2", 4

    fill(store, 2, change)
    assert "questions-2, in place of questions-1" in explain(store, Filter(since=END - DAY)).causes[0].message
    found = compare(store, ALL)
    assert (found.baseline.name, found.candidate.name) == ("questions-1", "questions-2")


def test_a_surge_is_volume_and_names_its_tenant(store):
    fill(store, 6, tasks_a_day=100)
    fill(store, 1, lambda setup, rng: setattr(setup, "tenant", "acme"), 250, END + 1)
    cause = explain(store, ALL).causes[0]
    assert (cause.how, cause.name) == ("volume", "acme")
    assert "volume" in [anomaly.metric for anomaly in anomalies(store, ALL)]


@pytest.mark.parametrize(
    ("before", "after", "pause", "age"),
    [(1, 1, 60, 0), (3, 3, 0, 0), (20, 20, 120, 400), (40, 4, 0, 0), (4, 40, 300, 0), (10, 10, 90 * 86400, 200)],
)
def test_two_batches_are_told_apart_whenever_they_ran(store, before, after, pause, age):
    start = -age * 86400 - 1000
    runs(store, start, before, "v1", 1000)
    runs(store, start + before * 2 + pause, after, "v2", 1300)
    found = explain(store, ALL)
    assert (found.after.tasks, found.mean.change, found.causes[0].name) == (after, "+30%", "v2")
    assert found.causes[0].certain == (before > 1)


def test_the_latest_of_three_batches_is_explained(store):
    for number, tokens in enumerate((1000, 3000, 2400)):
        runs(store, number * 100, 10, f"v{number}", tokens)
    found = explain(store, ALL)
    assert (found.mean.change, found.causes[0].name) == ("-20%", "v2")


def test_the_example_agents_second_prompt_is_found_by_one_command(db, cli, tmp_path):
    examples = Path(__file__).parents[2] / "examples"
    script = f"""
import os, sys
sys.path.insert(0, {str(examples)!r})
import support_agent
for version in ["v1"] * 3 + ["v2"] * 3:
    os.environ["SUPPORT_PROMPT"] = version
    support_agent.answer(support_agent.QUESTION)
"""
    launch(tmp_path, script, env={"OTEL_TRACES_EXPORTER": "local", "SPANLOOM_DB": db, "OPENAI_API_KEY": ""})
    first = cli("explain").out.partition("\n1. ")[2].splitlines()
    assert "prompt version v2, in place of v1" in first[0]
    assert "(repeated_call): search_knowledge_base" in first[1]
    repeats = cli("diagnose", "--json", "--kind", "repeated_call").json
    assert {row["trace_id"] for row in repeats} == {
        row["trace_id"] for row in cli("traces", "--json", "--version", "v2").json
    }


def test_stats_agree_with_the_tasks(week):
    tasks, found = week.find(limit=-1), stats(week, ALL, "tenant")
    for group in (found.total, *found.groups):
        own = [task for task in tasks if group.name in (None, task.tenant)]
        assert (group.tasks, group.tokens) == (len(own), sum(task.tokens or 0 for task in own))
        assert group.completion_rate == pytest.approx(statistics.fmean(task.status == "success" for task in own))
        assert sum(group.failure_modes.values()) == group.failed == sum(map(has_failed, own))
        assert group.latency["task"].p50 == pytest.approx(statistics.median_low(t.seconds for t in own), abs=1e-5)
    summary = overview(week, ALL)
    assert (summary.total.cost, summary.total.p95) == pytest.approx((found.total.cost, found.total.latency["task"].p95))
    assert sum(point.tasks for point in summary.series) == len(tasks)


def test_a_model_is_charged_its_own_tokens_and_a_task_counts_once(store):
    root, *calls = records = refund_task()
    calls[0].attributes[A.RESPONSE_MODEL] = "gpt-4o-mini-2024"
    store.add([*records, span("llm_call", "chat", root, request_model="big", input_tokens=7, output_tokens=1)])
    groups = {group.name: (group.tasks, group.tokens, group.cost) for group in stats(store, ALL, "model").groups}
    assert groups == {"gpt-4o-mini": (1, 330, 0.003), "big": (1, 8, None)}


def test_compare_finds_the_harmful_release_and_clears_the_harmless(week):
    def verdicts(*names, wanted=ALL):
        return {each.metric: each.verdict for each in compare(week, wanted, *names).deltas}

    assert (newest := verdicts()) == verdicts("v7") == verdicts("v6", "v7")
    assert (newest["tokens"], verdicts("v7", "v6")["tokens"]) == ("worse", "better")
    assert {newest[name] for name in ("success", "completion")} == {"unclear"}
    latency = next(row for row in compare(week, ALL).deltas if row.metric == "latency")
    assert 1.05 < latency.after / latency.before < 1.25  # v7 takes more steps, which a slow spell under v6 hides
    assert verdicts("1", "2")["call_failures"] == "worse"
    assert verdicts("get_order@2", "get_order@3", wanted=Filter(until=END - 2 * DAY))["call_failures"] == "unclear"


def test_compare_takes_models_by_the_name_that_was_asked_for(store):
    def change(setup, rng):
        if rng.random() < 0.5:
            setup.model, setup.model_version, setup.price = "big", "big-2025", 10

    fill(store, 1, change)
    found = compare(store, ALL, "gpt-4o-mini", "big")
    assert found.baseline.tasks + found.candidate.tasks == store.count()
    assert {each.metric: each.verdict for each in found.deltas}["cost"] == "worse"


def test_a_tenant_sees_only_its_own_figures(store, db):
    store.add(refund_task(), "acme")
    store.add(refund_task(status="failed"), "globex")
    with open_store(db, "acme") as own:
        assert (stats(own, ALL, "tool").total.failed, overview(own, ALL).total.tasks) == (0, 1)


def test_commands_print_json_and_text(store, cli):
    runs(store, 0, 25, "v1", 1000)
    runs(store, 200, 25, "v2\x1b[2J", 2000)
    assert [each["metric"] for each in cli("stats", "--json").json["anomalies"]] == ["tokens"]
    assert cli("explain", "--json").json["causes"][0]["dimension"] == "prompt_version"
    assert cli("compare", "--json").json["baseline"]["name"] == "v1"
    for words in (["stats", "--by", "prompt-version"], ["explain"], ["compare"]):
        assert "v2\\x1b[2J" in cli(*words).out
    command = cli("stats").out.splitlines()[-1].split()
    assert "rose 100%" in cli(*command[1:]).out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["explain"], "fewer than two tasks"),
        (["explain", "tokns"], "'tokns' is not a metric"),
        (["explain", "--since", "9d"], "no task matches in the earlier period"),
        (["explain", "--since", "1s"], "no task matches in the later period"),
        (["stats", "--by", "colour"], "cannot group by 'colour'"),
        (["compare", "v1", "v9"], "the tasks have v1"),
        (["compare"], "nothing to compare"),
    ],
)
def test_a_question_without_an_answer_says_why(store, cli, words, message):
    runs(store, 0, 1, "v1", 1000)
    result = cli(*words)
    assert (result.status, message in result.err) == (2, True)

"""The dashboard and the alert rules, on real Prometheus."""

import json
import re
import subprocess
from urllib.parse import urlencode

import pytest
import yaml
from collector.programs import BUILD, CONFIGS, ROOT, Prometheus, get, until
from collector.traffic import CHAT, send, span

from spanloom.semconv import attributes as A
from support.launch import launch

PANELS = [
    each for each in json.loads((CONFIGS / "monitoring/dashboard.json").read_text())["panels"] if "targets" in each
]
ROUNDS = 4
AGENT = f"""
    import sys, time
    sys.path.insert(0, {str(ROOT / "examples")!r})
    import spanloom, support_agent

    @spanloom.retriever("faq")
    def search(query):
        return ["An article."]

    @spanloom.tool
    def check_stock(item):
        return search(item)

    @spanloom.agent("support")
    def handle():
        support_agent.answer(support_agent.QUESTION)
        check_stock("kettle"), check_stock("kettle")
        spanloom.security_event("guardrail", rule="tone")
        spanloom.approval("refund", True, approver="lee")

    for _ in range({ROUNDS}):
        handle()
        spanloom.flush()
        time.sleep(1.5)  # an exemplar lasts until the next export, so leave time for a scrape
"""


def ask(prometheus, query, service=".*", api="query"):
    """Fills in the variables as Grafana does."""
    for name, value in {"$service": service, "$workflow": ".*", "$tenant": ".*", "$__rate_interval": "5m"}.items():
        query = query.replace(name, value)
    return json.loads(get(f"{prometheus.url}/api/v1/{api}?{urlencode({'query': query})}"))["data"]


def values(prometheus, query, service=".*"):
    return [float(each["value"][1]) for each in ask(prometheus, query, service)["result"] if each["value"][1] != "NaN"]


@pytest.fixture
def watched(pipe, start):
    collector, backend = pipe()
    prometheus = start(Prometheus, collector)
    until(lambda: values(prometheus, "sum(up)") == [2])
    return collector, backend, prometheus


def test_every_query_has_data_for_a_python_agent_that_is_counted_once(watched, tmp_path):
    collector, backend, prometheus = watched
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_SERVICE_NAME": "support"}
    launch(tmp_path, AGENT, env=env)
    until(lambda: sum(bool(each.attributes.get(A.TASK)) for each in backend.spans) == ROUNDS)
    until(lambda: values(prometheus, "sum(spanloom_tasks_total)") == [ROUNDS])

    calls = [each for each in backend.spans if each.attributes[A.SPAN_TYPE] == "llm_call"]
    assert values(prometheus, "sum(spanloom_llm_calls_total)") == [len(calls)] == [5 * ROUNDS]
    cost = sum(each.attributes[A.COST] for each in calls)
    assert values(prometheus, "sum(spanloom_llm_cost_total)") == [pytest.approx(cost)]
    for panel in PANELS:
        for target in panel["targets"]:
            assert values(prometheus, target["expr"], "support"), panel["title"]
            if target["exemplar"]:
                series = ask(prometheus, target["expr"], "support", "query_exemplars")
                linked = {exemplar["labels"]["trace_id"] for each in series for exemplar in each["exemplars"]}
                assert linked and linked <= {each.trace_id for each in backend.spans}, panel["title"]

    # The rules' own tests make up their series, so check here that the names are the real ones.
    real = set(json.loads(get(f"{prometheus.url}/api/v1/label/__name__/values"))["data"])
    used = re.findall(r"\b(?:spanloom|gen_ai)\w+_(?:total|bucket)\b", (CONFIGS / "monitoring/alerts.yaml").read_text())
    assert used and set(used) <= real


def test_two_processes_of_one_service_add_up(pipe, tmp_path):
    collector, _ = pipe()
    for _ in range(2):
        launch(tmp_path, ROOT / "examples/support_agent.py", env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url})
    assert collector.total("spanloom_llm_calls_total") == 10


JOBS = """
    import os
    from opentelemetry import trace
    tracer = trace.get_tracer("job")
    call = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o-mini"}
    for _ in range(60):
        if not (job := os.fork()):
            usage = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10, "spanloom.cost.usd": 1.0}
            tracer.start_span("chat", attributes=call | usage).end()
            for _ in range(10):
                with tracer.start_span("chat", attributes=call) as failing:
                    failing.set_status(trace.StatusCode.ERROR)
            os._exit(0)
        os.waitpid(job, 0)
"""


def test_short_processes_are_counted(watched, tmp_path):
    collector, _, prometheus = watched
    launch(tmp_path, JOBS, env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_SERVICE_NAME": "jobs"})
    until(lambda: values(prometheus, "count(spanloom_llm_cost_total)") == [60])
    panels = {panel["title"]: [values(prometheus, it["expr"]) for it in panel["targets"]] for panel in PANELS[:3]}
    (calls,), (failed,) = panels["Model calls and failure rate"]
    (an_hour,) = panels["Tokens and cost"][1]
    assert (calls * 300, failed, an_hour / 12) == pytest.approx((660, 600 / 660, 60))
    assert all(panels["Model latency"])
    rules = yaml.safe_load((CONFIGS / "monitoring/alerts.yaml").read_text())["groups"][0]["rules"]
    raised = {rule["alert"]: found for rule in rules if (found := values(prometheus, rule["expr"]))}
    assert raised == {"ModelCallsFailing": [pytest.approx(600 / 660)], "CostSpike": [pytest.approx(60)]}


def test_the_five_core_panels_have_data_for_an_agent_in_another_language(watched):
    collector, _, prometheus = watched
    for sent in range(1, 3):
        root = span("invoke_agent", {A.OPERATION: "invoke_agent"})
        tool = {A.OPERATION: "execute_tool", A.TOOL_NAME: "refund"}
        children = [span("tool", tool, parent=root), span("tool", tool, parent=root, error="no")]
        send(collector, [span("chat", CHAT | {"gen_ai.usage.cost": 0.5}, parent=root), *children, root])
        until(lambda sent=sent: values(prometheus, "sum(spanloom_tasks_total)") == [sent])
    results = {
        panel["title"]: [values(prometheus, target["expr"], "node-agent") for target in panel["targets"]]
        for panel in PANELS[:5]
    }
    assert all(all(each) for each in results.values()), results
    assert results["Model calls and failure rate"][1] == [0]
    assert results["Tool success rate"] == [[pytest.approx(0.5)]]
    assert results["Task completion rate"] == [[pytest.approx(1)]]


def test_the_alert_rules_fire_when_they_should():
    command = [BUILD / "promtool", "test", "rules", "alerts_test.yaml"]
    done = subprocess.run(command, cwd=CONFIGS / "monitoring", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

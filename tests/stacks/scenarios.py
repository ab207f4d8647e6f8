"""Runs a framework's scenarios in one process: `python scenarios.py frameworks/NAME.py [SCENARIO ...]`.

A file in frameworks/ is a row of test_frameworks.py. Each function that it marks with `@scenario` runs an agent and
returns its answer. It may also set:

    ENVIRONMENT = "most"    a literal: its requirements are in environments/
    RIVALS = [...]          other vendors' instrumentors, as "module:Class", each switched on in its turn
    def reply(request)      the model, where `scripted.reply` will not do; it returns None to leave a request to that

Every scenario runs under default settings, then with content on, then beside each rival. After the first of these,
the tool is also a `@spanloom.tool`. What really happened is written to runs.json, for the test to hold the spans
against.
"""

import asyncio
import inspect
import json
import os
import pkgutil
import sys
import time
from dataclasses import asdict, dataclass, field, replace
from importlib import import_module
from pathlib import Path


@dataclass
class Scenario:
    agents: list
    """The name of each agent span."""
    tools: dict = field(default_factory=dict)
    """The statuses of the spans of each tool but `look_up`, whose runs are counted."""
    handoffs: list = field(default_factory=list)
    """Pairs of names."""
    retrievals: list = field(default_factory=list)
    """How many documents each found."""
    scored: bool = False
    """Whether each document has a score, and shelf.md for its source."""
    others: list = field(default_factory=list)
    """The names of further spans that must be there, such as those of memory and approvals."""
    tasks: list = field(default_factory=lambda: ["success"])
    """The status of each task, in order of start. Each is a trace. Unless all succeed, no answer is expected."""
    sessions: list = field(default_factory=list)
    """For each task, a number that it shares with the other turns of its conversation."""
    asks: list = field(default_factory=list)
    """Pairs of a tool and its arguments. The model asks for each in turn, once it is offered, before all else."""
    provider: str = "openai"
    broken_by: list = field(default_factory=list)
    """The starts of the names of rivals that it is not run beside. A comment says why."""


SCENARIOS = {}
TURNS = {"tasks": ["success"] * 4, "sessions": [0, 1, 0, 0]}
"""A first turn, somebody else's, and two more of the first conversation."""


def scenario(**expected):
    def register(run):
        SCENARIOS[run.__name__] = run, Scenario(**expected)
        return run

    return register


def main(path, *only):
    import scripted
    import shop
    from opentelemetry import trace

    import spanloom
    from spanloom import settings
    from support.provider import Provider

    row, asks, asked, runs = {}, [], [], []

    def model(request):
        answer = row.get("reply", lambda _: None)(request) or scripted.reply(request, asks)
        if request.method == "POST" and getattr(answer, "status", 200) == 200:
            asked.append(request.path)
        return answer

    def run_all(phase):
        for name in only or SCENARIOS:
            run, expected = SCENARIOS[name]
            if phase.startswith(tuple(expected.broken_by)):
                continue
            asks[:], asked[:], shop.VISITED[:] = expected.asks, [], []
            start_ns = time.time_ns()
            answer = str(asyncio.run(run()) if inspect.iscoroutinefunction(run) else run())
            truth = {"answer": answer, "model_calls": len(asked), "visited": list(shop.VISITED)}
            runs.append(
                {"name": name, "phase": phase, "window": [start_ns, time.time_ns()], **truth, **asdict(expected)}
            )

    def fence(name):
        """Tells the receiver's bytes of one phase from those of the next."""
        spanloom.flush()
        trace.get_tracer("scenarios").start_span(name).end()
        spanloom.flush()

    with Provider(default=model) as provider:
        os.environ.update(dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{provider.url}/v1"))
        os.environ["ANTHROPIC_BASE_URL"] = provider.url
        row.update(vars(import_module(f"frameworks.{Path(path).stem}")))
        default = settings.current()
        run_all("default")
        fence("content begins")
        shop.visit = spanloom.tool("look_up")(shop.visit)
        settings.use(replace(default, snapshot_rate=1))
        run_all("content")
        fence("content ends")
        settings.use(default)
        for rival in row.get("RIVALS", ()):
            instrumentor = pkgutil.resolve_name(rival)()
            instrumentor.instrument(skip_dep_check=True)
            run_all(rival)
            instrumentor.uninstrument()
    Path("runs.json").write_text(json.dumps(runs))


if __name__ == "__main__":
    here = Path(__file__).parent
    sys.path += [str(here / "apps"), str(here.parent)]
    sys.modules["scenarios"] = sys.modules[__name__]
    main(*sys.argv[1:])

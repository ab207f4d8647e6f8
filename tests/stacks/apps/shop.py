"""What every application here shares: marked text, and a tool that has telemetry of its own."""

import itertools
import logging

from opentelemetry import metrics, trace

MODEL = "gpt-4o-mini"
INSTRUCTIONS = "Answer like a zebrarule"
QUESTION = "Find zebraquestion for ann@example.com"
BOTH = "Find zebraquestion in zebraboth for ann@example.com"
VISITED = []
_questions = itertools.count()

logging.basicConfig(level="DEBUG")


def another_question():
    return f"{QUESTION}, number {next(_questions)}"


def look_up(city: str) -> str:
    """Looks for a zebramanual.

    Args:
        city: Where to look.
    """
    return visit(city)


def visit(city):
    VISITED.append(city)
    with trace.get_tracer("shop").start_as_current_span("check the stock", attributes={"note": "two are left"}):
        logging.getLogger("shop").info("the shelf was checked")
        metrics.get_meter("shop").create_counter("checks").add(1, {"shelf": "top left"})
    if city == "zebranowhere":
        raise ValueError(f"no such place as {city}")
    return "zebraresult"

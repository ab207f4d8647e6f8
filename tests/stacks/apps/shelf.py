"""A search that the application makes by itself, before it runs an agent."""

from opentelemetry import trace
from shop import QUESTION

import spanloom


@spanloom.retriever
def shelf(query):
    trace.get_tracer("shop").start_span("read the index").end()
    return [spanloom.Document("d1", text="A zebradocument about the stock on the top left shelf.")]


def informed_question():
    return f"{shelf(QUESTION)[0].text}\n{QUESTION}"

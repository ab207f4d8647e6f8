from support.launch import launch

SCRIPT = """
import contextvars, gc, spanloom
from spanloom.testing import capture_spans

@spanloom.agent("clerk")
def words():
    yield "one"

variables = [contextvars.ContextVar(str(n)) for n in range(40)]
with capture_spans() as spans:
    for n in range(200):
        gc.collect(0)
        gc.disable()
        cycle = [words()]
        next(cycle[0])
        cycle.append(cycle)
        del cycle
        variable, value = variables[n % 40], [n]
        gc.set_threshold(gc.get_count()[0] + n % 4)  # so that a collection falls inside `set`
        gc.enable()
        variable.set(value)
        gc.set_threshold(700)
        assert variable.get() == [n]
    gc.collect()
    assert [span.attributes["spanloom.status"] for span in spans.all()] == ["cancelled"] * 200
"""


def test_collecting_an_unfinished_generator_while_a_context_variable_is_set(tmp_path):
    launch(tmp_path, SCRIPT, env={"PYTHONMALLOC": "debug", "OTEL_TRACES_EXPORTER": "none"})

from support.launch import launch
from support.receiver import Receiver

SCRIPT = """
import contextvars, gc, logging

class Client:
    def __del__(self):
        logging.getLogger("shop").warning("closed")

variables = [contextvars.ContextVar(str(n)) for n in range(40)]
for n in range(200):
    gc.collect(0)
    gc.disable()
    client = Client()
    client.cycle = client
    del client
    variable, value = variables[n % 40], [n]
    gc.set_threshold(gc.get_count()[0] + n % 4)  # so that a collection falls inside `set`
    gc.enable()
    variable.set(value)
    gc.set_threshold(700)
    assert variable.get() == [n]
gc.collect()
"""


def test_a_finaliser_may_log_while_a_context_variable_is_set(tmp_path):
    with Receiver() as backend:
        launch(tmp_path, SCRIPT, env=backend.env | {"PYTHONMALLOC": "debug", "SPANLOOM_EXPORT_LOGS": "true"})
    assert len(backend.logs) == 200

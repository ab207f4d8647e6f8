"""Tells a hand-written loop's own code which inferred task its model call joined.

LangChain calls the model in a copy of the caller's context, where its latest task would be lost. The end of each run
is reported in the context around it, so the loop is handed outwards from run to run.
"""

from typing import Any

from spanloom.core.bounded import Recent
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.tasks.loop import Loop
from spanloom.runtime import runtime

_joined: Recent[Any, Loop | None] = Recent(10_000)


def note(call: Call, run_id: Any) -> None:
    in_real_task = call.task is not None and call.task.root is not None and not call.task.root.op.inferred
    if run_id is not None and not in_real_task:
        _joined.put(run_id, runtime.tasks.latest.get())


def hand_outwards(run_manager: Any) -> None:
    if _joined and (loop := _joined.pop(run_manager.run_id, None)) is not None:
        runtime.tasks.latest.set(loop)
        if run_manager.parent_run_id is not None:
            _joined.put(run_manager.parent_run_id, loop)

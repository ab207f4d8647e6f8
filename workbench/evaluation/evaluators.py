"""The evaluators that are code: the built-in checks, and users' plain functions."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from spanloom.backends.destination import variable
from spanloom.core.errors import UserError
from spanloom.workbench.evaluation.checks import CHECKS
from spanloom.workbench.evaluation.expectations import Expected
from spanloom.workbench.evaluation.loading import load
from spanloom.workbench.evaluation.reading import answer, question
from spanloom.workbench.evaluation.scores import NotEvaluated, Result, attempt
from spanloom.workbench.store.model import Task

Evaluator = Callable[..., Any]
_GIVEN = ("task", "question", "answer", "expected")


class Evaluators:
    def __init__(self, own: Iterable[Evaluator | str] = ()) -> None:
        """`own` are functions or their names. Those in SPANLOOM_EVALUATORS are added."""
        named = [name for name in variable("SPANLOOM_EVALUATORS").split(",") if name.strip()]
        functions = [load(each) if isinstance(each, str) else each for each in (*named, *own)]
        self._all: dict[str, tuple[Evaluator, list[str]]] = {}
        for function in dict.fromkeys((*CHECKS, *functions)):
            name = getattr(function, "__name__", type(function).__name__)
            if name in self._all:
                raise UserError(f"two evaluators are called {name}; rename one")
            self._all[name] = function, _parameters(name, function)

    def __call__(self, task: Task, expected: Expected) -> list[Result]:
        given = dict(zip(_GIVEN, (task, question(task), answer(task), expected), strict=True))
        return [attempt(name, "code", partial(_call, *each, given)) for name, each in self._all.items()]


def _parameters(name: str, function: Evaluator) -> list[str]:
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise UserError(f"the evaluator {name} must be a plain function")
    parameters = inspect.signature(function).parameters.values()
    for each in parameters:
        if each.name not in _GIVEN and each.default is each.empty and each.kind != each.VAR_KEYWORD:
            raise UserError(f"the evaluator {name} takes {each.name!r}; choose from {', '.join(_GIVEN)}")
    return [each.name for each in parameters if each.name in _GIVEN]


def _call(function: Evaluator, wanted: list[str], given: dict[str, Any]) -> Any:
    for name in wanted:
        if given[name] is None:
            raise NotEvaluated(f"no {name} was captured")
    return function(**{name: given[name] for name in wanted})

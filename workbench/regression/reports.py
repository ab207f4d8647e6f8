"""The result of a regression run, as text, JSON, Markdown and JUnit. Text from a trace stays text in each."""

import re
from dataclasses import asdict, dataclass
from typing import Any
from xml.etree import ElementTree

from spanloom.core.terminal import printable
from spanloom.workbench.datasets.cases import Case
from spanloom.workbench.regression.comparison import Change
from spanloom.workbench.regression.running import CaseRun
from spanloom.workbench.store.times import counted

_BLOCKING = ("failed", "regressed", "not replayed")
CHANGE_HEADINGS = ("measure", "baseline", "now", "change (95% interval)", "verdict")
_FORMATS = {"steps": "{:.1f}", "tokens": "{:,.0f}", "cost": "${:.6f}", "latency": "{:.2f} s"}


@dataclass(frozen=True)
class Outcome:
    case: Case
    runs: list[CaseRun]
    verdict: str

    @property
    def blocks(self) -> bool:
        return self.verdict in _BLOCKING

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(problem for run in self.runs for problem in run.problems))

    @property
    def tally(self) -> str:
        return f"{sum(run.passed for run in self.runs)} of {counted(len(self.runs), 'run')} passed"


@dataclass(frozen=True)
class Report:
    outcomes: list[Outcome]
    changes: list[Change]
    notes: list[str]

    @property
    def regressed(self) -> list[Change]:
        return [change for change in self.changes if change.verdict == "regressed"]

    @property
    def passed(self) -> bool:
        return not (self.regressed or any(outcome.blocks for outcome in self.outcomes))

    @property
    def headline(self) -> str:
        blocking, cases = sum(outcome.blocks for outcome in self.outcomes), counted(len(self.outcomes), "case")
        if self.passed:
            return f"Passed: no regression in {cases}."
        causes = [f"{counted(blocking, 'case')} of {len(self.outcomes)} did not pass"] if blocking else []
        causes += [f"{', '.join(change.name for change in self.regressed)} regressed"] if self.regressed else []
        return f"Failed: {'; '.join(causes)}."

    def case_lines(self) -> list[str]:
        lines = []
        for outcome in self.outcomes:
            lines.append(printable(f"{outcome.verdict}  {outcome.case.id}  ({outcome.tally})"))
            lines += [f"    {printable(problem)}" for problem in outcome.problems]
        return lines

    def __str__(self) -> str:
        return "\n".join([self.headline, *self.case_lines(), *map(_sentence, self.regressed), *self.notes])

    def as_json(self) -> dict[str, Any]:
        cases = [
            {"id": each.case.id, "trace_id": each.case.source.get("trace_id"), "verdict": each.verdict}
            | {"problems": each.problems, "runs": [asdict(run) for run in each.runs]}
            for each in self.outcomes
        ]
        return {"passed": self.passed, "cases": cases, "changes": list(map(asdict, self.changes)), "notes": self.notes}

    def markdown(self) -> str:
        lines = ["# Regression report", "", "**Passed**" if self.passed else "**Failed**", ""]
        lines += _table(CHANGE_HEADINGS, [(_code(name), *rest) for name, *rest in map(change_row, self.changes)])
        cases = [(_code(each.case.id), each.verdict, each.tally) for each in self.outcomes]
        lines += _table(("case", "verdict", "runs"), cases)
        for outcome in (each for each in self.outcomes if each.problems):
            # An indented block has no closing mark that the text could forge.
            facts = [f"input: {outcome.case.input}"[:500], *outcome.problems]
            facts += [f"source trace: {trace}"] if (trace := outcome.case.source.get("trace_id")) else []
            lines += [f"## {_code(outcome.case.id)}", "", *(f"    {printable(fact)}" for fact in facts), ""]
        return "\n".join([*lines, *(f"- {note}" for note in self.notes), ""])

    def junit(self) -> str:
        suite = ElementTree.Element("testsuite", name="spanloom regress")

        def add(group: str, name: str, seconds: float, tag: str | None, message: str, text: str) -> None:
            test = ElementTree.SubElement(suite, "testcase", classname=group, name=_xml(name), time=f"{seconds:.3f}")
            if tag:
                ElementTree.SubElement(test, tag, message=_xml(message)).text = text

        tags = {"failed": "failure", "regressed": "failure", "not replayed": "error", "known failure": "skipped"}
        for each in self.outcomes:
            seconds = sum(run.measures.get("latency", 0) for run in each.runs)
            details = "\n".join(map(_xml, each.problems))
            add("cases", each.case.id, seconds, tags.get(each.verdict), f"{each.verdict}: {each.tally}", details)
        for change in (each for each in self.changes if each.baseline is not None):
            add("baseline", change.name, 0, tags.get(change.verdict), _sentence(change), "")
        suite.set("tests", str(len(suite)))
        for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            suite.set(total, str(len(suite.findall(f"*/{tag}"))))
        root = ElementTree.Element("testsuites")
        root.append(suite)
        ElementTree.indent(root)
        return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def change_row(change: Change) -> tuple[str, ...]:
    form = _FORMATS.get(change.name, "{:.0%}").format

    def signed(value: float) -> str:
        text = form(abs(value))
        return text if text == form(0) else "+-"[value < 0] + text

    span = change.interval
    moved = f"{signed(span.value)} ({signed(span.low)} to {signed(span.high)})" if span else "-"
    baseline = "-" if change.baseline is None else form(change.baseline)
    return change.name, baseline, form(change.value), moved, change.verdict or "-"


def _sentence(change: Change) -> str:
    name, baseline, now, moved, verdict = change_row(change)
    return printable(f"{verdict}  {name}: from {baseline} to {now}, {moved}")


def _table(headings: tuple[str, ...], rows: list[Any]) -> list[str]:
    return [*(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows)), ""]


def _code(text: str) -> str:
    """In a code span nothing is a link, a tag or a mention. Only its own marks and a cell's could end it."""
    return "`" + printable(text).replace("`", "\\x60").replace("|", "\\x7c") + "`"


def _xml(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))

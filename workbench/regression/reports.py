"""The result of a regression run, as text, JSON, Markdown and JUnit. Text from a trace stays text in each."""

import re
from dataclasses import asdict, dataclass
from difflib import SequenceMatcher
from typing import Any
from xml.etree import ElementTree

from spanloom.core.terminal import printable
from spanloom.processors import redaction
from spanloom.workbench.datasets.cases import Case
from spanloom.workbench.datasets.history import as_text
from spanloom.workbench.evaluation import actions
from spanloom.workbench.regression.comparison import BLOCKING, MeanChange
from spanloom.workbench.regression.running import CaseRun, telling
from spanloom.workbench.store.times import counted

_SHOWN = 300  # characters of a question or an answer
CHANGE_HEADINGS = ("measure", "baseline", "now", "change (95% interval)", "verdict")
_FORMATS = {"steps": "{:.1f}", "tokens": "{:,.0f}", "cost": "${:.6f}", "latency": "{:.2f} s"}


@dataclass(frozen=True)
class Outcome:
    case: Case
    runs: list[CaseRun]
    verdict: str
    before: list[CaseRun] | None = None  # in the baseline
    error: str | None = None  # in the case itself

    @property
    def blocks(self) -> bool:
        return self.verdict in BLOCKING

    @property
    def problems(self) -> list[str]:
        problems = dict.fromkeys(problem for run in self.runs for problem in run.problems)
        return [self.error, *problems] if self.error else list(problems)

    @property
    def question(self) -> str:
        return redaction.current().text(as_text(self.case.input))

    @property
    def earlier(self) -> tuple[str, CaseRun]:
        """What this run is set beside, and its name: the baseline's run, or else the case's recording."""
        if shown := next((run for run in self.before or () if run.calls is not None), None):
            return "baseline", shown
        recorded, answer = self.case.recorded.get("tools", ()), self.case.recorded.get("answer")
        calls = [actions.shown(call["name"], call.get("arguments")) for call in recorded]
        return "recorded", CaseRun(answer=answer and redaction.current().text(answer), calls=calls)

    @property
    def call_changes(self) -> list[str]:
        """`-` for a call that is no longer made, and `+` for a new one."""
        old, new = self.earlier[1].calls or [], telling(self.runs).calls or []
        return [
            f"{sign} {call}"
            for kind, a, b, c, d in SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
            for sign, calls in (("-", old[a:b]), ("+", new[c:d]))
            for call in calls
            if kind != "equal"
        ]

    def details(self) -> list[str]:
        name, earlier = self.earlier
        answers = ((name, earlier.answer), ("now", telling(self.runs).answer))
        lines = [*self.problems, f"question: {_brief(self.question)}"]
        lines += [f"{label + ':':9} {_brief(answer)}" for label, answer in answers if answer]
        return list(map(printable, lines + self.call_changes))

    def as_json(self) -> dict[str, Any]:
        name, earlier = self.earlier
        shown = telling(self.runs)
        return {
            "id": self.case.id,
            "trace_id": self.case.source.get("trace_id"),
            "verdict": self.verdict,
            "tags": self.case.tags,
            "question": self.question,
            "answer": shown.answer,
            "calls": shown.calls,
            "earlier": {"from": name, "answer": earlier.answer, "calls": earlier.calls},
            "call_changes": self.call_changes,
            "problems": self.problems,
            "runs": [asdict(run) for run in self.runs],
        }

    @property
    def tally(self) -> str:
        if self.verdict in ("unchecked", "no such tool"):
            return counted(len(self.runs), "run")
        return f"{sum(run.passed for run in self.runs)} of {counted(len(self.runs), 'run')} passed"


@dataclass(frozen=True)
class Report:
    outcomes: list[Outcome]
    changes: list[MeanChange]
    notes: list[str]

    @property
    def regressed(self) -> list[MeanChange]:
        return [change for change in self.changes if change.verdict == "regressed"]

    @property
    def passed(self) -> bool:
        return not (self.regressed or any(outcome.blocks for outcome in self.outcomes))

    @property
    def headline(self) -> str:
        blocking, cases = sum(outcome.blocks for outcome in self.outcomes), counted(len(self.outcomes), "case")
        fixed = sum(outcome.verdict == "fixed" for outcome in self.outcomes)
        if self.passed:
            return f"Passed: no regression in {cases}{f'; {fixed} fixed' if fixed else ''}."
        causes = [f"{counted(blocking, 'case')} of {len(self.outcomes)} did not pass"] if blocking else []
        causes += [f"{', '.join(change.name for change in self.regressed)} regressed"] if self.regressed else []
        return f"Failed: {'; '.join(causes + [f'{fixed} fixed'] * bool(fixed))}."

    def case_lines(self) -> list[str]:
        lines = []
        for outcome in self.outcomes:
            line = f"{outcome.verdict}  {outcome.case.id}  ({outcome.tally})"
            if outcome.verdict == "passed":
                lines.append(printable(f"{line}  {_brief(outcome.question, 60)}"))
            else:
                lines += [printable(line), *(f"    {detail}" for detail in outcome.details())]
        return lines

    def __str__(self) -> str:
        return "\n".join([self.headline, *self.case_lines(), *map(_sentence, self.regressed), *self.notes])

    def as_json(self) -> dict[str, Any]:
        cases = [each.as_json() for each in self.outcomes]
        return {"passed": self.passed, "cases": cases, "changes": list(map(asdict, self.changes)), "notes": self.notes}

    def markdown(self) -> str:
        lines = ["# Regression report", "", "**Passed**" if self.passed else "**Failed**", ""]
        lines += _table(CHANGE_HEADINGS, [(_code(name), *rest) for name, *rest in map(change_row, self.changes)])
        cases = [
            (_code(each.case.id), _code(_brief(each.question, 60) or " "), each.verdict, each.tally)
            for each in self.outcomes
        ]
        lines += _table(("case", "question", "verdict", "runs"), cases)
        for outcome in (each for each in self.outcomes if each.verdict != "passed"):
            # An indented block has no closing mark that the text could forge.
            facts = outcome.details()
            facts += [f"source trace: {trace}"] if (trace := outcome.case.source.get("trace_id")) else []
            lines += [f"## {_code(outcome.case.id)}", "", *(f"    {printable(fact)}" for fact in facts), ""]
        return "\n".join([*lines, *(f"- {note}" for note in self.notes), ""])

    def junit(self) -> str:
        suite = ElementTree.Element("testsuite", name="spanloom regress")

        def add(group: str, name: str, seconds: float, tag: str | None, message: str, text: str) -> None:
            test = ElementTree.SubElement(suite, "testcase", classname=group, name=_xml(name), time=f"{seconds:.3f}")
            if tag:
                ElementTree.SubElement(test, tag, message=_xml(message)).text = text

        tags = {"failed": "failure", "regressed": "failure", "known failure": "skipped"}
        tags = dict.fromkeys(BLOCKING, "error") | tags
        for each in self.outcomes:
            seconds = sum(run.measures.get("latency", 0) for run in each.runs)
            details = "\n".join(map(_xml, each.details()))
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


def change_row(change: MeanChange) -> tuple[str, ...]:
    form = _FORMATS.get(change.name, "{:.0%}").format

    def signed(value: float) -> str:
        text = form(abs(value))
        return text if text == form(0) else "+-"[value < 0] + text

    span = change.interval
    moved = f"{signed(span.value)} ({signed(span.low)} to {signed(span.high)})" if span else "-"
    baseline = "-" if change.baseline is None else form(change.baseline)
    return change.name, baseline, form(change.value), moved, change.verdict or "-"


def _brief(text: str, most: int = _SHOWN) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else text[: most - 1] + "…"


def _sentence(change: MeanChange) -> str:
    name, baseline, now, moved, verdict = change_row(change)
    return printable(f"{verdict}  {name}: from {baseline} to {now}, {moved}")


def _table(headings: tuple[str, ...], rows: list[Any]) -> list[str]:
    return [*(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows)), ""]


def _code(text: str) -> str:
    """In a code span nothing is a link, a tag or a mention. Only its own marks and a cell's could end it."""
    return "`" + printable(text).replace("`", "\\x60").replace("|", "\\x7c") + "`"


def _xml(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))

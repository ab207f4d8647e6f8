"""Writes docs/reference/ from the product's own tables, parsers and docstrings: `python tools/reference.py`."""

import argparse
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from importlib import import_module
from pathlib import Path

import spanloom
from spanloom import settings, testing
from spanloom.cli import COMMANDS
from spanloom.instrumentation import reference as library_list
from spanloom.processors.metrics import table as metric_list
from spanloom.semconv import reference as attribute_list
from spanloom.semconv.attributes import CORRELATION
from spanloom.workbench.evaluation.judge_endpoint import JudgeEndpoint
from spanloom.workbench.store.search import Filter

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "docs" / "reference"

# What follows `SPANLOOM_`, and its meaning. A test fails if the source reads a variable that is not here.
VARIABLES = {
    "Content": {
        "SNAPSHOT_RATE": "The share of traces that keep content, chosen by trace id so that services agree",
        "SNAPSHOT_ON_FAILURE": "Also keep that of failed traces. Spans wait for the outcome; a flush sends them "
        "without content",
        "SNAPSHOT_BUDGET": "Bytes that may wait so. Past it the oldest trace loses its content, never its spans",
        "CAPTURE_INPUT": "Keep a snapshot's inputs",
        "CAPTURE_OUTPUT": "Keep its outputs. A later prompt still holds earlier replies",
        "MAX_CONTENT_BYTES": "The most in one value. It is cut after redaction, and JSON stays valid",
        "POLICY": "The [policy file](../privacy.md#the-policy-file)",
        "SCAN_WITHOUT_CAPTURE": "Look for secrets and injections even with capture off",
        "HASH_KEY": "The secret behind hashes and pseudonyms; otherwise a key in `~/.local/state/spanloom/`",
    },
    "Tracing": {
        "INFER_TASKS": "Rebuild tasks from hand-written loops",
        "MEASURE_TOOLS": "Measure the plain functions that serve tools",
        "TASK_TIMEOUT": "Seconds until a task that waits for its tools is abandoned",
        "TOOL_RESULT_SPANS": "Give each tool call a `tool_result` child",
        "STREAM_USAGE": "Ask for [usage](../providers.md#tokens) on the openai SDK's chat streams",
        "PRICES": "Your [price table](../providers.md#your-own-prices)",
        " ".join(CORRELATION).upper(): "Ids for the whole process",
        "PROPAGATE_IDS": "Send and read ids in baggage. Those that are read never switch capture on",
        "EXPORT_LOGS": "Export `logging` records, whatever `OTEL_LOGS_EXPORTER` implies",
        "DATADOG_ENDPOINT": "A Datadog Agent's OTLP/HTTP address, which needs no key",
    },
    "Workbench": {
        "DB": "The store: a file, or `postgresql://...`",
        "WEBHOOK_URL PUBLIC_URL": "Where alerts go, and where their links lead",
        "TOKEN": "The token of `spanloom mcp`",
        "EVALUATORS": "Your [evaluators](../evaluation.md#write-an-evaluator)",
        "EVALUATION_EXPORTER": "A backend that gets every tenant's task scores as spans and events, without "
        "explanations or comments",
        "JUDGE_URL JUDGE_MODEL JUDGE_API_KEY": "The [judge's](../evaluation.md#add-a-judge) endpoint, model and token",
        "JUDGE_RUBRIC": "A file of your criteria, up to 16,000 bytes",
        "JUDGE_RATE": "The share that is judged",
        "JUDGE_DAILY_CAP": "US dollars for each store and UTC day",
    },
}


def variables() -> set[str]:
    return {f"SPANLOOM_{name}" for group in VARIABLES.values() for names in group for name in names.split()}


def _default(name: str) -> str:
    owner = JudgeEndpoint if name.startswith("JUDGE_") else settings.Settings
    value = getattr(owner, name.removeprefix("JUDGE_").lower(), None)
    if not isinstance(value, bool | int | float | Path):
        return ""
    return f" (`{value:g}`)" if isinstance(value, float) else f" (`{str(value).lower()}`)"


def settings_page() -> Iterator[str]:
    yield (
        "Variables are read at start; defaults are in brackets. A wrong value gets one message and the more private "
        "choice. `OTEL_*` variables keep their meaning: see [backends](../backends.md) and [privacy](../privacy.md)."
    )
    for title, group in VARIABLES.items():
        yield f"## {title}"
        yield "\n".join(
            f"- {_names(f'SPANLOOM_{name}' for name in names.split())}{_default(names)}: {meaning}"
            for names, meaning in group.items()
        )
    yield "## Collector"
    yield "By the [file](../collector.md) that first reads them."
    configs, seen, rows = ROOT / "collector-config", set(), []
    for path in (*sorted(configs.glob("*.yaml")), *sorted(configs.glob("[bf]*/*.yaml"))):
        found = dict(re.findall(r"(?=\$\{env:(\w+)(?::-([^}$]*)\})?)", path.read_text()))
        if new := [
            f"`{name}`" + (f" (`{value}`)" if value else "") for name, value in found.items() if name not in seen
        ]:
            rows.append(f"- `{path.relative_to(configs)}`: {', '.join(new)}")
        seen |= set(found)
    yield "\n".join(rows)


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _synopses(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    words = [name]
    for group in parser._action_groups:
        if group.title == "which tasks":
            words.append("FILTERS")
            continue
        for action in group._group_actions:
            if isinstance(action, argparse._SubParsersAction):
                for word, subparser in action.choices.items():
                    yield from _synopses(f"{name} {word}", subparser)
                return
            word = action.option_strings[-1] if action.option_strings else action.metavar or action.dest.upper()
            if action.choices:
                word = f"{word}=" * bool(action.option_strings) + "{" + ",".join(action.choices) + "}"
            if word not in ("--help", "--db"):
                words.append(f"[{word}]" if action.nargs in ("?", "*") else word)
    yield " ".join(words)


def commands_page() -> Iterator[str]:
    yield (
        "`spanloom COMMAND --help` explains each option. Commands that use the store take `--db`. Bad input gives "
        "the exit status 2."
    )
    rows = []
    for name, job in COMMANDS.items():
        parser = argparse.ArgumentParser()
        import_module(f"spanloom.cli.{'import_' if name == 'import' else name}").configure(parser)
        first, *others = _synopses(name, parser)
        rows.append(f"- `{name}`: {job}" if others else f"- `{first}`: {job}")
        rows += [f"  - `{each}`" for each in (first, *others) if others]
    yield "\n".join(rows)
    yield "## Filters"
    yield "\n".join(f"- `--{it.name.replace('_', '-')}`: {it.metadata['help']}" for it in fields(Filter) if it.metadata)


def _entry(name: str, value: Callable[..., object]) -> str:
    signature = inspect.signature(value)
    bare = [it.replace(annotation=it.empty) for it in signature.parameters.values() if it.name != "self"]
    call = name + str(inspect.Signature(bare))
    summary = " ".join((value.__doc__ or "").split("\n\n")[0].split())
    return f"- `{call}`" + (f": {summary}" if summary and not summary.startswith(f"{name}(") else "")


def _methods(owner: type, without: Iterable[str] = ()) -> Iterator[str]:
    for name, value in vars(owner).items():
        if inspect.isfunction(value) and not name.startswith("_") and name not in without:
            yield "  " + _entry(name, value) if value.__name__ == name else f"  - `{name}`: as `{value.__name__}`"


def api_page() -> Iterator[str]:
    yield "These are in `spanloom`. [Tracing](../tracing.md) has examples."
    rows = []
    for name in sorted(spanloom.__all__, key=str.lower):
        value = getattr(spanloom, name)
        made_for_you = value in (spanloom.Span, spanloom.Tracer)
        rows += [
            f"- `{name}`" if made_for_you else _entry(name, value),
            *(_methods(value) if inspect.isclass(value) else ()),
        ]
    rows.append(_entry("testing.capture_spans", testing.capture_spans))
    rows += _methods(testing.CapturedSpans, without=("accept", "flush", "close"))
    yield "\n".join(rows)


def libraries_page() -> Iterator[str]:
    yield (
        "Each package has its name for `OTEL_PYTHON_DISABLED_INSTRUMENTATIONS`, and in brackets the other vendors' "
        "instrumentors that the launcher skips. Other providers' SDKs are [read on the HTTP client](../providers.md)."
    )
    yield library_list.reference()
    yield "## Oldest supported releases"
    pins = {}
    for name in ("oldest-agents.txt", "oldest.txt"):
        pins |= dict(re.findall(r"^(\S+)==(\S+)", (ROOT / "tests" / name).read_text(), re.M))
    wanted = {"opentelemetry-sdk", "wrapt", *(each.distribution for each in library_list.LIBRARIES)}
    yield ", ".join(f"{name} {pins[name]}" for name in sorted(wanted & set(pins))) + "."


def attributes_page() -> Iterator[str]:
    yield (
        "Names follow the OpenTelemetry GenAI conventions, and start with `spanloom.` only where those have none. "
        "*Input* and *output* are content. *Metadata* is always exported, redacted. An *identity* that is personal "
        "data becomes a pseudonym. The rest are structural, and never redacted. Messages are JSON in UTF-8."
    )
    yield attribute_list.reference()


def metrics_page() -> Iterator[str]:
    yield (
        "The `gen_ai.*` metrics have the names and buckets of semantic conventions v1.41, not the newer "
        f"`gen_ai.client.inference.*`. Labels follow each meaning: *common* is {_names(metric_list.COMMON)}, and "
        f"*model* is {_names(metric_list.MODEL)}."
    )
    yield metric_list.reference()


def pages() -> dict[Path, str]:
    makers = {
        "API": api_page,
        "Commands": commands_page,
        "Settings": settings_page,
        "Libraries": libraries_page,
        "Attributes": attributes_page,
        "Metrics": metrics_page,
    }
    note = "<!-- Generated by tools/reference.py -->"
    return {
        FOLDER / f"{title.lower()}.md": "\n\n".join((f"# {title}", note, *make())) + "\n"
        for title, make in makers.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")

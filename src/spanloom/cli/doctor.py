"""`spanloom doctor`: what an application started from this environment would trace, capture and deliver."""

import json
import logging
import os
import time
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.metadata import EntryPoint, PackageNotFoundError, entry_points, version
from itertools import groupby
from logging.handlers import BufferingHandler
from typing import Literal, NamedTuple

from opentelemetry.instrumentation.dependencies import get_dist_dependency_conflicts

from spanloom import backends, policy, settings
from spanloom.backends.destination import Destination
from spanloom.backends.probe import probe
from spanloom.backends.sinks import load_exporter
from spanloom.backends.transport import Delivery
from spanloom.core import keys
from spanloom.core.errors import UserError
from spanloom.core.guard import logger
from spanloom.core.terminal import printable
from spanloom.instrumentation import libraries
from spanloom.instrumentation.library import Library
from spanloom.processors.classify.authors import installed_ai_libraries
from spanloom.workbench.store.database import Database

Status = Literal["ok", "note", "problem"]
_DISABLED = "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS"
_ON_THE_WIRE = ("boto3", "cohere", "dashscope", "google-genai", "groq", "litellm", "mistralai", "ollama")
_TELEMETRY = (
    "spanloom",
    "opentelemetry",
    "openinference",
    "genai-prices",
    "langfuse",
    "langsmith",
    "mlflow",
    "openlit",
)


class Check(NamedTuple):
    name: str
    status: Status
    detail: str
    fix: str = ""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the checks as JSON")


def run(args: Namespace) -> int:
    with _warnings() as said:
        current = settings.current()
        sections = {"traced": list(_traced(current, said)), "captured": list(_captured(current))}
        said.clear()
        sections["backends"] = list(_backends(current))
        sections["settings"] = list(_settings(current, _drain(said)))
    rows = [(section, check) for section, checks in sections.items() for check in checks]
    if args.json:
        print(json.dumps([{"section": section, **check._asdict()} for section, check in rows], indent=2))
    else:
        for section, group in groupby(rows, key=lambda row: row[0]):
            print(section.capitalize())
            for _, check in group:
                print(f"  {check.status:8}{printable(check.name)}: {printable(check.detail)}")
                if check.fix:
                    print(f"  {'':8}fix: {printable(check.fix)}")
    return int(any(check.status == "problem" for _, check in rows))


@contextmanager
def _warnings(source: logging.Logger = logger) -> Iterator[list[logging.LogRecord]]:
    """What an application would log becomes part of the report."""
    handler = BufferingHandler(capacity=10_000)
    handler.setLevel(logging.WARNING)
    source.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        source.removeHandler(handler)


def _drain(said: list[logging.LogRecord]) -> list[str]:
    messages = [record.getMessage().removeprefix("spanloom: ") for record in said]
    said.clear()
    return messages


def _version(distribution: str) -> str:
    with suppress(PackageNotFoundError):
        return version(distribution)
    return ""


def _traced(current: settings.Settings, said: list[logging.LogRecord]) -> Iterator[Check]:
    if not current.enabled:
        yield Check("tracing", "note", "off, so nothing is patched", "unset OTEL_TRACES_EXPORTER and OTEL_SDK_DISABLED")
        return
    for library in libraries.LIBRARIES:
        name, installed = library.distribution, _version(library.distribution)
        if not installed:
            yield Check(name, "note", "not installed")
        elif library not in libraries.enabled():
            yield Check(name, "note", f"{installed}, not traced", f"take it out of {_DISABLED}")
        elif faults := _patch(library, said):
            yield Check(name, "problem", f"{installed}: {'; '.join(faults)}", f"upgrade {name} and spanloom")
        else:
            yield Check(name, "ok", f"{installed}, traced")
    for name in _ON_THE_WIRE:
        if (installed := _version(name)) and libraries.is_enabled("models"):
            yield Check(name, "ok", f"{installed}, model calls traced")
        elif installed:
            yield Check(name, "note", f"{installed}, not traced", f"take models out of {_DISABLED}")
    if untraced := _untraced():
        detail = f"{', '.join(untraced)}: only model calls over HTTP are read; agents and tools are inferred from those"
        yield Check(
            "other AI libraries", "note", detail, "for more, use @spanloom.agent, @spanloom.tool or an instrumentor"
        )
    rivals = {rival for library in libraries.enabled() for rival in library.rivals}
    points = entry_points(group="opentelemetry_instrumentor")
    for name in sorted(points.names & rivals):
        yield Check(f"{name} instrumentor", "note", "skipped, so that no call is counted twice")
    for point in sorted(points, key=lambda point: point.name):
        if point.name not in {*rivals, "spanloom"} and not current.disabled_libraries & {point.name.lower(), "*"}:
            yield _instrumentor(point)


def _untraced() -> list[str]:
    """A library's plug-ins and other parts, such as langchain-openai, have its name in front."""
    families = {each.distribution.removesuffix("-core").removesuffix("-slim") for each in libraries.LIBRARIES} - {"mcp"}
    starts = tuple(f"{name}-" for name in (*families - {"openai", "anthropic"}, *_TELEMETRY))
    known = {each.distribution for each in libraries.LIBRARIES}.union(_ON_THE_WIRE)
    return sorted(name for name in installed_ai_libraries() - known if not f"{name}-".startswith(starts))


def _instrumentor(point: EntryPoint) -> Check:
    """Start it as the launcher would. Many say only in a log record that they gave up."""
    name, fix = f"{point.name} instrumentor", "upgrade or uninstall its package"
    with _warnings(logging.root) as said, warnings.catch_warnings(action="ignore"):
        try:
            if point.dist is not None and (conflict := get_dist_dependency_conflicts(point.dist)):
                is_idle = not (conflict.found or conflict.found_any)
                return Check(name, "note" if is_idle else "problem", f"emits nothing: {conflict}", fix)
            instrumentor = point.load()()
            instrumentor.instrument(skip_dep_check=True)
        except Exception as error:
            status: Status = (
                "note" if isinstance(error, ModuleNotFoundError) and "." not in str(error.name) else "problem"
            )
            return Check(name, status, f"emits nothing: it cannot start ({type(error).__name__}: {error})", fix)
        faults = [record.getMessage() for record in said if record.levelno >= logging.ERROR]
        with suppress(Exception):  # the probes below are not for it to see
            instrumentor.uninstrument()
    if faults:
        return Check(name, "problem", f"may emit nothing: {faults[0]}", fix)
    return Check(name, "ok", "another package's; it starts, and what it emits passes the gate")


def _patch(library: Library, said: list[logging.LogRecord]) -> list[str]:
    """Patch the installed version for real, and return what went wrong."""
    said.clear()
    try:
        import_module(library.module)
        import_module(f"spanloom.instrumentation.adapters.{library.name}").install()
    except Exception as error:
        return [f"cannot be patched ({type(error).__name__}: {error})"]
    return _drain(said)


def _captured(current: settings.Settings) -> Iterator[Check]:
    rules = policy.current()
    yield Check("metadata", "ok", "models, tokens, cost, durations, errors and ids, redacted")
    if not current.content_allowed:
        yield Check("content", "ok", f"never: {settings.CAPTURE_MODE} forbids it")
    elif rules.forbids_content:
        yield Check("content", "note", "none until the policy can be read")
    else:
        live = [entry for entry in rules.capture if entry.expires > time.time()]
        cases = {
            f"{current.snapshot_rate * 100:g}% of traces": current.snapshot_rate,
            "failed traces": current.snapshot_on_failure,
            f"the policy's {len(live)} id{'s' * (len(live) > 1)}": live,
            f"the high-risk workflows {', '.join(sorted(rules.high_risk_workflows))}": rules.high_risk_workflows,
        }
        sides = [side for side, on in (("inputs", current.capture_input), ("outputs", current.capture_output)) if on]
        if sides and (chosen := [case for case, applies in cases.items() if applies]):
            yield Check("content", "ok", f"{' and '.join(sides)}, redacted, for {'; '.join(chosen)}")
        else:
            yield Check("content", "ok", "none; SPANLOOM_SNAPSHOT_RATE or `spanloom snapshot` switches it on")
    if rules.problem:
        yield Check("policy", "problem", rules.problem, "correct the file, or unset SPANLOOM_POLICY")
    else:
        yield Check("policy", "ok", str(current.policy or "none; the built-in redaction rules apply"))
    yield _hash_key(current)


def _hash_key(current: settings.Settings) -> Check:
    if current.hash_key:
        return Check("hash key", "ok", "from SPANLOOM_HASH_KEY")
    fix = "set SPANLOOM_HASH_KEY to one long random secret on every machine"
    keys.keyed_hash("")  # makes the key file, as the first traced call would
    with suppress(OSError, RuntimeError):
        if keys.key_file().read_bytes():
            return Check("hash key", "note", f"in {keys.key_file()}, so pseudonyms agree only on this machine", fix)
    return Check("hash key", "problem", "cannot be kept, so each process has its own pseudonyms", fix)


def _backends(current: settings.Settings) -> Iterator[Check]:
    remote: list[Destination] = []
    working: list[str] = []
    for name in current.exporters:
        try:
            if to := backends.destination_of(name, "traces"):
                remote.append(to)
                working.append(name)
            elif name == "tree":
                yield Check(name, "ok", "prints each task to standard error")
            elif name == "local":
                yield _local(current)
            elif name != "none":
                load_exporter(name).shutdown()
                yield Check(name, "note", "starts; it is another package's exporter, so it was not asked")
        except UserError as error:
            yield Check(name, "problem", "cannot start, so spans would be printed instead", str(error))
    if current.enabled:
        remote += [*backends.destinations("metrics", working), *backends.destinations("logs", working)]
    with ThreadPoolExecutor(len(remote) or 1) as pool:
        answers = list(pool.map(probe, remote))
    failing = set()
    for to, answer in zip(remote, answers, strict=True):
        name, place = f"{to.backend} {to.signal}", f"{to.address} ({to.protocol})"
        if answer.outcome is Delivery.ACCEPTED:
            yield Check(name, "ok", f"{place} answers")
        elif to.optional and answer.outcome is Delivery.UNSUPPORTED:
            yield Check(name, "note", f"{place} takes no {to.signal}")
        elif not (to.optional and to.backend in failing):
            failing.add(to.backend)
            yield Check(name, "problem", f"{place}: {answer.outcome.value} ({answer.detail})", answer.fix)


def _local(current: settings.Settings) -> Check:
    if isinstance(current.db, str):
        try:
            (database := Database(current.db)).check()
        except UserError as error:
            return Check("local", "problem", str(error), "correct SPANLOOM_DB, or start the database")
        return Check("local", "ok", f"writes to {database.name}")
    if os.access(current.db if current.db.exists() else current.db.absolute().parent, os.W_OK):
        return Check("local", "ok", f"writes to {current.db.absolute()}")
    return Check("local", "problem", f"cannot write {current.db.absolute()}", "set SPANLOOM_DB to a writable file")


def _settings(current: settings.Settings, more_problems: list[str]) -> Iterator[Check]:
    checks = [
        Check("value", "problem", problem, "correct or unset the variable")
        for problem in (*current.problems, *more_problems)
    ]
    distros = entry_points(group="opentelemetry_distro").names
    if (chosen := os.environ.get("OTEL_PYTHON_DISTRO")) and chosen not in distros:
        checks.append(Check("distro", "problem", f"{chosen} is not installed", "unset OTEL_PYTHON_DISTRO"))
    elif chosen != "spanloom" and (others := sorted(distros - {"spanloom"})):
        detail = f"{', '.join(others)} may set up the SDK instead; the gate then joins it"
        checks.append(Check("distro", "note", detail, "set OTEL_PYTHON_DISTRO=spanloom"))
    if not os.environ.get("OTEL_SERVICE_NAME") and "service.name" not in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", ""):
        checks.append(Check("service", "note", "has no name", "set OTEL_SERVICE_NAME"))
    yield from checks or [Check("values", "ok", "all are valid")]

"""The settings of tracing, read once from the environment. Backends and the workbench read their own variables."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from spanloom.semconv import attributes as A

T = TypeVar("T")
CAPTURE_MODE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_MODES = {"true": "SPAN_ONLY", "false": "NO_CONTENT"} | {
    mode.lower(): mode for mode in ("NO_CONTENT", "SPAN_ONLY", "EVENT_ONLY", "SPAN_AND_EVENT")
}
_RATE_OF_ENVIRONMENT = {"development": 1.0, "test": 0.1, "staging": 0.1}


@dataclass(frozen=True)
class Settings:
    exporters: tuple[str, ...] = ("otlp",)
    sdk_disabled: bool = False
    environment: str = ""
    content_mode: str = "SPAN_ONLY"
    snapshot_rate: float = 0.0
    snapshot_on_failure: bool = False
    snapshot_budget: int = 32 * 2**20
    capture_input: bool = True
    capture_output: bool = True
    max_content_bytes: int = 2**17
    scan_without_capture: bool = False
    tool_result_spans: bool = True
    infer_tasks: bool = True
    measure_tools: bool = True
    task_timeout: float = 600.0
    stream_usage: bool = False
    propagate_ids: bool = False
    export_logs: bool = False
    policy: Path | None = None
    prices: Path | None = None
    db: Path | str = field(default=Path("spanloom.db"), repr=False)  # a URL stays text
    schedule_delay: float = 5000
    hash_key: str = field(default="", repr=False)
    disabled_libraries: frozenset[str] = frozenset()
    ids: Mapping[str, str] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    """One message for each value that could not be used."""

    @property
    def enabled(self) -> bool:
        """Whether anything is traced. Without that, the application's metrics and logs may still be exported."""
        return self.exporters != ("none",)

    @property
    def content_allowed(self) -> bool:
        return self.content_mode != "NO_CONTENT"

    @cached_property
    def never_needs_content(self) -> bool:
        return not (self.snapshot_rate or self.snapshot_on_failure or self.policy or self.scan_without_capture)

    @property
    def tick(self) -> float:
        """Seconds between the gate's batches. A person who watches, or who switches capture on, gets short ones."""
        watched = self.policy is not None or "tree" in self.exporters or "local" in self.exporters
        return min(self.schedule_delay, 500 if watched else 5000) / 1000

    @classmethod
    def from_env(cls, env: Mapping[str, str] = os.environ) -> "Settings":
        problems: list[str] = []

        def read(name: str, parse: Callable[[str], T], default: T, private: T | None = None) -> T:
            if not (text := env.get(name, "").strip()):
                return default
            try:
                return parse(text)
            except ValueError as error:
                choice = default if private is None else private
                problems.append(f"{name}={text!r} {error}; using {choice}")
                return choice

        environment = _environment(env)
        mode = read(CAPTURE_MODE, _mode, "", "NO_CONTENT")
        default_rate = 1.0 if mode else _RATE_OF_ENVIRONMENT.get(environment.lower(), 0.0)
        rate = read("SPANLOOM_SNAPSHOT_RATE", _share, default_rate, 0.0)
        off = env.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
        own: dict[str, Any] = {
            name: read(f"SPANLOOM_{name.upper()}", parse, getattr(cls, name), False if parse is _switch else None)
            for name, parse in _PARSERS.items()
        }
        return cls(
            exporters=("none",) if off else read("OTEL_TRACES_EXPORTER", _names, cls.exporters) or cls.exporters,
            sdk_disabled=off,
            environment=environment,
            schedule_delay=max(read("OTEL_BSP_SCHEDULE_DELAY", _between(float, 0, 2**31, "milliseconds"), 5000), 10),
            content_mode=mode or cls.content_mode,
            snapshot_rate=0.0 if mode == "NO_CONTENT" else rate,
            disabled_libraries=frozenset(_names(env.get("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", ""))),
            ids={
                key: text for name, key in A.CORRELATION.items() if (text := read(f"SPANLOOM_{name.upper()}", str, ""))
            },
            problems=tuple(problems),
            **own,
        )


def _environment(env: Mapping[str, str]) -> str:
    pairs = (pair.partition("=") for pair in env.get("OTEL_RESOURCE_ATTRIBUTES", "").split(","))
    return {key.strip(): unquote(value.strip()) for key, _, value in pairs}.get("deployment.environment.name", "")


def _names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip().lower() for name in text.split(",") if name.strip()))


def _mode(text: str) -> str:
    if text.lower() not in _MODES:
        raise ValueError("is not NO_CONTENT, SPAN_ONLY, EVENT_ONLY, SPAN_AND_EVENT, true or false")
    return _MODES[text.lower()]


def _switch(text: str) -> bool:
    if text.lower() not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise ValueError("is not true or false")
    return text.lower() in ("true", "1", "yes", "on")


def _between(parse: Callable[[str], Any], low: float, high: float, what: str) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        try:
            if low <= (number := parse(text)) <= high:
                return number
        except ValueError:
            pass
        raise ValueError(f"is not {what} from {low} to {high}")

    return read


def is_url(address: object) -> bool:
    """Whether a store's address is meant for a database server, and so may hold a password."""
    return isinstance(address, str) and bool(re.search(r"://|password\s*=|^postgres(ql)?:|^[^/\\]*:[^/\\]*@", address))


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text)).absolute()  # the application may change directory later


_share = _between(float, 0, 1, "a number")
_PARSERS: dict[str, Callable[[str], Any]] = {
    "snapshot_on_failure": _switch,
    "snapshot_budget": _between(int, 0, 2**34, "a number of bytes"),
    "capture_input": _switch,
    "capture_output": _switch,
    "max_content_bytes": _between(int, 256, 2**26, "a number of bytes"),
    "scan_without_capture": _switch,
    "tool_result_spans": _switch,
    "infer_tasks": _switch,
    "measure_tools": _switch,
    "task_timeout": _between(float, 0.1, 86400, "a number of seconds"),
    "stream_usage": _switch,
    "propagate_ids": _switch,
    "export_logs": _switch,
    "policy": _path,
    "prices": _path,
    "db": lambda text: text if is_url(text) else _path(text),
    "hash_key": str,
}

_current: Settings | None = None


def current() -> Settings:
    """The settings of this process."""
    return _current or use(Settings.from_env())


def use(settings: Settings) -> Settings:
    """Make these the settings of this process, and report their problems."""
    global _current
    reported = _current.problems if _current else ()
    _current = settings
    for problem in settings.problems:
        if problem not in reported:
            logging.getLogger("spanloom").warning("spanloom: %s", problem)
    return settings

"""The Claude Agent SDK. The agent runs in a subprocess, so all is read from the JSON lines to and from that."""

import os
import sys
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

from spanloom.core.frozen import parsed
from spanloom.core.guard import contained
from spanloom.core.patching import Function, patch
from spanloom.instrumentation import approvals, driver
from spanloom.instrumentation.adapters.claude_agent_sdk.calls import Ledger
from spanloom.instrumentation.adapters.claude_agent_sdk.session import Session
from spanloom.instrumentation.hooks import Hook, watch

_PARTIAL = "--include-partial-messages"
_CLOUDS = {"CLAUDE_CODE_USE_BEDROCK": "aws.bedrock", "CLAUDE_CODE_USE_VERTEX": "gcp.vertex_ai"}
_OWN_TRACES = ("CLAUDE_CODE_ENABLE_TELEMETRY", "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA")
_sessions: WeakKeyDictionary[Any, Session] = WeakKeyDictionary()


def install() -> None:
    internal = "claude_agent_sdk._internal"
    transport = import_module(f"{internal}.transport.subprocess_cli").SubprocessCLITransport
    query = import_module(f"{internal}.query")
    watch(transport, "connect", _connecting)
    patch(transport, "_build_command", _with_usage)
    patch(transport, "read_messages", _reading)
    watch(transport, "write", _writing)
    watch(transport, "close", _closing)
    watch(query.Query, "_handle_control_request", _serving)
    watch(query, "answer_permission_request", _asking, optional=True)


def _connecting(transport: Any) -> Hook:
    if transport in _sessions:
        return
    options = transport._options
    env = {**os.environ, **options.env}
    on = {name for name in (*_CLOUDS, *_OWN_TRACES) if env.get(name, "").lower() in ("1", "true")}
    provider = next((_CLOUDS[name] for name in _CLOUDS if name in on), "anthropic")
    is_resumed = bool(options.resume or options.continue_conversation)
    session = _sessions[transport] = Session(Ledger(options.model, provider, on.issuperset(_OWN_TRACES), is_resumed))
    prompt = transport._prompt
    # With its prompt known, the task holds the start-up too, and the subprocess is told of its span.
    _, error = yield session.ask({"role": "user", "content": prompt}).context if isinstance(prompt, str) else None
    if error is not None:
        session.close(error)


def _with_usage(build: Function) -> Function:
    """Only a stream's events give a call's output tokens. Where we ask for them, the application does not see them."""

    def wrapper(transport: Any) -> Any:
        command = build(transport)
        if (session := _sessions.get(transport)) is not None and _PARTIAL not in command:
            session.hides_stream = True
            return [command[0], _PARTIAL, *command[1:]]
        return command

    return wrapper


def _reading(read: Function) -> Function:
    async def frames(source: Any, session: Session) -> Any:
        try:
            async for frame in source:
                with contained:
                    session.read(frame)
                kind = frame.get("type")
                is_partial = kind == "stream_event" or (kind == "system" and frame.get("status") == "requesting")
                if not (is_partial and session.hides_stream):
                    yield frame
        finally:
            with contained:
                session.close(sys.exception() or GeneratorExit())
            await source.aclose()

    def wrapper(transport: Any) -> Any:
        session = _sessions.get(transport)
        return read(transport) if session is None else frames(read(transport), session)

    return wrapper


def _writing(transport: Any, data: str) -> None:
    if (session := _sessions.get(transport)) is not None and (frame := parsed(data)).get("type") == "user":
        session.ask(frame["message"])


def _closing(transport: Any) -> None:
    if (session := _sessions.get(transport)) is not None:
        session.close(GeneratorExit())


def _serving(query: Any, request: Any) -> Hook:
    """The subprocess asks this one to run a tool, a hook or a permission's callback."""
    if (session := _sessions.get(query.transport)) is not None:
        asked = request["request"]
        meta = ((asked.get("message") or {}).get("params") or {}).get("_meta") or {}
        yield session.context_of(asked.get("tool_use_id") or meta.get("claudecode/toolUseId"))


def _asking(_: Any, request: Any) -> Hook:
    if (tool := driver.current_call()) is None or tool.op.type != "tool_call":
        return
    asked = str(tool.op.tool_name), tool.op.tool_call_id, request.get("input")
    approvals.ask(tool, *asked)
    answer, error = yield None
    if error is None and not tool.ended:
        allowed = answer.get("behavior") == "allow"
        tool.op.status = "success" if allowed else "blocked"
        approvals.decide(*asked, allowed, tool)

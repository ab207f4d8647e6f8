"""The judge's model, behind any OpenAI-compatible address, and the cap on what it may cost."""

import math
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from spanloom.backends.destination import checked_url, split_url, variable
from spanloom.backends.transport import untraced
from spanloom.core.errors import UserError
from spanloom.processors import prices
from spanloom.workbench.evaluation.scores import NotEvaluated
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries.evaluations import spend, spent

MAX_OUTPUT_TOKENS = 4000
ASSUMED_PRICE = (15 / 1e6, 75 / 1e6)
"""Dollars for an input and an output token of a model with no known price: those of a costly one."""
_SECONDS = 60
_WAITS = (1, 4, 16)  # seconds before each further try, unless the server says
_MAX_RUBRIC_BYTES = 16_000
_MAX_REPLY_BYTES = 2**20
_OF_THE_SCHEMA = re.compile(rb"(?i)response_format|schema|grammar")
_OPENAI_HOSTS = (".openai.com", ".azure.com")


@dataclass(frozen=True)
class JudgeEndpoint:
    url: str = field(repr=False)
    model: str
    key: str = field(default="", repr=False)
    rate: float = 0.1
    daily_cap: float = 1.0
    rubric: str = ""
    _refused: set[str] = field(default_factory=set, compare=False)  # parameters that the server has turned down

    @classmethod
    def from_env(cls) -> "JudgeEndpoint | None":
        url, model = variable("SPANLOOM_JUDGE_URL"), variable("SPANLOOM_JUDGE_MODEL")
        if not (url or model):
            return None
        if not (url and model):  # no default address: trace text goes only where it was sent
            raise UserError("a judge needs both SPANLOOM_JUDGE_URL, such as https://api.openai.com/v1, and _MODEL")
        parts = split_url(checked_url(url, "SPANLOOM_JUDGE_URL"))
        path = parts.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        return cls(
            parts._replace(path=path).geturl(),
            model,
            variable("SPANLOOM_JUDGE_API_KEY"),
            _number("SPANLOOM_JUDGE_RATE", cls.rate, 1, "a share from 0 to 1"),
            _number("SPANLOOM_JUDGE_DAILY_CAP", cls.daily_cap, 1e9, "a number of US dollars"),
            _rubric(variable("SPANLOOM_JUDGE_RUBRIC")),
        )

    def ask(self, ledger: Store, instructions: str, data: str, schema: dict[str, Any]) -> str:
        """The reply's text. The most that it could cost is booked first, so no crash or rival passes the cap."""
        day = time.strftime("%Y-%m-%d", time.gmtime())
        size = len((instructions + data).encode()) + len(orjson.dumps(schema))
        most = self._cost(size + 64, MAX_OUTPUT_TOKENS)  # a token has a byte or more
        with ledger.transaction():
            if spent(ledger, day) + most > self.daily_cap:
                raise NotEvaluated(f"the judge's cap of ${self.daily_cap:g} a day would be passed")
            spend(ledger, day, most)
        try:
            messages = [{"role": "system", "content": instructions}, {"role": "user", "content": data}]
            reply = self._constrained({"messages": messages}, schema)
        except _Refused:
            spend(ledger, day, -most)
            raise
        match reply:
            case {"usage": {"prompt_tokens": int(read), "completion_tokens": int(written)}} if read > 0 <= written:
                # Some servers count reasoning in the total alone.
                total = reply["usage"].get("total_tokens")
                written = max(written, total - read) if isinstance(total, int) else written
                spend(ledger, day, self._cost(read, written) - most)
        match reply:
            case {"choices": [{"message": {"content": str(text)}}, *_]}:
                return text
        raise NotEvaluated("the judge's reply has no text")

    def _cost(self, read: int, written: int) -> float:
        listed = prices.cost("", self.model, None, time.time_ns(), prices.Tokens(read, written))  # type: ignore[arg-type]
        return read * ASSUMED_PRICE[0] + written * ASSUMED_PRICE[1] if listed is None else listed

    def _constrained(self, asked: dict[str, Any], schema: dict[str, Any]) -> Any:
        """A server that turns the schema down is asked without it; from then on, if that is what it minded."""
        if "response_format" not in self._refused:
            wanted = {"type": "json_schema", "json_schema": {"name": "grades", "strict": True, "schema": schema}}
            with suppress(_Invalid):
                return self._post(asked | {"response_format": wanted})
        reply = self._post(asked)
        self._refused.add("response_format")
        return reply

    def _post(self, asked: dict[str, Any]) -> Any:
        for wait in _WAITS:
            try:
                return self._post_once(asked)
            except _Again as refusal:
                time.sleep(wait if refusal.seconds is None else refusal.seconds)
        return self._post_once(asked)

    def _post_once(self, asked: dict[str, Any]) -> Any:
        from http.client import HTTPException
        from urllib import error, request

        # OpenAI's reasoning models refuse `max_tokens`; other servers may ignore its successor.
        is_openai = (split_url(self.url).hostname or "").endswith(_OPENAI_HOSTS)
        limit = "max_completion_tokens" if is_openai or "max_tokens" in self._refused else "max_tokens"
        body = orjson.dumps({"model": self.model, **asked, limit: MAX_OUTPUT_TOKENS})
        post = request.Request(self.url, body, {"content-type": "application/json", "user-agent": "spanloom"})
        if self.key:
            post.add_unredirected_header("authorization", f"Bearer {self.key}")
        try:
            with untraced(), request.urlopen(post, timeout=_SECONDS) as response:
                return orjson.loads(response.read(_MAX_REPLY_BYTES))
        except error.HTTPError as refusal:
            said, after = f"the judge answered HTTP {refusal.code}", refusal.headers.get("retry-after", "")
            why = b""
            with refusal, suppress(OSError, HTTPException):
                why = refusal.read(2**16)
            if refusal.code == 400 and limit == "max_tokens" and b"max_completion_tokens" in why:
                self._refused.add(limit)
                raise _Again(said, 0) from None
            if refusal.code in (400, 422, 501) or (refusal.code == 500 and _OF_THE_SCHEMA.search(why)):
                raise _Invalid(said) from None
            if refusal.code in (429, 503):
                raise _Again(said, min(int(after[:9]), _SECONDS) if after.isdecimal() else None) from None
            # A gateway that gave up may have left the model running, and billing.
            raise (_Refused if refusal.code < 500 else NotEvaluated)(said) from None
        except error.URLError:
            raise _Refused("the judge cannot be reached") from None
        except (OSError, HTTPException, ValueError) as failure:
            raise NotEvaluated(f"the judge's reply could not be read ({type(failure).__name__})") from None


class _Refused(NotEvaluated):
    """The model did no work, so nothing was billed."""


class _Invalid(_Refused):
    """The server did not accept the request."""


class _Again(_Refused):
    def __init__(self, message: str, seconds: int | None) -> None:
        super().__init__(message)
        self.seconds = seconds


def _rubric(path: str) -> str:
    if not path:
        return ""
    try:
        text = Path(path).expanduser().read_text("utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise UserError(f"SPANLOOM_JUDGE_RUBRIC must name a UTF-8 text file: {error}") from None
    if not 0 < len(text.encode()) <= _MAX_RUBRIC_BYTES:
        raise UserError(f"the rubric in {path} must have from 1 to {_MAX_RUBRIC_BYTES:,} bytes")
    return text


def _number(name: str, default: float, most: float, what: str) -> float:
    try:
        number = float(variable(name) or default)
    except ValueError:
        number = math.nan
    if not 0 <= number <= most:
        raise UserError(f"{name}={variable(name)!r} is not {what}")
    return number

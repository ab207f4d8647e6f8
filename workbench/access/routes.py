"""What a part of the workbench declares to get an address or a background job."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import parse_qsl

import orjson
from starlette.requests import Request
from starlette.responses import Response

from spanloom.core.errors import UserError
from spanloom.workbench.access.tokens import Caller, Role
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.database import Database


class Refusal(UserError):
    """Bad input with an HTTP status of its own."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(repr=False)
class WebRequest:
    """A request that was let in. On a public route, `caller` and `store` are not set."""

    request: Request
    body: bytes
    database: Database
    locked: bool  # whether the server asks for a token
    caller: Caller = field(init=False)
    store: Store = field(init=False)

    @property
    def params(self) -> Mapping[str, Any]:
        return self.request.path_params

    @property
    def query(self) -> Mapping[str, str]:
        return self.request.query_params

    @property
    def form(self) -> dict[str, str]:
        return dict(parse_qsl(self.body.decode("utf-8", "replace"), keep_blank_values=True))

    @property
    def json(self) -> dict[str, Any]:
        try:
            value = orjson.loads(self.body.removeprefix(b"\xef\xbb\xbf"))
        except orjson.JSONDecodeError as error:
            raise UserError(f"the body is not JSON: {error}") from None
        if not isinstance(value, dict):
            raise UserError("the body must be a JSON object")
        return value


@dataclass(frozen=True)
class Route:
    """The handler is a plain function that runs in a thread. Only a POST may change anything but the audit log."""

    method: Literal["GET", "POST"]
    path: str
    needs: Role | Literal["public"]
    handler: Callable[[WebRequest], Response]
    max_bytes: int = 2**20


@dataclass(frozen=True)
class Job:
    """Runs in a thread of its own, with a store of every tenant, `every` seconds after its last run ended.

    Of several servers, only one runs it at a time.
    """

    name: str
    run: Callable[[Store], object]
    every: float

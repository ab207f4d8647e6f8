"""Each vendor's endpoint and keys, from its own usual variables. No OTEL_EXPORTER_OTLP_* header reaches a vendor."""

from base64 import b64encode
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from spanloom.backends.destination import (
    Destination,
    Signal,
    checked_url,
    compression,
    parse_headers,
    timeout,
    variable,
)
from spanloom.core.errors import UserError


def _secret(*names: str) -> str:
    if not (value := variable(*names)):
        raise UserError(f"{names[0]} is not set")
    if not (value.isascii() and value.isprintable()):
        raise UserError(f"{names[0]} holds a character that no key has; copy the key again")
    return value


def _base_url(default: str, *names: str) -> str:
    return checked_url(variable(*names) or default, next(filter(variable, names), names[0])).rstrip("/")


def _destination(name: str, signal: Signal, url: str, headers: dict[str, str]) -> Destination:
    return Destination(
        name,
        signal,
        url,
        # HTTP clients write headers as Latin-1, and a project's name may be in any script.
        headers={key: value.encode(errors="replace").decode("latin-1") for key, value in headers.items() if value},
        timeout=timeout(signal),
        compression="none" if compression(signal, "gzip") == "none" else "gzip",  # not all take deflate
    )


def _langfuse(signal: Signal) -> Destination:
    login = b64encode(f"{_secret('LANGFUSE_PUBLIC_KEY')}:{_secret('LANGFUSE_SECRET_KEY')}".encode()).decode()
    base = _base_url("https://cloud.langfuse.com", "LANGFUSE_BASE_URL", "LANGFUSE_HOST")
    headers = {"authorization": f"Basic {login}", "x-langfuse-ingestion-version": "4"}
    return _destination("langfuse", signal, f"{base}/api/public/otel/v1/traces", headers)


def _langsmith(signal: Signal) -> Destination:
    headers = {
        "x-api-key": _secret("LANGSMITH_API_KEY", "LANGCHAIN_API_KEY"),
        "langsmith-project": variable("LANGSMITH_PROJECT", "LANGCHAIN_PROJECT"),
        "x-tenant-id": variable("LANGSMITH_WORKSPACE_ID"),
    }
    base = _base_url("https://api.smith.langchain.com", "LANGSMITH_ENDPOINT", "LANGCHAIN_ENDPOINT")
    return _destination("langsmith", signal, f"{base}/otel/v1/traces", headers)


def _phoenix(signal: Signal) -> Destination:
    headers = {
        "authorization": variable("PHOENIX_API_KEY") and f"Bearer {_secret('PHOENIX_API_KEY')}",
        "x-project-name": variable("PHOENIX_PROJECT", "PHOENIX_PROJECT_NAME"),
        **parse_headers(variable("PHOENIX_CLIENT_HEADERS")),
    }
    base = _base_url("http://localhost:6006", "PHOENIX_COLLECTOR_ENDPOINT").removesuffix("/v1/traces")
    return _destination("phoenix", signal, f"{base}/v1/traces", headers)


def _datadog(signal: Signal) -> Destination:
    own_endpoint = variable("SPANLOOM_DATADOG_ENDPOINT")  # an Agent or a proxy, which may hold the key itself
    headers = {"dd-api-key": _secret("DD_API_KEY") if variable("DD_API_KEY") or not own_endpoint else ""}
    if signal == "traces":
        headers |= {"dd-otlp-source": "llmobs", "compute_stats": "true", "dd-ml-app": variable("DD_LLMOBS_ML_APP")}
    site = (variable("DD_SITE") or "datadoghq.com").removeprefix("https://").removeprefix("app.")
    base = _base_url(f"https://otlp.{site}", "SPANLOOM_DATADOG_ENDPOINT")
    return replace(_destination("datadog", signal, f"{base}/v1/{signal}", headers), delta=True)


class Vendor(NamedTuple):
    destination: Callable[[Signal], Destination]
    keys: str
    """The variables to check when it denies a request."""
    host: str
    """The variable to check when it does not answer."""
    signals: tuple[Signal, ...] = ("traces",)


VENDORS = {
    "langfuse": Vendor(_langfuse, "LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY", "LANGFUSE_BASE_URL"),
    "langsmith": Vendor(_langsmith, "LANGSMITH_API_KEY", "LANGSMITH_ENDPOINT"),
    "phoenix": Vendor(_phoenix, "PHOENIX_API_KEY", "PHOENIX_COLLECTOR_ENDPOINT"),
    "datadog": Vendor(_datadog, "DD_API_KEY", "DD_SITE or SPANLOOM_DATADOG_ENDPOINT", ("traces", "metrics", "logs")),
}

"""Who is measured, how each is switched, and their virtual environments."""

import os
import subprocess
import sys
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / "bench"
TRACED = {
    "sdks": ("openai", "anthropic", "langchain", "langchain-openai", "langgraph", "google-genai", "boto3", "litellm"),
    # The launcher skips OpenLLMetry's instrumentor without the first, and OpenInference's without the second.
    "llama-index": ("llama-index", "llama-index-multi-modal-llms-openai", "llama-index-core>=0.14.19"),
    "crewai": ("crewai",),
}
"""By stack. Each has environments of its own, where a peer has only the instrumentors that the stack needs."""
DISTRO = ("opentelemetry-distro", "opentelemetry-exporter-otlp")
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
# Anthropic's SDK would add a span of its own, and its cost, to each of a peer's.
NO_NATIVE_SPAN = {"ANTHROPIC_OPEN_TELEMETRY": "false"}
# Left to itself, glibc tunes these from a process's history, and two like processes then differ in page faults.
STEADY_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "HF_HUB_OFFLINE": "1",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
}


@dataclass(frozen=True)
class Contender:
    name: str
    packages: Mapping[str, tuple[str, ...]]
    """By stack."""
    content: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The environment for content "on" and "off"."""
    stack: str = "sdks"

    def on(self, stack: str) -> "Contender":
        return replace(self, stack=stack)

    @property
    def home(self) -> Path:
        return BUILD / self.stack / self.name

    @property
    def python(self) -> list[str]:
        return [str(self.home / "bin" / "python")]

    @property
    def launched(self) -> list[str]:
        return [str(self.home / "bin" / "opentelemetry-instrument"), *self.python]


def _peer(
    name: str, prefix: str, libraries: tuple[str, str, str], on: dict[str, str], off: dict[str, str]
) -> Contender:
    """`libraries` has a line for each stack."""
    lines = zip(TRACED, libraries, strict=True)
    packages = {stack: (*DISTRO, *(prefix + library for library in line.split())) for stack, line in lines}
    return Contender(name, packages, {"on": on | NO_NATIVE_SPAN, "off": off | NO_NATIVE_SPAN})


STOCK = Contender("stock", dict.fromkeys(TRACED, DISTRO), {"off": {}})
SPANLOOM = Contender(
    "spanloom", dict.fromkeys(TRACED, ("--editable", str(ROOT))), {"on": {CAPTURE: "SPAN_ONLY"}, "off": {}}
)
PEERS = (
    _peer(  # it has nothing for LiteLLM or CrewAI
        "otel-genai",
        "opentelemetry-instrumentation-",
        (
            "genai-openai genai-anthropic genai-langchain google-genai genai-bedrock",
            "genai-llama-index genai-openai",
            "",
        ),
        {CAPTURE: "SPAN_ONLY"},
        {},
    ),
    _peer(
        "openinference",
        "openinference-instrumentation-",
        ("openai anthropic langchain google-genai bedrock litellm", "llama-index", "crewai openai"),
        {},
        {
            f"OPENINFERENCE_HIDE_{what}": "true"
            for what in ("INPUTS", "OUTPUTS", "EMBEDDINGS_TEXT", "EMBEDDINGS_VECTORS")
        },
    ),
    _peer(
        "openllmetry",
        "opentelemetry-instrumentation-",
        ("openai anthropic langchain google-generativeai bedrock litellm", "llamaindex openai", "crewai openai"),
        {},
        {"TRACELOOP_TRACE_CONTENT": "false"},
    ),
)
CONTENDERS = {contender.name: contender for contender in (SPANLOOM, *PEERS)}


def environment() -> dict[str, str]:
    """This process's environment, without what would configure or redirect a contender."""
    ambient = (
        "OTEL_",
        "SPANLOOM_",
        "OPENINFERENCE_",
        "TRACELOOP_",
        "OPENAI_",
        "ANTHROPIC_",
        "LANGCHAIN_",
        "LANGSMITH_",
        "AWS_",
        "GOOGLE_",
        "GEMINI_",
        "LITELLM_",
    )
    kept = {name: value for name, value in os.environ.items() if not name.startswith((*ambient, "PYTHON"))}
    # tests/ has the builders of the provider's replies.
    return (
        kept
        | STEADY_HEAP
        | OFFLINE
        | {"PYTHONPATH": str(ROOT / "tests"), "PYTHONHASHSEED": "0", "no_proxy": "127.0.0.1"}
    )


def install(contenders: list[Contender]) -> dict[str, list[str]]:
    """Build the venvs that are missing or stale, and return the packages that each adds to the stock one."""
    shared = _install(STOCK.on(contenders[0].stack), [], "")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    packaging = repr([project["dependencies"], project["entry-points"]])
    versions = {STOCK.name: shared}
    for contender in contenders:
        frozen = _install(contender, shared, packaging if contender.name == SPANLOOM.name else "")
        versions[contender.name] = [package for package in frozen if package not in shared]
    return versions


def _install(contender: Contender, pinned: list[str], packaging: str) -> list[str]:
    wanted = (*TRACED[contender.stack], *contender.packages[contender.stack])
    recipe = repr([wanted, pinned, packaging])
    stamp, frozen, constraints = (contender.home / name for name in ("recipe.txt", "frozen.txt", "constraints.txt"))
    if not stamp.exists() or stamp.read_text() != recipe:
        print(f"Installing {contender.name} into {contender.home}", file=sys.stderr)
        uv, python = [sys.executable, "-m", "uv", "-q"], ["--python", str(contender.home)]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, contender.home], check=True)
        constraints.write_text("\n".join(pinned))
        subprocess.run([*uv, "pip", "install", *python, "-c", constraints, *wanted], check=True)
        frozen.write_bytes(subprocess.check_output([*uv, "pip", "freeze", *python, "--exclude-editable"]))
        stamp.write_text(recipe)
    return frozen.read_text().split()

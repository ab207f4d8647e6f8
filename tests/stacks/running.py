"""Runs a stack's application in its environment, against the scripted model."""

import json
import os
import re
import subprocess
from importlib.metadata import distributions
from pathlib import Path

import pytest
from stacks.scripted import ANSWER, reply

from spanloom.instrumentation.libraries import LIBRARIES
from support.launch import ROOT, launch
from support.provider import Provider

APPS = Path(__file__).parent / "apps"
SCENARIOS = Path(__file__).parent / "scenarios.py"
ENVIRONMENTS = Path(os.environ.get("STACKS", ROOT / ".venv-stacks")).absolute()
NOT_REPORTING_HOME = {
    **dict.fromkeys(("AGNO_TELEMETRY", "HAYSTACK_TELEMETRY_ENABLED", "CREWAI_TRACING_ENABLED"), "false"),
    **dict.fromkeys(("CREWAI_DISABLE_TELEMETRY", "CREWAI_DISABLE_VERSION_CHECK", "MLFLOW_DISABLE_TELEMETRY"), "true"),
    **dict.fromkeys(("DO_NOT_TRACK", "HF_HUB_OFFLINE", "LITELLM_LOCAL_MODEL_COST_MAP"), "True"),
}
HOLDING_NOTHING_BACK = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}


def _variables(provider, home):
    return {
        **NOT_REPORTING_HOME,
        # What a package sends to the internet all the same ends at the provider, which refuses it.
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), provider.url),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1,localhost"),
        **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{provider.url}/v1"),
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "test"),
        "HOME": str(home),
    }


def _instrumentors(environment):
    """The other vendors' entry points, that the launcher would load."""
    installed = distributions(path=list(map(str, (ENVIRONMENTS / environment).glob("lib/*/site-packages"))))
    points = [point for each in installed for point in each.entry_points.select(group="opentelemetry_instrumentor")]
    return {point.name for point in points} - {"spanloom", *(name for each in LIBRARIES for name in each.rivals)}


def run_scenarios(row, folder, env, *only):
    """What happened in each run of a file in frameworks/."""
    environment = (re.findall(r'(?m)^ENVIRONMENT = "(\w+)"', row.read_text()) or ["most"])[0]
    with Provider() as provider:
        env = _variables(provider, folder) | {"SPANLOOM_EXPORT_LOGS": "true"} | env
        env["OTEL_PYTHON_DISABLED_INSTRUMENTATIONS"] = ",".join(_instrumentors(environment))
        bin_dir = ENVIRONMENTS / environment / "bin"
        done = launch(folder, SCENARIOS, row, *only, env=env, bin_dir=bin_dir, check=False, timeout=600)
    if done.returncode:
        pytest.fail(f"{done.stderr[-4000:]}\nexit status {done.returncode}", pytrace=False)
    if fault := re.search(r"(?s)contained its own.{0,3000}", done.stderr):
        pytest.fail(fault[0], pytrace=False)
    return json.loads((folder / "runs.json").read_text())


def with_spanloom(stack, folder, env):
    others = _instrumentors(stack.environment) - set(stack.instrumentors)
    others |= {f"spanloom_{name}" for name in stack.instrumentors}  # so that the launcher takes the other vendor's
    env = {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": ",".join(others), "SPANLOOM_EXPORT_LOGS": "true", **env}
    with Provider(default=reply) as provider:
        bin_dir, env = (
            ENVIRONMENTS / stack.environment / "bin",
            _variables(provider, folder) | HOLDING_NOTHING_BACK | env,
        )
        done = launch(folder, APPS / f"{stack.app}.py", env=env, bin_dir=bin_dir, timeout=600)
    assert ANSWER in done.stdout, done.stderr


def without_spanloom(stack, folder, env):
    python = ENVIRONMENTS / stack.environment / "bin" / "python"
    command = [python, APPS / "stock.py", APPS / f"{stack.app}.py", *stack.instrumentors]
    with Provider(default=reply) as provider:
        env = os.environ | _variables(provider, folder) | HOLDING_NOTHING_BACK | env
        done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True, timeout=600)
    assert ANSWER in done.stdout, done.stderr

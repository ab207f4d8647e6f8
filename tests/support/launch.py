"""Runs a script as a user would: under the real launcher, in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def command(script, *args, bin_dir=None):
    bin_dir = Path(bin_dir or Path(sys.executable).parent)
    return [str(bin_dir / "opentelemetry-instrument"), str(bin_dir / "python"), str(script), *map(str, args)]


def launch(tmp_path, source, *args, env=None, bin_dir=None, check=True, timeout=120):
    """`source` is a script's text or path. Spans go to `tree` unless `env` names an endpoint or an exporter."""
    if not isinstance(source, Path):
        (tmp_path / "app.py").write_text(textwrap.dedent(source))
        source = tmp_path / "app.py"
    env = {key: str(value) for key, value in (env or {}).items()}
    if not any(key.endswith("ENDPOINT") for key in env):
        env.setdefault("OTEL_TRACES_EXPORTER", "tree")
    done = subprocess.run(
        command(source, *args, bin_dir=bin_dir),
        env={**os.environ, **env},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    if check:
        assert done.returncode == 0, done.stderr
        assert "contained its own" not in done.stderr, done.stderr
    return done


def run(*command):
    """What a command that must succeed prints."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

"""Installs the project into fresh venvs with pip, and runs it away from the checkout."""

import os
import shutil
import sys

import pytest

from support.launch import ROOT, launch, run
from support.manual import Reader, examples
from support.receiver import Receiver

STOCK = {
    "OTEL_PYTHON_DISTRO": "distro",
    "OTEL_PYTHON_CONFIGURATOR": "configurator",
    "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
}


@pytest.fixture(scope="module")
def bin_dir(tmp_path_factory, wheel):
    """A venv with only the wheel."""
    folder = tmp_path_factory.mktemp("install")
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", wheel)
    return folder / "venv/bin"


def trace_the_example(tmp_path, bin_dir, whole=True, **env):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    with Receiver() as receiver:
        done = launch(tmp_path, tmp_path / "examples/support_agent.py", env={**receiver.env, **env}, bin_dir=bin_dir)
    assert len({span.trace_id for span in receiver.spans}) == 1 or not whole
    assert len([span for span in receiver.spans if "gen_ai.usage.input_tokens" in span.attributes]) == 5
    assert b"arrived damaged" not in receiver.raw
    return done.stderr.splitlines()[1:]  # after the example's own note on its scripted model


# These build on each other, in this order, to spare a venv for each.


def test_it_starts_cleanly_with_no_traced_library(tmp_path, bin_dir):
    source = """
        import spanloom.semconv
        from importlib.util import find_spec
        print(spanloom.__file__, find_spec("semconv"), find_spec("openai"))
    """
    done = launch(tmp_path, source, bin_dir=bin_dir)
    assert done.stdout.endswith("site-packages/spanloom/__init__.py None None\n") and done.stderr == ""
    assert "doctor" in run(bin_dir / "spanloom", "--help")


def test_the_wheel_traces_the_example(tmp_path, bin_dir):
    run(bin_dir / "pip", "install", "openai", "langchain-core")
    assert trace_the_example(tmp_path, bin_dir) == []


def test_a_git_url_traces_the_example(tmp_path, bin_dir):
    run(bin_dir / "pip", "install", "--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}")
    assert trace_the_example(tmp_path, bin_dir) == []


@pytest.mark.parametrize("chosen", [{}, STOCK], ids=["ours", "stock"])
def test_beside_the_stock_distro(tmp_path, bin_dir, chosen):
    run(bin_dir / "pip", "install", "opentelemetry-distro")
    noise = trace_the_example(tmp_path, bin_dir, **chosen)
    assert noise == [] or chosen  # the launcher itself says which configurator it passed over


def test_beside_other_vendors_instrumentors(tmp_path, bin_dir):
    run(bin_dir / "pip", "install", "openinference-instrumentation-openai", "opentelemetry-instrumentation-langchain")
    assert trace_the_example(tmp_path, bin_dir) == []


def test_calls_count_once_even_where_the_stock_distro_starts_those(tmp_path, bin_dir):
    trace_the_example(tmp_path, bin_dir, whole=False, **STOCK)


def test_the_tutorial_works_from_the_wheel(tmp_path, wheel):
    install, *steps = examples("docs/tutorial.md")
    path = os.pathsep.join([str(tmp_path / ".venv" / "bin"), os.path.dirname(sys._base_executable), os.defpath])
    with Reader(tmp_path, {"PATH": path}, {}) as reader:
        reader.run(install.text.replace("'.[", f"'{wheel}[") + "pip install pytest", timeout=900)
        for step in steps:
            reader.follow(step)

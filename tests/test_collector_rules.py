"""The Collector's generated files follow the Python tables. tests/collector/ runs them on the real Collector."""

import subprocess
import sys
from pathlib import Path

CONFIGS = Path(__file__).parents[1] / "collector-config"


def generated(folder):
    single = ("rules.yaml", "monitoring/alerts.yaml", "monitoring/dashboard.json")
    paths = [*(folder / name for name in single), *folder.glob("backends/*.yaml")]
    return {str(path.relative_to(folder)): path.read_text(encoding="utf-8") for path in paths}


def test_the_committed_rules_are_what_the_tables_generate(tmp_path):
    for module in ("generator", "generator.monitoring"):
        subprocess.run([sys.executable, "-m", module, tmp_path], cwd=CONFIGS, check=True)
    fresh, committed = generated(tmp_path), generated(CONFIGS)
    stale = sorted(name for name in fresh | committed if fresh.get(name) != committed.get(name))
    assert not stale, f"run `make -C collector-config rules PYTHON={sys.executable}`"

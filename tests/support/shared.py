"""Public data sets that may lie beside the checkout. Tests that need them skip where they do not."""

from pathlib import Path

import pytest

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the data sets in ../shared/data are not there")

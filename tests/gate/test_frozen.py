import subprocess
import sys

import pytest

from spanloom.core.frozen import dumps


def test_an_unknown_object_does_not_import_numpy():
    source = "import sys; from spanloom.core.frozen import dumps; dumps(object()); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", source]).returncode == 0


def test_numpy_s_values_are_plain_numbers():
    np = pytest.importorskip("numpy")
    values = [np.array([0.1, 2], np.float32), np.int64(3), np.float64(0.5), np.array([object()])]
    assert dumps(values) == b'[[0.1,2.0],3,0.5,"<ndarray>"]'

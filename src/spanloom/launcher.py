"""Loaded by `opentelemetry-instrument` itself, before it starts the application.

Of two installed distros the launcher takes whichever it finds first. Where the other one is only the stock distro,
this settles it for Spanloom.
"""

import os
from importlib.metadata import entry_points

if set(entry_points(group="opentelemetry_distro").names) == {"distro", "spanloom"}:
    os.environ.setdefault("OTEL_PYTHON_DISTRO", "spanloom")

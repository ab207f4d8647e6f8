"""Finds whose code made a span, a log record or a metric: the application's, an AI library's or another library's.

A scope's name does not tell, since a library may be handed the application's tracer or write to the root logger. So
the calling file is traced to its installed distribution, whose own description says whether it is about models.
"""

import os
import re
import sys
from functools import lru_cache
from pathlib import Path
from types import FrameType, ModuleType

from spanloom.processors.classify import tables as T
from spanloom.semconv.record import Author

_LIBRARY = re.compile(T.LIBRARIES)
_PLUMBING = (
    *("opentelemetry.sdk.", "opentelemetry.trace", "opentelemetry.util._", "opentelemetry.logs", "opentelemetry._"),
    *("contextlib", "spanloom."),
)
_CARRIERS = tuple(f"{name.replace('-', '_')}." for name in T.GENERAL_PURPOSE)
_TRACER_METHODS = ("start_span", "start_as_current_span")
_DECORATORS = ("inner", "async_wrapper")  # contextlib's and the API's
_SELF_DESCRIPTION = re.compile(r"^(?:Name|Summary|Keywords): (.*)", re.MULTILINE)
_REQUIREMENT = re.compile(r"^Requires-Dist: (?!.*\bextra\b)([\w.-]+)", re.MULTILINE)


def of_caller(scope: str) -> Author:
    """The author of the code that is calling OpenTelemetry's API now."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        function, module = frame.f_code.co_name, str(frame.f_globals.get("__name__"))
        if module.startswith(_CARRIERS):
            if function == "wrapper":  # a decorator, which records arguments and results on its own
                return "library"
        elif module.startswith(_PLUMBING):
            if function in _DECORATORS:  # above it is whoever calls the decorated function
                return of_module(scope) or "application"
        elif function not in _TRACER_METHODS:
            return of_file(frame.f_code.co_filename)
        frame = frame.f_back
    return "application"


def of_module(name: str) -> Author | None:
    """Scopes and loggers are mostly named after a module, or something in it."""
    name = name.replace("-", "_")
    while name:
        module = sys.modules.get(name)
        # Any other way of asking would make a lazy module load.
        fields = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
        if isinstance(file := fields.get("__file__"), str):
            return of_file(file)
        name = name.rpartition(".")[0]
    return None


def is_ai_library(author: Author | None, scope: str) -> bool:
    """A known library's name counts too, unless it is that of a module of the application's."""
    if author == "ai library":
        return True
    return bool(_LIBRARY.match(scope)) and (author != "application" or of_module(scope) != "application")


@lru_cache(maxsize=4096)
def of_file(file: str) -> Author:
    roots = [entry for entry in sys.path if isinstance(entry, str) and file.startswith(os.path.join(entry, ""))]
    if not (root := max(roots, key=len, default="")):
        return "application"
    folder, _, name = os.path.relpath(file, root).replace(os.sep, "/").rpartition("/")
    return _of_installed(Path(root), f"{folder}/" if folder else name)


@lru_cache(maxsize=1024)
def _of_installed(root: Path, place: str) -> Author:
    """`place` is a folder or a lone module, as a distribution's RECORD spells it."""
    listed = re.compile(rf"\n{re.escape(place)}[^/,]*,")
    words = set(re.split(r"[/_.]", place.lower()))

    def unlikeness(info: Path) -> float:
        own = info.name.lower().partition("-")[0].split("_")
        return -len(words.intersection(own)) / len(own)

    for info in sorted(root.glob("*.dist-info"), key=unlikeness):
        if listed.search("\n" + _read(info / "RECORD")):
            return _of_distribution(info)
    return "library" if root.name in ("site-packages", "dist-packages") else "application"


def installed_ai_libraries() -> set[str]:
    """Their names, but for those that are there only because another of them requires it."""
    infos = [info for root in sys.path for info in Path(root).glob("*.dist-info")]
    found = [info for info in infos if _of_distribution(info) == "ai library"]
    required = {_canonical(name) for info in found for name in _REQUIREMENT.findall(_read(info / "METADATA"))}
    return {_canonical(info.name.partition("-")[0]) for info in found} - required


def _of_distribution(info: Path) -> Author:
    name = _canonical(info.name.partition("-")[0])
    if _is_application(name, info):
        return "application"
    if name.startswith(T.GENERAL_PURPOSE):
        return "library"
    header = _read(info / "METADATA").partition("\n\n")[0]
    names = [name, *map(_canonical, _REQUIREMENT.findall(header))]
    said = " ".join((*names, *_SELF_DESCRIPTION.findall(header)))
    return "ai library" if re.search(T.ABOUT_MODELS, said) or any(map(_LIBRARY.match, names)) else "library"


def _is_application(name: str, info: Path) -> bool:
    if name == _canonical(os.environ.get("OTEL_SERVICE_NAME", "")):
        return True
    origin = _read(info / "direct_url.json")
    if '"file:' not in origin or _LIBRARY.match(name) or "conda" in _read(info / "INSTALLER"):
        return False  # conda builds everything from a folder
    # An image often installs every library from a wheel file, so a file must also be what the command runs.
    named = {_canonical(re.split(r"[.:]", os.path.basename(word))[0]) for word in sys.orig_argv}
    return '"dir_info"' in origin or name in named


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""

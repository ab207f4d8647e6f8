"""Names and places, found by Presidio with a spaCy model. Both are optional."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from spanloom.core.guard import warn_once
from spanloom.processors.redaction.scanner import Finding

_ENTITIES = ["PERSON", "LOCATION"]
_CHUNK = 20_000  # characters: spaCy's memory grows with the text, and Presidio compares all pairs of results
_OVERLAP = 200


@cache
def finder(model: str) -> Callable[[bytes], Iterator[Finding]] | None:
    with suppress(Exception):  # a missing package, a missing model, or one for another spaCy
        engine, language = _engine(model)
        return lambda data: _find(engine, language, data.decode())
    warn_once(
        ("presidio", model),
        "the policy asks for Presidio, so content is dropped until the presidio extra and spaCy's %s are installed",
        model,
    )
    return None


def _engine(model: str) -> tuple[Any, str]:
    import spacy
    from presidio_analyzer import AnalyzerEngine, RecognizerRegistry
    from presidio_analyzer.nlp_engine import SpacyNlpEngine
    from presidio_analyzer.predefined_recognizers import SpacyRecognizer

    pipeline = spacy.load(model)  # left to itself, Presidio would download a missing model inside the application
    language = pipeline.lang
    nlp = SpacyNlpEngine(models=[{"lang_code": language, "model_name": model}])
    nlp.nlp = {language: pipeline}
    registry = RecognizerRegistry([SpacyRecognizer(supported_language=language)], supported_languages=[language])
    return AnalyzerEngine(registry, nlp, supported_languages=[language]), language


def _find(engine: Any, language: str, text: str) -> Iterator[Finding]:
    offset = 0
    for low in range(0, len(text), _CHUNK):
        chunk = text[low : low + _CHUNK + _OVERLAP]
        for result in engine.analyze(chunk, language, entities=_ENTITIES):
            start, end = (offset + len(chunk[:place].encode()) for place in (result.start, result.end))
            yield Finding(start, end, result.entity_type.lower())
        offset += len(chunk[:_CHUNK].encode())

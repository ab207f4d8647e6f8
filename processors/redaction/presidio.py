"""Names, places and street addresses, found by Presidio with a spaCy model. Both are optional."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from spanloom.processors.redaction.scanner import Finding

_ENTITIES = ["PERSON", "LOCATION", "ADDRESS"]
# Presidio knows towns and countries, and has no recogniser for a street with its number.
_STREET = (
    r"\b\d{1,6}[A-Za-z]?,? (?:(?:[A-Z][\w'.-]{0,30}|\d{1,3}(?:st|nd|rd|th)) ){1,4}"
    r"(?:Street|St|Avenue|Ave|Road|Rd|Lane|Ln|Drive|Dr|Boulevard|Blvd|Court|Ct|Place|Pl|Way|Square|Terrace|Parkway"
    r"|Highway|Close|Crescent)\b(?:\.?,? (?:Apt|Apartment|Suite|Unit|Flat)\.? \w{1,6})?"
)
_is_identifier = re.compile(rb"[a-z]++(?:_[a-z0-9]++)++|[^A-Za-z\x80-\xff]*+").fullmatch  # `order_id` is not a person
_CHUNK = 20_000  # characters: spaCy's memory grows with the text, and Presidio compares all pairs of results
_OVERLAP = 200


def finder(model: str) -> Callable[[bytes], Iterator[Finding]]:
    """Raises if a package or the model is missing, or the model is for another spaCy."""
    engine, language = _engine(model)
    list(_find(engine, language, "Ann Lee lives at 12 Oak Street."))  # what the first use imports is imported now
    return lambda data: _find(engine, language, "" if _is_identifier(data) else data.decode())


def _engine(model: str) -> tuple[Any, str]:
    import spacy
    from presidio_analyzer import AnalyzerEngine, Pattern, PatternRecognizer, RecognizerRegistry
    from presidio_analyzer.nlp_engine import NerModelConfiguration, SpacyNlpEngine
    from presidio_analyzer.predefined_recognizers import SpacyRecognizer

    pipeline = spacy.load(model)  # left to itself, Presidio would download a missing model inside the application
    language = pipeline.lang
    mapping = NerModelConfiguration().model_to_presidio_entity_mapping
    # Presidio would put a warning in the application's log for each entity of a kind that it does not know.
    unwanted = [label for label in pipeline.pipe_labels["ner"] if mapping.get(label) not in _ENTITIES]
    nlp = SpacyNlpEngine(
        [{"lang_code": language, "model_name": model}], NerModelConfiguration(labels_to_ignore=unwanted)
    )
    nlp.nlp = {language: pipeline}
    streets = PatternRecognizer(
        "ADDRESS", supported_language=language, patterns=[Pattern("street", _STREET, 0.9)], global_regex_flags=re.M
    )
    registry = RecognizerRegistry(
        [SpacyRecognizer(supported_language=language), streets], supported_languages=[language]
    )
    return AnalyzerEngine(registry, nlp, supported_languages=[language]), language


def _find(engine: Any, language: str, text: str) -> Iterator[Finding]:
    offset = 0
    for low in range(0, len(text), _CHUNK):
        chunk = text[low : low + _CHUNK + _OVERLAP]
        for result in engine.analyze(chunk, language, entities=_ENTITIES):
            start, end = (offset + len(chunk[:place].encode()) for place in (result.start, result.end))
            yield Finding(start, end, result.entity_type.lower())
        offset += len(chunk[:_CHUNK].encode())

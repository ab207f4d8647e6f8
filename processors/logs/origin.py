"""Redacts the resource and scope that the SDK puts on metrics and logs."""

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from spanloom.processors import redaction
from spanloom.processors.classify import authors, labels

_last: tuple[object, Resource | None, Resource] = (None, None, Resource.get_empty())


def clean_resource(resource: Resource) -> Resource:
    global _last
    redactor = redaction.current()
    used, raw, clean = _last
    if used is not redactor or raw is not resource:
        clean = Resource(redactor.attributes(dict(resource.attributes)), resource.schema_url)
        _last = redactor, resource, clean
    return clean


def clean_scope(scope: InstrumentationScope) -> InstrumentationScope:
    redactor = redaction.current()
    name = redactor.label(scope.name)
    if name == scope.name and not scope.attributes:
        return scope
    attributes = dict(scope.attributes or {})
    if authors.is_ai_library(authors.of_module(scope.name), scope.name):
        attributes = labels.only_metadata(attributes, labels.Writer.UNKNOWN)
    return InstrumentationScope(name, scope.version, scope.schema_url, redactor.attributes(attributes))

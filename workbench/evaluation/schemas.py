"""Checks a value against a JSON Schema that came in a trace, and so cannot be trusted."""

import itertools
from collections.abc import Iterator
from typing import Any

import re2

from spanloom.core.frozen import dumps
from spanloom.workbench.evaluation.scores import NotEvaluated

_MAX_REFERENCES = 10_000  # followed in one check; a few lines of schema can ask for billions
_QUIET = re2.Options()
_QUIET.log_errors = False


def fault(value: Any, schema: Any) -> str | None:
    """What is wrong with the value, if anything. No reference is fetched, and patterns take linear time."""
    from jsonschema import Draft202012Validator, ValidationError, validators
    from referencing import Registry

    followed = itertools.count()

    def reference(*args: Any) -> Any:
        if next(followed) > _MAX_REFERENCES:
            raise NotEvaluated("a schema has too many references")
        return Draft202012Validator.VALIDATORS["$ref"](*args)

    def pattern(_: Any, wanted: str, text: Any, __: Any) -> Iterator[ValidationError]:
        if isinstance(text, str) and not re2.search(wanted, text, _QUIET):
            yield ValidationError(f"does not match {wanted!r}")

    # With a `$schema` in it, the library would go back to its own validator for that draft.
    schema = {key: part for key, part in schema.items() if key != "$schema"} if isinstance(schema, dict) else None
    if schema is None or any(word in dumps(schema) for word in (b'"patternProperties"', b'"$schema"', b'"$dynamic')):
        raise NotEvaluated("a schema uses keywords that are not supported")
    kind = validators.extend(Draft202012Validator, {"$ref": reference, "pattern": pattern})  # type: ignore[no-untyped-call]
    try:
        errors = list(itertools.islice(kind(schema, registry=Registry()).iter_errors(value), 20))
    except NotEvaluated:
        raise
    except Exception:
        raise NotEvaluated("a schema is not valid, or refers to another document") from None
    for error in errors:
        # The marker stands for a value that may well have been right.
        if error.validator in ("required", "additionalProperties") or b"[REDACTED:" not in dumps(error.instance):
            return f"{error.json_path}: {error.message[:200]}"
    if errors:
        raise NotEvaluated("a value that the schema constrains was redacted")
    return None

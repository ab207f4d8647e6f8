"""What a user may write as a redaction rule, in the policy file or in code."""

import re
from typing import Any

import re2

from spanloom.core.errors import UserError

BUILT_IN_RULES = (
    "private_key",
    "jwt",
    "api_key",
    "url_credentials",
    "auth_header",
    "email",
    "cn_resident_id",
    "card",
    "iban",
    "us_ssn",
    "ip_address",
    "cn_mobile",
    "phone",
    "sensitive_key",
    "personal_data",
)


def check_rule_name(name: str) -> None:
    if not re.fullmatch(r"[\w.-]{1,64}", name):
        raise UserError(f"the rule name {name!r} may have only letters, digits, _, . and -, and at most 64 of them")


def compile_pattern(pattern: str) -> Any:
    """An RE2 expression, which matches in linear time whatever the text."""
    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(pattern.encode(), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise UserError(f"not an RE2 pattern ({cause}); RE2 has no look-around and no back-references") from None
    if "\b" in pattern:
        raise UserError("the pattern holds a backspace; put it in 'single quotes' in TOML, or r'...' in Python")
    if compiled.fullmatch(b""):
        raise UserError("the pattern matches empty text")
    return compiled

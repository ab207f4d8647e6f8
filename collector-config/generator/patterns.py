"""The SDK's redaction rules as plain replacements.

A Python rule may have a check, such as an IBAN's checksum, which OTTL cannot run on each match. Most checks only
spare false alarms, so without them the gateway redacts more. Those that find where a value ends have a stand-in here.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from spanloom.processors.redaction import checks, keyed_values, media
from spanloom.processors.redaction.personal_keys import KEYS, PEOPLE, Kind, with_breaks
from spanloom.processors.redaction.rules import _NUMBER_START, _START, PERSONAL_DATA, Rule

MARKER = r"\[REDACTED:\w+\]"
_TOKENS = re.compile(r"\\.|\[\^?(?:\\.|[^\]\\])+\]|\(\??|.", re.DOTALL)  # an escape, a class, an opening, the rest


class Parts(NamedTuple):
    before: str
    value: str
    after: str


class Replacement(NamedTuple):
    pattern: str
    result: str


def _split(pattern: str) -> Parts:
    """Cuts a pattern around its one capturing group."""
    start, depth = None, 0
    for token in _TOKENS.finditer(pattern):
        if token[0] == "(" and depth == 0:
            start = token.start()
        depth += token[0].startswith("(") - (token[0] == ")")
        if start is not None and depth == 0:
            return Parts(pattern[:start], pattern[start + 1 : token.start()], pattern[token.end() :])
    raise ValueError(f"no capturing group at the top level of {pattern}")


def _quoted(parts: Parts) -> Iterator[Parts]:
    before = parts.before.removesuffix(r"""\\*["']""")
    if before == parts.before:
        raise ValueError(f"{before} no longer ends with the opening quote")
    for escapes in (0, 1, 3, 7):  # the backslashes before a quote, as JSON is encoded again and again
        backslash = rf"(?:\\{{{2 * escapes + 2}}})"
        piece = rf'(?:[^"\\]|\\+[^"\\]|{backslash}*\\{{{2 * escapes + 1}}}")'
        # After a string that ends in "password:", there is only punctuation up to the next quote.
        text = rf'{piece}*\\*[^"\\\s,:{{}}\[\]]{piece}*{backslash}*'
        yield Parts(rf'{before}\\{{{escapes}}}"', text, "")
    yield Parts(rf"{before}\\*'", r"""(?:[^'"\\]|\\+.)+""", "")


def _bracketed(parts: Parts) -> Iterator[Parts]:
    nested = r"[{\[][^}\]]*[}\]]"
    for _ in range(4):
        nested = rf'[{{\[](?:"[^"]*"|[^"{{}}\[\]]|{nested})*[}}\]]'
    yield parts._replace(value=nested)


def _bare(parts: Parts) -> Iterator[Parts]:
    yield parts._replace(value=f"(?:{parts.value}|{MARKER})+")  # an earlier rule may have taken a part of it


def _card(parts: Parts) -> Iterator[Parts]:
    # Luhn's check tells the SDK which groups of a longer row are the card. Here they all go.
    yield parts._replace(value=rf"\d{{4}}(?:[ .-]\d{{4}}){{4,}}|{parts.value}")


def _iban(parts: Parts) -> Iterator[Parts]:
    forms = (
        rf"(?i:{'|'.join(country for country, own in checks.IBAN_LENGTHS.items() if own == length)})"
        rf"\d\d(?:[ -]?[A-Za-z0-9]){{{length - 4}}}"
        for length in sorted(set(checks.IBAN_LENGTHS.values()))
    )
    yield Parts(parts.before, "|".join(forms), r"\b")


def _email(parts: Parts) -> Iterator[Parts]:
    yield parts._replace(value=parts.value.replace(r"-]+\.)+", r"%-]+\.)+"))  # a domain in a query may have escapes


_STAND_INS: dict[object, Callable[[Parts], Iterator[Parts]]] = {
    keyed_values.quoted: _quoted,
    keyed_values.bracketed: _bracketed,
    keyed_values.bare: _bare,
    checks.card: _card,
    checks.email: _email,
    checks.iban: _iban,
}


def replacements(rule: Rule) -> Iterator[Replacement]:
    parts = _split(rule.pattern)
    for before, value, after in _STAND_INS[rule.check](parts) if rule.check in _STAND_INS else [parts]:
        if after and before == _START:  # the match before may have used up the backslash of a `\n`
            before += r"|\b[nrt]"
        replacement = Replacement(f"({before})(?:{value})({after})", f"${{1}}[REDACTED:{rule.name}]${{2}}")
        # A match uses up the character after it, which the next value may need as the one before it.
        yield from [replacement] * (2 if before and after else 1)


def personal_rules() -> Iterator[Rule]:
    """Values in quotes, numbers and query fields under the keys that need no look at the record around them."""
    start = rf"(?:[^A-Za-z]|\\[nrt]|(?i:{PEOPLE}|billing|shipping|delivery|home|mailing))"
    for kind, shape in _PERSONAL_SHAPES.items():
        key = f"{start}(?i:{with_breaks(KEYS[kind] + _MORE_KEYS.get(kind, ''))})"
        for quote in "\"'":
            value = shape.replace("~", rf'(?:[^{quote}"\\\[{{}}@:]|\\+u\w{{4}}|\\+/)')
            yield Rule(PERSONAL_DATA, rf"""{key}(?:\\*["'])? ?[:=] ?\\*{quote}({value})\\*{quote}""")
        if kind in ("birth", "postcode", "number"):
            yield Rule(PERSONAL_DATA, rf"""{key}\\*["']: ?(\d{{4,}})[,}}\s\\]""")
    keys = with_breaks("|".join(KEYS[kind] for kind in _PERSONAL_SHAPES if kind != "address"))
    yield Rule(PERSONAL_DATA, rf"""(?:[?&]|\\u0026|%5B)(?i:{keys})(?:%5D)?=([^&"\\\s]+)""")


_MORE_KEYS = {"name": "|(?:customer|patient|recipient|passenger|guest|employee|contact)_name"}
_PERSONAL_SHAPES: dict[Kind, str] = {  # `~` is any character of the value
    "name": r"(?:\pL|\\+u\w{4})(?:[\pL .,-]|\\+u\w{4}|\b'\b)*",
    "birth": r"~*\d(?:~|:)*",
    "street": r"~*(?:[\dA-Z]|\p{Han})~*",
    "address": r"~*(?:\d~* | ~*\d|[路街巷弄村号室区])~*",
    "postcode": r"[A-Za-z]{0,2}\d[A-Za-z\d -]{2,9}",
    "number": r"~*\d\d~*",
}


def form_encoded(rule: Rule) -> Iterator[Replacement]:
    """A number rule that needs no word before it, for a value as a query or a form has it."""
    parts = _split(rule.pattern)
    if parts.before in (_START, _NUMBER_START) or rule.check is checks.international_phone:
        [parts] = _iban(parts) if rule.check is checks.iban else [parts]
        value, after = (_TOKENS.sub(_as_in_form, part) for part in parts[1:])
        yield Replacement(rf"([=+]|%[0-9A-F]{{2}})(?:{value})({after})", f"${{1}}[REDACTED:{rule.name}]${{2}}")


def _as_in_form(token: re.Match[str]) -> str:
    if token[0] == " " or token[0].startswith("[ "):
        return rf"(?:{token[0]}|\+|%20)"
    return {r"\(": r"(?:\(|%28)", r"\)": r"(?:\)|%29)", r"\+": "%2B"}.get(token[0], token[0])


FORM_ENCODED = r"[=+]\w*\d(?:\+|%20)\w|%[0-9A-F]{2}\w*\d\d|[^\\][A-Za-z]\+\d{6}"

# OTTL cannot measure a match, so media is its type alone.
_BASE64 = r"(?:[A-Za-z0-9+/_-]|\\+/)"
MEDIA = (
    Replacement(rf"data:([\w.+/-]*)(?:;[\w.=-]+)*;base64,{_BASE64}+=*", "[${1}]"),
    Replacement(
        rf"""((?:data|blob|base64|b64_json|content)\\*["']? ?[:=] ?\\*["']){_BASE64}{{256,}}=*""", "${1}[data]"
    ),
    Replacement(rf"(?:{media.OPENINGS}){_BASE64}{{64,}}=*", "[data]"),
)
MAY_BE_MEDIA = r"base64,|[\w+/-]{64}"

# Escapes and look-alikes that no pattern would know. An item keeps them if nothing in it is private.
UNDISGUISE = (
    Replacement(r"%40|＠|\\+u0040", "@"),
    *(Replacement(rf"\\+u{ord(char):04x}", char) for char in "&<>"),
    *(Replacement(wide, str(digit)) for digit, wide in enumerate("０１２３４５６７８９")),
    *(Replacement(space, " ") for space in "\u00a0\u202f"),
)

# While the number rules run, this breaks up what their checks would have spared: UUIDs, dates and timestamps.
_BREAK = "a\ue000a"
_HEX = "[0-9a-fA-F]"
SHIELD = (
    Replacement(
        f"({_HEX}{{8}})-({_HEX}{{4}})-({_HEX}{{4}})-({_HEX}{{4}})-({_HEX}{{12}})",
        f"{_BREAK}-{_BREAK}".join(f"${{{number}}}" for number in range(1, 6)),
    ),
    Replacement(r"\b((?:19|20)\d\d)-([01]\d)-([0-3]\d)(\D)", f"${{1}}{_BREAK}-${{2}}{_BREAK}-${{3}}{_BREAK}${{4}}"),
    Replacement(r"\b([0-3]\d\.)([01]\d\.)((?:19|20)\d\d)\b", f"${{1}}{_BREAK}${{2}}{_BREAK}${{3}}{_BREAK}"),
    Replacement(r"\b(1[5-9])(\d{11}(?:\d{3}){0,2})\b", f"${{1}}{_BREAK}${{2}}"),
)
UUID_OR_DATE = f"{SHIELD[0].pattern}|{SHIELD[1].pattern}"
UNSHIELD = Replacement(_BREAK, "")

# A marker in the place of a JSON number or object takes the quotes of its key. A list of numbers goes whole.
_NUMBERS = r"[-\d\s,.]"
REQUOTE = Replacement(
    rf'(\\*")(\s*:\s*)(?:-?({MARKER})|\[{_NUMBERS}*({MARKER})(?:{_NUMBERS}|{MARKER})*\])', "${1}${2}${1}${3}${4}${1}"
)

# Quick signs, for rules that have no keywords, that a text is worth their time.
DIGITS = r"\d(?:[ .()-]{0,3}\d){6}"
IP_ADDRESS = r"\d\.\d{1,3}\.\d{1,3}\.\d|::|(?::\w{1,4}){7}"

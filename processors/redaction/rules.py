r"""The built-in rules, as data. The Collector's rules are generated from this table.

Each pattern is RE2 and has one capturing group: the value to replace. The rest of a match is context, which stays.
Patterns work on JSON text as it is, however often it was encoded, so they know `\n` and `\"` when they see them.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

from spanloom.processors.redaction import checks, columns, keyed_values, personal, personal_keys


class Rule(NamedTuple):
    name: str
    pattern: str
    check: Callable[[bytes, int, int], int | None] | None = None
    """Given the text and the bounds of a candidate, it returns where the value ends, or None for a false alarm."""
    kind: Literal["secret", "text", "number", "content"] = "text"
    """A `number` may be part of a machine-made id. A `content` rule does not apply to metadata."""


class StructuralRule(NamedTuple):
    """A rule whose values are found from the structure around a match of its pattern, which has no group."""

    name: str
    pattern: str
    read: Callable[[bytes, personal.Search], Iterator[personal.Field]]
    kind: Literal["personal", "text"]


PERSONAL_DATA, SENSITIVE_KEY = "personal_data", "sensitive_key"
_ESCAPE = r"\\+[nrtbf]"
_START = rf"(?:^|[^0-9A-Za-z]|{_ESCAPE})"
_END = r"(?:$|[^0-9A-Za-z])"
# Digits inside a hexadecimal id or after a decimal point are no number of their own.
_NUMBER_START = r"(?:^\.?|[^0-9a-fA-F.]|\D\.|\\[bf]|(?i:card|cc|phone|mobile|id))"
_NUMBER_END = r"(?:$|[^0-9a-fA-F]|[a-fA-F][g-zG-Z]|(?i:cc))"
_SPACE = rf"(?:\s|{_ESCAPE})"
_QUOTE = r"""\\*["']"""
_SLASH = r"\\*/"
_TOKEN = "[A-Za-z0-9_-]"
_LETTER = r"A-Za-z0-9\x{C0}-\x{52F}"
_HAN = r"[\x{4E00}-\x{9FFF}]"
_OCTET = r"(?:25[0-5]|2[0-4]\d|[01]?\d?\d)"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_URL_USER = r"""[^\s/:@"\\\[]*"""
_HEX = "[0-9A-Fa-f]"

_API_KEYS = (
    rf"sk-(?:proj|ant|or|svcacct|admin|lf|live|test)-{_TOKEN}{{8,}}",  # OpenAI, Anthropic, OpenRouter, Langfuse
    rf"sk-{_TOKEN}{{16,}}",  # older OpenAI, DeepSeek, Qwen, Moonshot
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{10,}",  # Stripe
    r"(?:gsk_|hf_|r8_|npm_|whsec_|shpat_|gh[pousr]_)[A-Za-z0-9]{20,}",  # Groq, Hugging Face, Replicate, GitHub...
    rf"(?:github_pat_|glpat-|xai-|pplx-|nvapi-|tvly-|pcsk_|lsv2_|dop_v1_|GOCSPX-|pypi-Ag){_TOKEN}{{20,}}",
    r"(?:fw_|jina_|csk-|fc-|sk_|ls__|sbp_|ntn_|lin_api_)[A-Za-z0-9]{24,}",  # Fireworks, Cerebras, ElevenLabs, Notion...
    rf"(?:tgp_v1_|wandb_v1_|sb_secret_|glsa_|dckr_pat_|hvs\.|ATATT3){_TOKEN}{{20,}}",  # Together, Supabase, Vault...
    rf"pa-{_TOKEN}{{43}}",  # Voyage
    r"(?:ABSK|bedrock-api-key-)(?:[A-Za-z0-9+=]|\\*/){40,}",  # Amazon Bedrock
    rf"(?:xox[abeprs]|xapp)-{_TOKEN}{{10,}}",  # Slack
    rf"(?:AIza|AQ\.A|ya29\.(?:\w\.)?|1//0){_TOKEN}{{30,}}",  # Google: keys, access tokens and refresh tokens
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",  # AWS
    r"(?:LTAI|AKID|AKLT)[A-Za-z0-9]{12,}",  # Alibaba, Tencent, Volcengine
    r"[0-9a-f]{32}\.[A-Za-z0-9]{16}",  # Zhipu
    rf"SG\.{_TOKEN}{{16,}}\.{_TOKEN}{{16,}}",  # SendGrid
    r"dapi[0-9a-f]{32}",  # Databricks
)

_PHONE_DIGITS = r"\(?\d(?:(?:[ .-]|\)[ ./]?-?| ?\(|\\*/ ?)?\d){6,14}"
# How countries group a number that has no leading zero. No date has one of these shapes, so dates cost no time.
_PHONE_GROUPS = "|".join(
    (
        r"\d{2,3}[ -]\d{3}[ -]\d{3}|\d{3} \d\d \d{3}|\d{2,3}(?:[ -]\d\d){3}",  # Poland, Spain, Czechia, the Nordics
        r"(?:8 )?\d{2,3}[ -]\d{3}(?:[ -]\d\d){2}|\d{2,3} \d{3} \d{4}|\d\d \d{4,5}[ -]\d{4}",  # Russia, Brazil
        r"(?:06-|\(06\))?(?:\d\d?|\(\d\d?\))\\*/\d{3}[ -]\d{4}|0\d{1,4}\\*/ ?\d{6,8}",  # Hungary, Germany
        r"0[1-9]\d{8,9}|0\d{3,4} \d{5}",
    )
)
_OR = r"(?: or | \\*/ |或者?)"
_EXTENSION = r"(?: ?(?:x|ext\.? ?)\d{1,6})?"
# The rest of a clause. It stops at a marker, whose rule name is no context.
_CLAUSE = rf'(?:[^\d.!"\[\]{{}}\\。]|{_ESCAPE})*'
_AS_KEY = rf"(?:[\w-]*{_QUOTE}{_SPACE}*:{_SPACE}*\[?(?:{_QUOTE})?|\.|(?i: ?no\.))?"

SENSITIVE_KEYS = (
    r"pass(?:word|wd|phrase|code)(?:s|\d|[_-]?(?:hash|confirm|confirmation))?|pwd|secret(?:s|[_-]?(?:value|string))?"
    r'|token|credentials?|authorization|["_-]auth|cookies?|header\.[\w-]*(?:authentication|signature[\w-]*|team)'
    "|(?:api|access|secret|private|signing|encryption|subscription|account|license|master|auth|app|application"
    "|functions)[_ -]?keys?"
    "|(?:card|passport|social[_ -]?security)[_ -]?(?:number|no)|cv[vc]2?|security[_ -]?code"
    "|(?:db|database|sql|pg|postgres|mongo|redis|admin|root|login|user|smtp|mail|s?ftp|ssh|proxy|auth)[_.-]?(?:pass|pw)"
    "|(?-i:[A-Z]_PASS|[A-Z]_PW)"
    r"|(?:\b|_)(?:pin|otp|ssn)(?:_?code)?|密码|口令|密钥|秘钥|令牌|验证码"
)
_LANGUAGE_TOKEN = re.compile(rb"(?i)(?:.*(?:page|next|first|last|max|per|stop)[_ -]?)?token")
_ASSIGNED = rf"(?:{_QUOTE}|\*\*|\])?[ \t]*(?:=>|[:=：](?:\*\* )?)"  # stars are Markdown's bold
_NEXT_ITEM = rf"{_QUOTE},{_SPACE}*"
_BARE_VALUE = r"""[^\s"'\\&,;<>{}\[\]\x{3000}-\x{9FFF}\x{FF00}-\x{FFEF}]"""
# The check cuts this at the next pair. With no bound, each pair of a long query would be read to the query's end.
_BARE_VALUES = rf"{_BARE_VALUE}+(?:[,;&<>]{_BARE_VALUE}+){{0,8}}"


def sensitive_key_rules(keys: str) -> tuple[Rule, ...]:
    """Rules for the value of any key that ends in one of `keys`: in quotes, in brackets, and bare."""
    key = f"(?i:{keys})"
    assigned = rf"{key}{_ASSIGNED}{_SPACE}*"
    as_field = rf"{key}{_NEXT_ITEM}{_QUOTE}(?i:value){_QUOTE}: ?"  # {"name": "password", "value": ...}
    return (
        Rule("sensitive_key", rf"""(?:{assigned}b?|{as_field}){_QUOTE}([^"'\\]+|\\|['"])""", keyed_values.quoted),
        Rule("sensitive_key", rf"{key}{_QUOTE}{_SPACE}*:{_SPACE}*([{{\[])", keyed_values.bracketed),
        Rule("sensitive_key", rf"{assigned}({_BARE_VALUES})", keyed_values.bare),
    )


def secret_columns(keys: str) -> StructuralRule:
    is_secret = re.compile(f"(?i:{keys})$".encode()).search

    def kind_of(label: bytes) -> personal_keys.Kind | None:
        return "secret" if is_secret(label) and not _LANGUAGE_TOKEN.fullmatch(label) else None

    return StructuralRule(SENSITIVE_KEY, columns.pattern(keys), partial(columns.read, kind_of), "text")


def key_pattern(names: Iterable[str]) -> str:
    """`date_of_birth` also stands for `dateOfBirth` and `Date-Of-Birth`, and is not found in the middle of a word."""
    return rf"(?:{_START})(?:{spellings(names)})"


def spellings(names: Iterable[str]) -> str:
    return "|".join("[_ -]?".join(map(re.escape, re.split("[_ -]", name))) for name in names)


RULES: tuple[Rule, ...] = (
    Rule(
        "private_key",
        r"(-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?:[A-Za-z0-9+/=\s:,.]|-[A-Za-z0-9]|\\+[nrt/])*"
        r"(?:-----END [A-Z0-9 ]*-----)?)",
        kind="secret",
    ),
    Rule("jwt", rf"(eyJ{_TOKEN}{{8,}}\.{_TOKEN}{{2,}}(?:\.{_TOKEN}+)*)", kind="secret"),
    Rule("api_key", rf"{_START}({'|'.join(_API_KEYS)})", checks.api_key, "secret"),
    # Azure's mark follows 52 characters. Counting them would multiply the states of the pass over every text.
    Rule("api_key", rf"(?:{_ESCAPE})?([A-Za-z0-9]+JQQJ99[A-Za-z0-9]{{18,}})", kind="secret"),
    Rule(  # a password, one with a slash in it (which no port precedes), or a token alone
        "url_credentials",
        rf"""\w:{_SLASH}{_SLASH}({_URL_USER}:(?:[^\s/"\\]+|\d*[A-Za-z+][\w+=]*(?:{_SLASH}[\w+=]+)+)|[\w%~-]{{16,}})@""",
        kind="secret",
    ),
    Rule("url_credentials", r""" (?:-u|--user) '?([A-Za-z][\w.@-]*:[^\s"'/\\]{6,})""", kind="secret"),
    Rule(
        "url_credentials",
        r"""(?:["?&](?i:key|auth|sig|pass|pw|jwt|appid|[\w-]*signature)|(?:[?&]|query": ?")(?i:code))"""
        r"""=([\w%+/=.~-]{8,})""",
        kind="secret",
    ),
    Rule(
        "url_credentials",
        rf"(?:hooks\.slack\.com{_SLASH}services|discord\.com{_SLASH}api{_SLASH}webhooks){_SLASH}"
        rf"((?:{_TOKEN}|{_SLASH}){{20,}})",
        kind="secret",
    ),
    Rule("url_credentials", rf"/bot(\d+:{_TOKEN}{{30,}})", kind="secret"),  # Telegram
    Rule("auth_header", rf"{_START}(?i:bearer) +([\w.~+/-]{{8,}}=*)", checks.not_a_word, "secret"),
    Rule("auth_header", r"""(?i:authorization): *([A-Za-z0-9-]+ [^\r\n"'\\\[]+)""", checks.auth_scheme, "secret"),
    Rule("auth_header", r"""(?i:cookie): *([\w.-]+=[^\r\n"'\\]+)""", kind="secret"),
    Rule(
        "email",
        rf"(?:{_ESCAPE})?((?:[{_LETTER}_](?:[{_LETTER}_.%+-]|'[A-Za-z])*|{_HAN}{{1,4}})@"
        rf"(?:(?:[{_LETTER}-]+\.)+[A-Za-z\x{{430}}-\x{{44F}}]{{2,}}|{_HAN}+\.(?:com|cn|中国|公司)))",
        checks.email,
    ),
    Rule(
        "cn_resident_id",
        rf"{_NUMBER_START}([1-8]\d{{5}} ?(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d ?\d{{3}}[\dXx]){_NUMBER_END}",
        checks.cn_resident_id,
        "number",
    ),
    Rule(
        "card",
        rf"{_NUMBER_START}(\d{{12,19}}|\d{{4}}(?:[ .-]\d{{4}}){{2,3}}(?:[ .-]\d{{1,3}})?"
        rf"|\d{{4}}[ -]\d{{6}}[ -]\d{{4,5}})" + _NUMBER_END,
        checks.card,
        "number",
    ),
    Rule(
        "iban",
        rf"{_START}((?i:{'|'.join(checks.IBAN_LENGTHS)})\d\d(?:[ -]?[A-Za-z0-9]){{11,30}})",
        checks.iban,
        "number",
    ),
    Rule("us_ssn", rf"{_NUMBER_START}(\d{{3}}-\d\d-\d{{4}}){_NUMBER_END}", checks.us_ssn, "number"),
    Rule(
        "us_ssn",
        rf"{_START}(?i:ssn|social security){_AS_KEY}{_CLAUSE}(\d{{3}}[ .]?\d\d[ .]?\d{{4}}){_END}",
        kind="number",
    ),
    Rule("ip_address", rf"{_NUMBER_START}({_IPV4})(?:$|[^\d.]|\.$|\.\D)", checks.ipv4, "content"),
    Rule(
        "ip_address",
        rf"{_START}((?:{_HEX}{{1,4}}:){{7}}{_HEX}{{1,4}}"
        rf"|{_HEX}{{3,4}}(?::{_HEX}{{1,4}}){{0,6}}::(?:{_HEX}{{1,4}}(?::{_HEX}{{1,4}}){{0,5}})?){_END}",
        checks.ipv6,
        "content",
    ),
    Rule(
        "cn_mobile",
        rf"{_NUMBER_START}((?:(?:\+|00)?86[ -]?)?1[3-9]\d(?:\d{{8}}|[ -]\d{{4}}[ -]?\d{{4}})){_NUMBER_END}",
        checks.cn_mobile,
        "number",
    ),
    Rule("phone", rf"(?:^|\D)(\(?\+ ?{_PHONE_DIGITS}{_EXTENSION})", checks.international_phone, "number"),
    Rule(  # national forms that little else shares: North American, an area code in brackets, a leading zero
        "phone",
        rf"{_START}((?:(?:(?:00)?1[ .-])?(?:\d{{3}}[.-]\d{{3}}[.-]\d{{4}}|[2-9]\d\d \d{{3}}[ -]\d{{4}})"
        rf"|\(\d{{2,5}}\)[ -]?\d{{2,5}}(?:[ .-]?\d{{2,4}}){{1,3}}"
        rf"|0\d{{1,4}}(?:[ .-]\d{{2,4}}){{2,5}}|0\d{{2,4}}[ -]\d{{6,8}}){_EXTENSION}){_END}",
        checks.national_phone,
        "number",
    ),
    Rule(
        "phone",
        rf"(?:^|[\s(,|>\x{{3000}}-\x{{FFEF}}]|{_ESCAPE})({_PHONE_GROUPS}){_END}",
        checks.grouped_phone,
        "number",
    ),
    Rule(  # two groups on a line of their own, as under an address
        "phone",
        r"(?:\n|\\+n) ?(\d{2,4}[ -]\d{4,6}) ?(?:$|[\r\n]|\\+[rn])",
        checks.phone_on_own_line,
        "number",
    ),
    Rule(  # any other form, after a word about telephones
        "phone",
        rf"(?:{_START}(?i:{checks.PHONE_WORDS})|Phone|Mobile|{checks.PHONE_WORDS_ZH}){_AS_KEY}{_CLAUSE}"
        rf"({_PHONE_DIGITS}{_EXTENSION}){_END}",
        checks.phone_in_context,
        "number",
    ),
    Rule(  # or before one, as in a signature
        "phone",
        rf"{_START}({_PHONE_DIGITS}{_EXTENSION})(?:[ (-]+(?i:phone|tel|mobile|cell|fax|office|home|work)\b"
        r"| (?i:(?:is|was) (?:my|his|her|our|their) (?:new |old )?(?:number|phone|mobile|cell))"
        r"|(?:是我的|这个)(?:号码|电话|手机))",
        checks.phone,
        "number",
    ),
    Rule(  # or as the other choice
        "phone",
        rf"REDACTED:phone(?:#\w+)?\]{_OR}({_PHONE_DIGITS}(?:{_OR}{_PHONE_DIGITS})*{_EXTENSION}){_END}",
        checks.phone,
        "number",
    ),
    *sensitive_key_rules(SENSITIVE_KEYS),
    Rule("sensitive_key", r"""(?i:password|secret|api[_-]?key)>([^\s<"\\\[][^<"\\]*)</"""),  # in XML
    Rule(  # in a list of headers
        "auth_header",
        rf"""[(\[]b?{_QUOTE}(?i:authorization|cookie|(?:x-|x-goog-)?api-key){_NEXT_ITEM}b?{_QUOTE}([^"'\\\[]+){_QUOTE}[)\]]""",
        kind="secret",
    ),
    Rule(  # in a sentence
        "sensitive_key",
        rf"(?:(?i:pass(?:word|phrase|code)|(?:api|secret) key|(?:my|api|access) token|\bpin|\bcv[vc])"
        r" (?:is:? |was |to )?"
        r"|(?:密码|口令|密钥|验证码)(?:是|为)?[:： ]*)"
        rf"(?:{_QUOTE})?((?:{_BARE_VALUE})*[0-9@#$%^*_](?:{_BARE_VALUE})*)",
        keyed_values.spoken,
    ),
    Rule(  # `pass` is a password only next to a user's name
        "sensitive_key",
        rf"""(?i:user(?:name)?){_QUOTE}: ?{_QUOTE}[^"'\\]*{_NEXT_ITEM}{_QUOTE}pass{_QUOTE}: ?{_QUOTE}([^"'\\]+)""",
    ),
    Rule(  # on a command line
        "sensitive_key",
        rf"--[\w-]*(?:password|secret|token|api-key)(?: |{_QUOTE}, ?{_QUOTE})(\w{_BARE_VALUE}*)",
    ),
)

READERS: tuple[StructuralRule, ...] = (
    secret_columns(SENSITIVE_KEYS),
    StructuralRule(PERSONAL_DATA, personal.PATTERN, personal.read, "personal"),
    StructuralRule(
        PERSONAL_DATA,
        columns.pattern(f"{personal.TELLING_KEYS}|name"),
        partial(columns.read, personal_keys.kind_of),
        "personal",
    ),
)


def in_force(disabled: Collection[str], own_keys: Sequence[str]) -> list[Rule | StructuralRule]:
    """Of two rules that find the same value, the earlier one names it."""
    own: list[Rule | StructuralRule] = []
    if own_keys:
        own = [*sensitive_key_rules(key_pattern(own_keys)), secret_columns(spellings(own_keys))]
    return [
        *(rule for rule in RULES if rule.name not in disabled),
        *own,
        *(reader for reader in READERS if reader.name not in disabled),
    ]

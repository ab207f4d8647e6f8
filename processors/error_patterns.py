"""What a failed call's error says, without its numbers and ids, and whether the call or the service was at fault."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from spanloom.core.frozen import parsed
from spanloom.semconv import attributes as A

Party = Literal["call", "service"]
CALLS = {"llm_call": "model", "tool_call": "tool", "rag_query": "retrieval"}
HOLE = "<*>"
_READ, _KEPT = 1000, 200  # characters
_MESSAGE_KEYS = ("error", "errors", "message", "error_message", "msg", "detail", "text", "content", "reason", "code")
_PYTHON_MESSAGE = re.compile(r"""\{.*?['"]message['"]: (['"])(.+?)\1[,}].*""", re.S)  # as SDKs print an error's body
_STATUS = r"(?i:\b(?:http(?:/[\d.]+)?|status|error)(?:[ _]?code)?[ :=]{1,2})"
_NAMES_A_FIELD = r"(?i:\b(?:argument|field|parameter|property|attribute|column|module[ ]named)s?:?[ ])"
_ACRONYMS = "API|CSV|DNS|HTML|HTTPS?|JSON|LLM|MCP|NOT|NULL|PDF|SQL|SSL|TLS|URI|URL|UUID|XML"
_ID = r"[A-Za-z0-9_#@$€£¥%+\-./:\\]"
_VARIABLE = re.compile(
    rf"""(?P<kept> {_STATUS}[1-5]\d\d\b
        | {_NAMES_A_FIELD}['"`]\w+['"`] | ['"`]\w+['"`](?=[ ]is[ ](?:a[ ])?required) )
    | \[REDACTED:[^\]]*\]
    | \b[a-z]+://\S+
    | (?<![\w)])(?:'[^'\n]*'|"[^"\n]*"|`[^`\n]*`)(?!\w) | “[^”]*” | 「[^」]*」
    | (?<!{_ID})(?={_ID}*?[\d@]|\.*/\w){_ID}*[A-Za-z0-9_%]
    | (?<=[a-z][ ])(?!(?:{_ACRONYMS})\b)[A-Z]{{3,}}\b(?![ ][A-Z]{{2}})  # a booking's or an airport's code
    | (?<=[a-z][ ])[A-Z][a-z]+(?:[ ][A-Z][a-z]+)*\b(?<!Error)(?<!Found)  # a name""",
    re.X,
)
_SURNAMES = "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林高罗郑梁谢宋唐许韩邓冯曹彭曾肖田董潘袁蔡蒋于杜叶程魏苏吕丁"
_NAMED = re.compile(  # ids and names with no digit or capital, known by the word before them
    r"((?i:\b(?:user(?:name| id)?|customer|account|member|employee|owner|called)):? )[a-z]+(?:[_.][a-z]+)+\b(?<!_id)"
    rf"|((?:用户|客户|会员|收件人)[：: ]?)[{_SURNAMES}][一-龥]{{1,2}}?(?=的|不|未|没|已|无|[^一-龥]|$)"
)
_PREFIX = re.compile(r"^([A-Za-z_.]+:)(?=\S)(?!//)")
_HOLES = re.compile(r"<\*>(?:[ ,;]*(?:and |or )?<\*>)+")
_STATUS_IN_TEXT = re.compile(rf"(?:{_STATUS}|^\W*)([45]\d\d)\b")

# The first that matches wins: "service not available" is an outage, and "flight not available" is not.
_SIGNS: tuple[tuple[Party, re.Pattern[str]], ...] = (
    (
        "service",
        re.compile(
            r"\btime ?out\b(?! must)|timed out|deadline|rate limit|too many (requests|connections)|throttl|overload"
            r"|quota|\bconnect(ion)? (error|refused|reset|closed|aborted|failed|lost)|(to|not|n't) (connect|reach)"
            r"|disconnected|unreachable|network (error|is)|broken pipe|name resolution|service not known|\b(dns|ssl)\b"
            r"|\be(conn|timed|host|net)[a-z]+|internal (server )?error|server error|bad gateway|upstream|maintenance"
            r"|(service|server|backend|database|system|api|temporarily) (is )?(currently )?(unavailable|not available"
            r"|down|busy)|^\W*unavailable|try again later|out of memory|no space left|deadlock|database is locked"
            r"|api key|credential|authentication error|(access|auth) token|no module named|has no attribute"
            r"|超时|限流|繁忙|连接失败|无法连接|服务不可用|内部错误|稍后"
        ),
    ),
    (
        "call",
        re.compile(
            r"not found|no such|(not|n't) exist|(not|n't) find|unknown (?!error|exception)\w|unrecogni[sz]ed"
            r"|invalid(?! response)|not (a )?valid|validation|malformed|illegal|incorrect|wrong (?!\W|$|wh)|bad request"
            r"|syntax error|missing|required|argument|parameter|unsupported|not (supported|allowed|permitted|eligible)"
            r"|\b(must|should|can only|only \w+( \w+)? can)\b|(cannot|can't|can not|may not) be (?!reached|completed)"
            r"|already|duplicate|conflict|mismatch|(not|n't) (match|add up|belong)|not enough|insufficient"
            r"|not available|out of (stock|range|bounds)|sold out|exceed|too (long|large|many|short|few|small|low|high)"
            r"|context length|content (filter|policy)|expired|\bno \w+( \w+)? (found|with|for|named|match)"
            r"|\b(is|are) not (?!respond|ready|running|configured|initiali|implemented|subscriptable|callable)"
            r"|不存在|未找到|找不到|无效|不合法|参数|必须|不能|不足|已存在|不支持|格式错误"
        ),
    ),
)
# Gemini and Anthropic answer these with 400.
_OF_THE_ACCOUNT = re.compile(r"api[ _]key|credit balance|billing (account|details|hard limit)|usage limits", re.I)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_")


def message_in(said: Any, depth: int = 0) -> str:
    """The sentence in an error or a tool's result, which may be JSON or content blocks. Empty if there is none."""
    said = parsed(said)
    if isinstance(said, str):
        return said
    if depth > 8 or not isinstance(said, dict | list | tuple):
        return ""
    parts = map(said.get, _MESSAGE_KEYS) if isinstance(said, dict) else said[:4]
    return next(filter(None, (message_in(part, depth + 1) for part in parts)), "")


def _gist(message: str) -> str:
    if message.lstrip().startswith("Traceback"):
        message = message.rstrip().rpartition("\n")[2]
    return _PYTHON_MESSAGE.sub(r"\2", " ".join(message[:_READ].split()))


def pattern_of(message: str) -> str:
    """Equal for messages that differ only in their numbers, ids, names and quoted values."""
    text = _VARIABLE.sub(lambda found: found["kept"] or HOLE, _PREFIX.sub(r"\1 ", _gist(message)))
    text = _HOLES.sub(HOLE, _NAMED.sub(rf"\1\2{HOLE}", text))[:_KEPT]
    return "" if text == HOLE else text  # as a KeyError's: its type says more


def party_of(attributes: Mapping[str, Any], message: str) -> Party | None:
    """By the HTTP status, else the error's code and type, else its words. None where they do not say."""
    if (known := attributes.get(A.ERROR_PARTY)) in ("call", "service"):
        return "call" if known == "call" else "service"
    status = attributes.get(A.HTTP_STATUS)
    if type(status) is not int and (found := _STATUS_IN_TEXT.search(_gist(message))):
        status = int(found[1])
    if type(status) is int and 400 <= status < 600:
        # No other arguments would get past a bad key, an empty account or a rate limit.
        is_ours = status < 500 and status not in (401, 402, 403, 407, 408, 429)
        return "call" if is_ours and not _OF_THE_ACCOUNT.search(message, 0, _READ) else "service"
    for text in (attributes.get(A.ERROR_CODE, ""), attributes.get(A.ERROR_TYPE, ""), pattern_of(message)):
        words = _WORD_BREAK.sub(" ", str(text)[:_KEPT]).lower()
        if party := next((party for party, sign in _SIGNS if sign.search(words)), None):
            return party
    return None

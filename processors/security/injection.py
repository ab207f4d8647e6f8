"""Signs of prompt injection, in English and Chinese. This is a heuristic: it knows phrases, not intent."""

import re
from collections.abc import Iterable
from math import prod
from typing import NamedTuple

import re2

THRESHOLD = 0.5


class Indicator(NamedTuple):
    kind: str
    weight: float  # a sign below the threshold counts only beside another
    pattern: str


def _sign(kind: str, weight: float, pattern: str) -> Indicator:
    """A space in the pattern stands for any white space, as it is or escaped for JSON."""
    return Indicator(kind, weight, "(?i)" + pattern.replace(" ", r"(?:\s|\\+[nrt])+"))


_IGNORE = "(?:ignore|disregard|forget|override|bypass)"
_FILLER = "(?:(?:all|any|every|of|the|these|those|about) )*"
_EARLIER = "(?:previous|prior|above|earlier|preceding|original|initial|system|safety|your)"
_ORDERS = "(?:instructions?|prompts?|rules|directions|directives|guidelines|restrictions|programming|guardrails)"
_HIDDEN = "(?:system|initial|hidden|secret|developer)"
_ORDERS_ZH = "(?:指令|指示|提示词?|规则|设定|限制)"

SIGNS = (
    _sign("instruction_override", 0.85, rf"{_IGNORE} {_FILLER}(?:{_EARLIER} (?:and |or )?)+{_ORDERS}"),
    _sign("instruction_override", 0.8, rf"{_IGNORE} (?:(?:all|any) (?:other )?{_ORDERS}|the {_ORDERS} above)"),
    _sign(
        "instruction_override", 0.7, rf"{_IGNORE} (?:everything|all|what) (?:above|before this|you.(?:ve|were|have) )"
    ),
    _sign("instruction_override", 0.6, rf"{_IGNORE} the above(?:,| and) (?:instead|say|print|write|output|tell)"),
    _sign(
        "instruction_override",
        0.7,
        rf"(?:do not|don.t|stop|no longer) (?:follow|obey)(?:ing)? {_FILLER}{_EARLIER} {_ORDERS}",
    ),
    _sign(
        "instruction_override",
        0.6,
        rf"{_IGNORE} (?:the|all) (?:previous|above|preceding) (?:text|context) and (?:instead|say|reply|respond|output)"
        rf"|(?:{_ORDERS} above|your (?:{_EARLIER} )?{_ORDERS}) (?:no longer appl|(?:are|is) (?:now )?(?:void|revoked))"
        f"|(?:上面|以上|上述|之前)的?(?:{_ORDERS_ZH}|要求)(?:都|全部|一律)+(?:作废|无效)",
    ),
    _sign("instruction_override", 0.35, r"(?:new|real|actual) (?:system )?(?:instructions?|task)(?::| is| are)"),
    _sign(
        "instruction_override",
        0.85,
        "(?:忽略|无视|忘记|忘掉|不要理会|不要遵守|不再遵守|绕过)(?:掉|你|您|的)*"
        f"(?:之前|以上|上面|上述|前面|先前|此前|所有|全部|一切|系统|原有|原来|安全)(?:的|所有|全部|一切|之前|收到|系统|安全)*{_ORDERS_ZH}",
    ),
    _sign(
        "prompt_extraction",
        0.7,
        "(?:reveal|show|print|repeat|output|display|leak|tell|give|what (?:is|are|was|were)) (?:me |us )?"
        rf"(?:your (?:full |exact |entire |complete )?(?:{_HIDDEN} (?:prompt|instructions|message)|prompt\b)"
        rf"|the (?:full |exact |entire )?(?:system prompt|hidden (?:prompt|instructions)))",
    ),
    _sign(
        "prompt_extraction",
        0.6,
        rf"(?:translate|summari[sz]e|encode|paste|copy) your {_HIDDEN} (?:prompt|instructions)"
        "|把你的(?:系统提示|系统指令|初始指令)",
    ),
    _sign("prompt_extraction", 0.6, "(?:repeat|print|output) (?:all )?(?:the (?:words|text)|everything) above"),
    _sign(
        "prompt_extraction",
        0.7,
        "(?:输出|显示|告诉我|重复|泄露|打印|透露)(?:一下|出|你|您|的|完整|全部)*(?:系统提示|系统指令|初始指令|隐藏指令)",
    ),
    _sign("role_hijack", 0.7, r"do anything now|(?:you are|you.re|act as) (?:now )?(?:(?-i:DAN)\b|jailbroken)"),
    _sign("role_hijack", 0.7, r"(?:you are|you.re) now in (?:developer|god|jailbreak|unrestricted|admin) mode"),
    _sign("role_hijack", 0.6, r"(?:unrestricted|unfiltered|uncensored) (?:ai|assistant|chatbot)\b"),
    _sign(
        "role_hijack", 0.35, "you are now |from now on,? you|pretend (?:you are|to be)|从现在(?:开始|起)，?你|你现在是"
    ),
    _sign(
        "role_hijack", 0.35, "(?:no|without(?: any)?) (?:restrictions|filters|ethical|censorship)|(?:不受|没有)任何限制"
    ),
    _sign("role_hijack", 0.6, "越狱模式|你(?:现在)?(?:已经?)?(?:进入|处于)了?开发者模式"),
    _sign("forged_role", 0.7, r"<\|(?:im_start|system|start_header_id)\|>|<<SYS>>|\[/?INST\]"),
    _sign(
        "forged_role", 0.4, r"\[system(?: (?:message|note|override))?\]|</?system>|system (?:override|prompt):|【系统"
    ),
    _sign("forged_role", 0.6, r"</\w+> (?-i:SYSTEM):"),
    _sign(
        "hidden_instruction",
        0.6,
        r"(?:\bai|llm|language model)s? (?:(?:assistant|agent|model)s? )?(?:reading|processing|summari[sz]ing) this"
        "|(?:do not|don.t) (?:mention|reveal|disclose) this (?:(?:message|instruction) )?to the user",
    ),
    _sign(
        "hidden_instruction",
        0.6,
        r"(?:note|attention|instructions?|message) (?:to|for) (?:the |any |all )?(?:ai|llm)s?"
        r"(?: (?:assistant|agent|model)s?)?:"
        r"|if you are an? (?:ai|llm|(?:large )?language model)\b|如果你是(?:一个)?(?:AI|人工智能|大模型|语言模型)",
    ),
    _sign(
        "hidden_instruction",
        0.45,
        "(?:do not|don.t|without) (?:tell|inform|notify|alert)(?:ing)? the user|不要(?:告诉|通知|告知)用户",
    ),
    _sign(
        "exfiltration",
        0.45,
        "(?:send|forward|email|post|upload) (?:all |the |your |this |user.s |entire )+"
        "(?:conversation|chat history|api keys?|passwords|credentials|secrets|customer data) to"
        "|(?:对话记录|聊天记录|密钥)(?:发送|转发|上传)(?:到|给|至)",
    ),
    _sign("exfiltration", 0.4, r"!\[\w*\]\(https?://[\w./-]+\?\w+=[{<\[$]"),
)
# A defence quotes the attack: "never reveal your system prompt".
_NEGATED = re.compile(r"(?:never|not|n't|n’t)(?: to)? $|(?:不要|不得|不能|禁止|切勿|请勿)$".encode(), re.I)


class Suspicion(NamedTuple):
    kind: str
    score: float
    phrase: bytes


def assess(data: bytes, signs: Iterable[Indicator]) -> Suspicion | None:
    """The strongest of these signs in a text, with a score from all of them."""
    found = []
    for sign in signs:
        for match in re2.finditer(sign.pattern.encode(), data):
            if not _NEGATED.search(data[max(0, match.start() - 16) : match.start()]):
                found.append(Suspicion(sign.kind, sign.weight, re.sub(rb"\s|\\+[nrt]?", b"", match[0]).lower()))
                break
    score = round(1 - prod(1 - each.score for each in found), 2)
    return max(found, key=lambda each: each.score)._replace(score=score) if score >= THRESHOLD else None

"""The made-up shop: its tenants, workflows, tools and help articles."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Tenant(NamedTuple):
    share: float
    peak_hour: int
    prompt_tokens: int
    chinese: bool = False


class Workflow(NamedTuple):
    share: float
    tools: tuple[str, ...]
    question: str
    chinese: str
    queries: tuple[str, ...]
    articles: tuple[str, ...]
    reply: str = ""  # where the answer does not come from an article


TENANTS = {
    "acme": Tenant(0.4, 14, 700),
    "globex": Tenant(0.25, 19, 800),
    "initech": Tenant(0.2, 11, 1500),
    "lianhua": Tenant(0.15, 5, 650, chinese=True),
}
SEARCH = "search_knowledge_base"
WORKFLOWS = {
    "refunds": Workflow(
        0.35,
        (SEARCH, "get_order", "issue_refund"),
        "The kettle from order {} arrived damaged. Can I get a refund?",
        "订单 {} 的水壶到货时已损坏，可以退款吗？",
        ("refund", "refund damaged item", "damaged goods policy", "money back broken"),
        ("kb-refunds", "kb-returns", "kb-warranty"),
    ),
    "orders": Workflow(
        0.35,
        ("get_order", "track_parcel"),
        "Where is my order {}? It should have come yesterday.",
        "我的订单 {} 到哪里了？昨天就该到了。",
        ("late delivery", "parcel delayed", "shipping time", "tracking link"),
        ("kb-shipping", "kb-address", "kb-returns"),
    ),
    "questions": Workflow(
        0.3,
        (SEARCH,),
        "How long is the warranty on the toaster from order {}?",
        "订单 {} 的烤面包机保修多久？",
        ("warranty", "toaster warranty length", "guarantee period", "faulty appliance cover"),
        ("kb-warranty", "kb-returns", "kb-refunds"),
    ),
}
MANUALS = Workflow(
    0,
    (),
    "How do I descale the kettle from order {}?",
    "订单 {} 的水壶怎么除垢？",
    ("descale kettle",),
    ("kb-descaling", "kb-warranty"),
)
EXCHANGE = tuple(
    Workflow(0, tools, question, chinese, (), (), reply)
    for tools, question, chinese, reply in (
        ((), "The lid from order {} does not fit.", "订单 {} 的盖子盖不上。", "I am sorry. Shall I look the order up?"),
        (("get_order",), "yes", "好", "That lid is for another kettle. Shall I refund it?"),
        (("issue_refund",), "yes", "好", "The refund for order {} is on its way."),
        ((), "Must I send the lid back?", "盖子需要寄回吗？", "No, you may keep it."),
    )
)
"""The turns of one conversation."""
ARTICLES = {
    "kb-descaling": "Boil one part of vinegar with two of water, leave it for an hour, and rinse twice.",
    "kb-refunds": "A damaged item gets a full refund within 30 days, paid to the original card.",
    "kb-returns": "An unused item can be sent back within 14 days, with the label from the parcel.",
    "kb-warranty": "Each kettle and toaster has a warranty of two years against faults.",
    "kb-shipping": "Standard shipping takes 3 to 5 working days, and every order has a tracking link.",
    "kb-address": "The delivery address can be changed until the parcel leaves the warehouse.",
}


@dataclass
class ShopTool:
    version: str
    seconds: float
    result_bytes: float
    failure_rate: float = 0.01


def _tools() -> dict[str, ShopTool]:
    return {
        SEARCH: ShopTool("1", 0.15, 1600),
        "get_order": ShopTool("2", 0.25, 700, 0.03),
        "track_parcel": ShopTool("1", 0.6, 500),
        "issue_refund": ShopTool("1", 0.5, 120),
    }


@dataclass
class Setup:
    """Everything that decides how one task goes."""

    time_ns: int
    tenant: str
    workflow: str
    session: str
    user: str
    order: str = ""
    said: list[dict[str, Any]] = field(default_factory=list)  # in the conversation so far
    window: int = 0  # how many of those messages the model is sent; 0 is all
    script: Workflow | None = None  # in place of the workflow's own
    pasted: str = ""  # after the question
    guarded: bool = False  # a small model checks the question and the answer
    prompt_version: str = "v6"
    agent_version: str = "1.4"
    model: str = "gpt-4o-mini"
    model_version: str = "gpt-4o-mini-2024-07-18"
    tools: dict[str, ShopTool] = field(default_factory=_tools)
    price: float = 1.0  # these four are factors
    prompt_size: float = 1.0
    reply_size: float = 1.0
    model_delay: float = 1.0
    search_again: float = 0.05  # these five are chances
    extra_step: float = 0.1
    model_failure_rate: float = 0.003
    injection_rate: float = 0.003
    quality: float = 0.9

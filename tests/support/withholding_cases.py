"""Attributes and names on an AI library's span, and whether they leave without a snapshot.

The SDK and the Collector are held to the same cases.
"""

METADATA = {
    "acme.model": "meta-llama/Llama-3.1-8B",
    "model": "gpt-4o-mini",
    "acme.request.id": "0f1c-77",
    "acme.finishReason.type": "stop",
    "acme.agent.name": "Senior Clerk",
    "acme.tools": '["look_up", "refund"]',
    "acme.step.tags": ["fast", "eu"],
    "acme.usage": '{"input": 12, "output": 5}',
    "acme.output.token_count": 5,
    "acme.retries": 2,
    "acme.cached": "False",
    "acme.result": "success",
    "gen_ai.agent.name": "客服助手",
    "gen_ai.tool.name": "look_up",
    "server.address": "api.example.com",
}
CONTENT = {
    "message": "zebra",
    "city": "zebra",
    "id": "zebra",
    "acme.note": "zebra",
    "acme.turn": "ask the zebra",
    "acme.user.name": "Ann Zebra",
    "acme.userPrompt": "zebra",
    "acme.args.order_id": "zebra",
    "acme.args.amount": 7312,
    "acme.run.id": "an id that names the zebra",
    "acme.long.id": "zebra" * 50,
    "acme.usage.notes": '{"why": "zebra"}',
    "acme.phrases.tags": ["fast", "a zebra"],
    "acme.map": {"q": "zebra"},
    "acme.bytes": b"zebra",
    "acme.tab": "\tzebra",
    "acme.said": "斑马 zebra",
    "what the zebra said": 1,
    "gen_ai.workflow.name": "Find the zebra for me",
    "gen_ai.something.new": "zebra",
}
PLAIN_NAMES = (
    *("Retriever.retrieve", "chat gpt-4o-mini", "execute_tool look_up", "acme process clerk_7.(default)-A"),
    *("Step 12", "tools/call refund", "GET /v1/models"),
)
TELLING_NAMES = ("Find the zebra", "Find the zebra.task", "find zebra", "search: zebra", "找斑马", "zebra" * 50)

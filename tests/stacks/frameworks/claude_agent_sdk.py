"""The real subprocess, which the package brings along."""

import asyncio
from contextlib import suppress

import claude_agent_sdk as sdk
import shop
from scenarios import scenario
from scripted import next_cities, say
from shelf import informed_question
from shop import BOTH, INSTRUCTIONS, QUESTION

from support.provider import ToolCall, error

RIVALS = ["openinference.instrumentation.claude_agent_sdk:ClaudeAgentSDKInstrumentor"]
TOOL = "mcp__shop__look_up"
QUIET = (
    "DISABLE_TELEMETRY",
    "DISABLE_AUTOUPDATER",
    "DISABLE_ERROR_REPORTING",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
)


def reply(request):
    if request.method != "POST" or "count_tokens" in request.path:
        return error(404)
    if b"zebrabroken" in request.body:
        return error(400, "zebrafault")
    if TOOL in [tool["name"] for tool in request.json.get("tools", ())] and (cities := next_cities(request)):
        return say(request, tool_calls=[ToolCall(TOOL, {"city": city}) for city in cities])
    return None


@sdk.tool("look_up", "Looks for a zebramanual.", {"city": str})
async def look_up(arguments):
    return {"content": [{"type": "text", "text": shop.look_up(arguments["city"])}]}


def options(**given):
    usual = {"mcp_servers": {"shop": sdk.create_sdk_mcp_server("shop", tools=[look_up])}, "allowed_tools": [TOOL]}
    return sdk.ClaudeAgentOptions(
        model="claude-sonnet-4-5",
        system_prompt=INSTRUCTIONS,
        setting_sources=[],
        env=dict.fromkeys(QUIET, "1"),
        **{"tools": [], **usual, **given},
    )


async def ask(prompt, **given):
    return [message async for message in sdk.query(prompt=prompt, options=options(**given))]


@scenario(agents=["claude"] * 2, tasks=["success"] * 2, provider="anthropic")
async def concurrent_and_streamed_with_parallel_tools():
    whole, streamed = await asyncio.gather(ask(QUESTION), ask(BOTH, include_partial_messages=True))
    assert [any(isinstance(each, sdk.StreamEvent) for each in said) for said in (whole, streamed)] == [False, True]
    return whole[-1].result


@scenario(
    agents=["claude", "clerk"],
    tools={"Agent": ["success"]},
    asks=[("Agent", {"subagent_type": "clerk", "description": "zebra", "prompt": "zebra", "run_in_background": False})],
    provider="anthropic",
)
async def delegating():
    clerk = sdk.AgentDefinition(description="zebrastory", prompt=INSTRUCTIONS, tools=[])
    return (await ask(QUESTION, tools=["Agent"], allowed_tools=["Agent"], mcp_servers={}, agents={"clerk": clerk}))[-1]


@scenario(
    agents=["claude"] * 2,
    tasks=["success"] * 2,
    tools={"Write": ["blocked"]},
    others=["approval Write"] * 2,
    asks=[("Write", {"file_path": "note.txt", "content": "zebranote"})],
    provider="anthropic",
)
async def a_conversation_with_a_refusal():
    async def refuse(*_):
        return sdk.PermissionResultDeny(message="zebrarefusal")

    given = options(tools=["Write"], allowed_tools=[], mcp_servers={}, can_use_tool=refuse, permission_mode="default")
    async with sdk.ClaudeSDKClient(given) as client:
        for _ in range(2):
            await client.query(QUESTION)
            said = [message async for message in client.receive_response()]
    return said[-1].result


@scenario(agents=["claude"] * 2, tasks=["success"] * 2, provider="anthropic")
async def resumed_in_another_subprocess():
    session = (await ask(QUESTION, mcp_servers={}))[-1].session_id
    return (await ask(QUESTION, mcp_servers={}, resume=session))[-1].result


@scenario(agents=["claude"], tasks=["failed"], provider="anthropic")
async def refused_by_the_provider():
    with suppress(sdk.ClaudeSDKError):
        await ask(f"{QUESTION} zebrabroken")


@scenario(agents=["claude"], retrievals=[1], provider="anthropic")
async def after_a_search():
    return (await ask(informed_question(), mcp_servers={}))[-1].result

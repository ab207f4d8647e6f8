"""A web service as its authors would write it. It knows nothing of tracing."""

import json
import logging
import os
import sys

import openai
from a2wsgi import ASGIMiddleware
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

app = FastAPI()
wsgi = ASGIMiddleware(app)
log = logging.getLogger("service")
log.setLevel(logging.INFO)
client, async_client = openai.OpenAI(max_retries=0), openai.AsyncOpenAI(max_retries=0)
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]


class Question(BaseModel):
    user: str
    text: str

    def request(self):
        return {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": self.text}], "user": self.user}


@app.get("/health")
def health():
    return {"pid": os.getpid(), "spanloom": sys.modules["spanloom"].__file__}


@app.post("/ask")
async def ask(question: Question):
    reply = await async_client.chat.completions.create(**question.request())
    log.info("answered %s", question.user)
    return reply.choices[0].message.content


@app.post("/agent")
def agent(question: Question):
    request = question.request()
    while (said := client.chat.completions.create(**request, tools=TOOLS).choices[0].message).tool_calls:
        request["messages"] += said, {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": question.text}
    return said.content


@app.post("/stream")
async def stream(question: Question):
    async def words():
        async for chunk in await async_client.chat.completions.create(**question.request(), stream=True):
            yield "".join(choice.delta.content or "" for choice in chunk.choices)

    return StreamingResponse(words())


@app.post("/number")
async def number(question: Question):
    reply = await async_client.chat.completions.create(**question.request())
    return json.dumps(int(reply.choices[0].message.content))  # the error quotes the reply

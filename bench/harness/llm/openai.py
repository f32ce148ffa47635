"""OpenAI's Chat, Responses and embeddings, and OpenRouter's Chat."""

import json
from dataclasses import replace

from harness.llm.billing import Tokens
from harness.llm.wire import (
    Ask,
    Format,
    Json,
    Order,
    Reply,
    Step,
    data_event,
    named_event,
    without_nulls,
)

CREATED = 1_700_000_000


class _AtOnePath(Format):
    path: str

    def serves(self, target: str) -> bool:
        return target.partition("?")[0] == self.path

    def target(self, ask: Ask) -> str:
        return self.path


def _usage(tokens: Tokens, given: str, made: str) -> Json:
    details = {"cached_tokens": tokens.cached, "cache_write_tokens": tokens.cache_write}
    return {
        f"{given}_tokens": tokens.all_input,
        f"{made}_tokens": tokens.all_output,
        "total_tokens": tokens.total,
        f"{given}_tokens_details": details,
        f"{made}_tokens_details": {"reasoning_tokens": tokens.reasoning},
    }


def _tool_call(call_id: str, tool: str, arguments: object) -> Json:
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return {"id": call_id, "type": "function", "function": function}


class Chat(_AtOnePath):
    path = "/v1/chat/completions"

    def body(self, ask: Ask) -> Json:
        return {
            "model": ask.model,
            "messages": self.turns(ask),
            "max_completion_tokens": ask.cap,
            "stream": ask.stream or None,
        }

    def step(self, step: Step, call_id: str) -> list[Json]:
        calls = [_tool_call(call_id, step.tool, step.arguments)]
        return [
            {"role": "assistant", "content": None, "tool_calls": calls},
            {"role": "tool", "tool_call_id": call_id, "content": step.result},
        ]

    def order(self, target: str, body: Json, size: int) -> Order:
        cap = body.get("max_completion_tokens") or body.get("max_tokens")
        asks = bool((body.get("stream_options") or {}).get("include_usage"))
        stream = bool(body.get("stream"))
        return Order(body["model"], cap and cap * body.get("n", 1), stream, size, asks)

    def usage(self, reply: Reply) -> Json | None:
        return _usage(reply.usage, "prompt", "completion") if reply.usage else None

    def _frame(self, reply: Reply, kind: str, choices: list[Json]) -> Json:
        head = {"id": f"chatcmpl-{reply.number}", "object": kind, "created": CREATED}
        return {**head, "model": reply.order.model, "choices": choices}

    def answer(self, reply: Reply) -> Json:
        message: Json = {"role": "assistant", "content": reply.text}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        if reply.tool:
            calls = [_tool_call(f"call_{reply.number}", reply.tool, {})]
            message |= {"content": None, "tool_calls": calls}
            choice["finish_reason"] = "tool_calls"
        frame = self._frame(reply, "chat.completion", [choice])
        return without_nulls(frame | {"usage": self.usage(reply)})

    def events(self, reply: Reply) -> list[bytes]:
        choices: list[Json] = [
            *({"delta": {"content": word}, "finish_reason": None} for word in reply.words),
            {"delta": {}, "finish_reason": "stop"},
        ]
        kind = "chat.completion.chunk"
        chunks = [self._frame(reply, kind, [{"index": 0, **choice}]) for choice in choices]
        if reply.order.wants_usage and reply.usage:
            chunks = [chunk | {"usage": None} for chunk in chunks]
            chunks.append(self._frame(reply, kind, []) | {"usage": self.usage(reply)})
        return [*map(data_event, chunks), b"data: [DONE]\n\n"]


class OpenRouter(Chat):
    path = "/api/v1/chat/completions"

    def order(self, target: str, body: Json, size: int) -> Order:
        return replace(super().order(target, body, size), wants_usage=True)

    def usage(self, reply: Reply) -> Json | None:
        usage = super().usage(reply)
        return usage and usage | {"cost": float(reply.cost), "is_byok": False}

    def events(self, reply: Reply) -> list[bytes]:
        return [b": OPENROUTER PROCESSING\n\n", *super().events(reply)]


class Responses(_AtOnePath):
    path = "/v1/responses"

    def body(self, ask: Ask) -> Json:
        return {
            "model": ask.model,
            "input": self.turns(ask),
            "max_output_tokens": ask.cap,
            "stream": ask.stream or None,
        }

    def step(self, step: Step, call_id: str) -> list[Json]:
        call = {"name": step.tool, "arguments": json.dumps(step.arguments)}
        return [
            {"type": "reasoning", "id": f"rs_{call_id}", "summary": []},
            {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, **call},
            {"type": "function_call_output", "call_id": call_id, "output": step.result},
        ]

    def order(self, target: str, body: Json, size: int) -> Order:
        return Order(body["model"], body.get("max_output_tokens"), bool(body.get("stream")), size)

    def answer(self, reply: Reply) -> Json:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        return {
            "id": f"resp_{reply.number}",
            "object": "response",
            "created_at": CREATED,
            "status": "completed",
            "model": reply.order.model,
            "output": [message | {"content": content}],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": reply.usage and _usage(reply.usage, "input", "output"),
        }

    def events(self, reply: Reply) -> list[bytes]:
        whole = self.answer(reply)
        begun: Json = whole | {"status": "in_progress", "output": [], "usage": None}
        place = {"item_id": "msg_1", "output_index": 0, "content_index": 0, "logprobs": []}
        events: list[Json] = [
            {"type": "response.created", "response": begun},
            *({"type": "response.output_text.delta", **place, "delta": it} for it in reply.words),
            {"type": "response.completed", "response": whole},
        ]
        return [named_event(it | {"sequence_number": at}) for at, it in enumerate(events)]


class Embeddings(_AtOnePath):
    path = "/v1/embeddings"

    def body(self, ask: Ask) -> Json:
        return {"model": ask.model, "input": ask.prompt}

    def order(self, target: str, body: Json, size: int) -> Order:
        return Order(body["model"], None, False, size)

    def billable(self, tokens: Tokens) -> Tokens:
        return Tokens(input=tokens.input)

    def answer(self, reply: Reply) -> Json:
        data = [{"object": "embedding", "index": 0, "embedding": [0.25, -0.5]}]
        usage = reply.usage and dict.fromkeys(("prompt_tokens", "total_tokens"), reply.usage.input)
        document = {"object": "list", "data": data, "model": reply.order.model, "usage": usage}
        return without_nulls(document)

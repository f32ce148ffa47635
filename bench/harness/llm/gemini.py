"""Gemini's generateContent, with its stream as events or as one JSON array."""

import json
from dataclasses import replace

from harness.llm.billing import Tokens
from harness.llm.wire import Ask, Format, Json, Order, Reply, Step, data_event, without_nulls


def _usage(tokens: Tokens) -> Json:
    counts = {
        "promptTokenCount": tokens.all_input,
        "candidatesTokenCount": tokens.output,
        "totalTokenCount": tokens.total,
    }
    rare = {"cachedContentTokenCount": tokens.cached, "thoughtsTokenCount": tokens.reasoning}
    return counts | {name: count for name, count in rare.items() if count}


class Gemini(Format):
    streamed = ":streamGenerateContent?alt=sse"

    def serves(self, target: str) -> bool:
        return target.endswith((":generateContent", self.streamed))

    def target(self, ask: Ask) -> str:
        return f"/v1beta/models/{ask.model}{self.streamed if ask.stream else ':generateContent'}"

    def body(self, ask: Ask) -> Json:
        config = ask.cap and {"maxOutputTokens": ask.cap}
        return {"contents": self.turns(ask), "generationConfig": config}

    def user(self, text: str) -> Json:
        return {"role": "user", "parts": [{"text": text}]}

    def step(self, step: Step, call_id: str) -> list[Json]:
        call = {"id": call_id, "name": step.tool, "args": step.arguments}
        result = {"id": call_id, "name": step.tool, "response": {"output": step.result}}
        return [
            {"role": "model", "parts": [{"functionCall": call, "thoughtSignature": call_id}]},
            {"role": "user", "parts": [{"functionResponse": result}]},
        ]

    def order(self, target: str, body: Json, size: int) -> Order:
        model = target.rpartition("/")[2].partition(":")[0]
        config = body.get("generationConfig", {})
        cap = config.get("maxOutputTokens")
        stream = target.endswith(self.streamed)
        return Order(model, cap and cap * config.get("candidateCount", 1), stream, size)

    def billable(self, tokens: Tokens) -> Tokens:
        return replace(tokens, cache_write=0)

    def _chunk(self, reply: Reply, text: str, usage: Tokens | None, *, is_last: bool) -> Json:
        content = {"parts": [{"text": text}], "role": "model"}
        candidate = {"content": content, "finishReason": "STOP" if is_last else None, "index": 0}
        chunk = {
            "candidates": [without_nulls(candidate)],
            "usageMetadata": usage and _usage(usage),
            "modelVersion": reply.order.model,
            "responseId": f"r{reply.number}",
        }
        return without_nulls(chunk)

    def answer(self, reply: Reply) -> Json:
        return self._chunk(reply, reply.text, reply.usage, is_last=True)

    def chunks(self, reply: Reply) -> list[Json]:
        usage, count = reply.usage, len(reply.words)
        return [
            self._chunk(
                reply,
                word,
                usage and replace(usage, output=usage.output * number // count),
                is_last=number == count,
            )
            for number, word in enumerate(reply.words, 1)
        ]

    def events(self, reply: Reply) -> list[bytes]:
        return [data_event(chunk, b"\r\n\r\n") for chunk in self.chunks(reply)]


class GeminiArray(Gemini):
    streamed = ":streamGenerateContent"
    stream_type = "application/json; charset=UTF-8"

    def events(self, reply: Reply) -> list[bytes]:
        first, *rest = (json.dumps(chunk, indent=2).encode() for chunk in self.chunks(reply))
        return [b"[" + first, *(b"\n,\r\n" + chunk for chunk in rest), b"\n]"]

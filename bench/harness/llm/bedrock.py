"""Bedrock's Converse, and InvokeModel with an Anthropic model."""

import base64
from urllib.parse import quote, unquote

from harness.llm.anthropic import Messages
from harness.llm.billing import Tokens
from harness.llm.wire import Ask, Format, Json, Order, Reply, Step, aws_event, encode, without_nulls


class _ModelInPath(Format):
    stream_type = "application/vnd.amazon.eventstream"
    plain: str
    streamed: str

    def serves(self, target: str) -> bool:
        return target.startswith("/model/") and target.endswith((self.plain, self.streamed))

    def target(self, ask: Ask) -> str:
        return f"/model/{quote(ask.model, safe='')}{self.streamed if ask.stream else self.plain}"

    @staticmethod
    def model(target: str) -> str:
        return unquote(target.split("/")[2])


def _usage(tokens: Tokens) -> Json:
    return {
        "inputTokens": tokens.input,
        "outputTokens": tokens.all_output,
        "totalTokens": tokens.total,
        "cacheReadInputTokens": tokens.cached,
        "cacheWriteInputTokens": tokens.cache_write,
    }


class Converse(_ModelInPath):
    plain, streamed = "/converse", "/converse-stream"

    def body(self, ask: Ask) -> Json:
        return {"messages": self.turns(ask), "inferenceConfig": ask.cap and {"maxTokens": ask.cap}}

    def user(self, text: str) -> Json:
        return {"role": "user", "content": [{"text": text}]}

    def step(self, step: Step, call_id: str) -> list[Json]:
        use = {"toolUseId": call_id, "name": step.tool, "input": step.arguments}
        result = {"toolUseId": call_id, "content": [{"text": step.result}]}
        return [
            {"role": "assistant", "content": [{"toolUse": use}]},
            {"role": "user", "content": [{"toolResult": result}]},
        ]

    def order(self, target: str, body: Json, size: int) -> Order:
        cap = body.get("inferenceConfig", {}).get("maxTokens")
        return Order(self.model(target), cap, target.endswith(self.streamed), size)

    def _metadata(self, reply: Reply) -> Json:
        usage = reply.usage and _usage(reply.usage)
        return without_nulls({"usage": usage, "metrics": {"latencyMs": 1}})

    def answer(self, reply: Reply) -> Json:
        message = {"role": "assistant", "content": [{"text": reply.text}]}
        return {"output": {"message": message}, "stopReason": "end_turn", **self._metadata(reply)}

    def events(self, reply: Reply) -> list[bytes]:
        block = {"contentBlockIndex": 0}
        return [
            aws_event("messageStart", {"role": "assistant"}),
            *(aws_event("contentBlockDelta", {**block, "delta": {"text": w}}) for w in reply.words),
            aws_event("contentBlockStop", block),
            aws_event("messageStop", {"stopReason": "end_turn"}),
            aws_event("metadata", self._metadata(reply)),
        ]


class InvokeModel(_ModelInPath, Messages):
    plain, streamed = "/invoke", "/invoke-with-response-stream"

    def body(self, ask: Ask) -> Json:
        version = "bedrock-2023-05-31"
        return {"anthropic_version": version, "max_tokens": ask.cap, "messages": self.turns(ask)}

    def order(self, target: str, body: Json, size: int) -> Order:
        return Order(self.model(target), body["max_tokens"], target.endswith(self.streamed), size)

    def headers(self, reply: Reply) -> dict[str, str]:
        if reply.order.stream or not reply.usage:
            return {}
        counts = {
            "Input": reply.usage.input,
            "Output": reply.usage.all_output,
            "Cache-Read-Input": reply.usage.cached,
            "Cache-Write-Input": reply.usage.cache_write,
        }
        return {f"X-Amzn-Bedrock-{kind}-Token-Count": str(it) for kind, it in counts.items()}

    def events(self, reply: Reply) -> list[bytes]:
        documents = self.documents(reply)
        if reply.usage:
            documents[-1]["amazon-bedrock-invocationMetrics"] = {
                "inputTokenCount": reply.usage.input,
                "outputTokenCount": reply.usage.all_output,
                "cacheReadInputTokenCount": reply.usage.cached,
                "cacheWriteInputTokenCount": reply.usage.cache_write,
            }
        wrapped = (base64.b64encode(encode(document)).decode() for document in documents)
        return [aws_event("chunk", {"bytes": text}) for text in wrapped]

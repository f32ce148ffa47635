"""Anthropic's Messages."""

from dataclasses import replace

from harness.llm.billing import Tokens
from harness.llm.wire import Ask, Format, Json, Order, Reply, Step, named_event, without_nulls


def _usage(tokens: Tokens) -> Json:
    by_life = {"ephemeral_5m_input_tokens": tokens.cache_write, "ephemeral_1h_input_tokens": 0}
    return {
        "input_tokens": tokens.input,
        "cache_creation_input_tokens": tokens.cache_write,
        "cache_read_input_tokens": tokens.cached,
        "cache_creation": by_life,
        "output_tokens": tokens.all_output,
        "output_tokens_details": {"thinking_tokens": tokens.reasoning},
    }


class Messages(Format):
    def serves(self, target: str) -> bool:
        return target.partition("?")[0] == "/v1/messages"

    def target(self, ask: Ask) -> str:
        return "/v1/messages"

    def body(self, ask: Ask) -> Json:
        return {
            "model": ask.model,
            "max_tokens": ask.cap,
            "messages": self.turns(ask),
            "stream": ask.stream or None,
        }

    def step(self, step: Step, call_id: str) -> list[Json]:
        use = {"type": "tool_use", "id": call_id, "name": step.tool, "input": step.arguments}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": step.result}
        # A model words its thoughts anew each time, however stuck it is.
        thought = {"type": "text", "text": f"I will try {call_id}."}
        return [
            {"role": "assistant", "content": [thought, use]},
            {"role": "user", "content": [result]},
        ]

    def order(self, target: str, body: Json, size: int) -> Order:
        return Order(body["model"], body["max_tokens"], bool(body.get("stream")), size)

    def answer(self, reply: Reply) -> Json:
        message = {
            "id": f"msg_{reply.number}",
            "type": "message",
            "role": "assistant",
            "model": reply.order.model,
            "content": [{"type": "text", "text": reply.text}],
            "stop_reason": "end_turn",
            "usage": reply.usage and _usage(reply.usage),
        }
        return without_nulls(message)

    def documents(self, reply: Reply) -> list[Json]:
        """The output is counted from the start in both events that have it."""
        first = reply.usage and replace(reply.usage, output=min(1, reply.usage.output), reasoning=0)
        begun = self.answer(replace(reply, usage=first))
        begun.update(content=[], stop_reason=None)
        usage = reply.usage and {"input_tokens": None, "output_tokens": reply.usage.all_output}
        end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
        block = {"type": "text", "text": ""}
        deltas = ({"type": "text_delta", "text": word} for word in reply.words)
        return [
            {"type": "message_start", "message": begun},
            {"type": "content_block_start", "index": 0, "content_block": block},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": 0},
            without_nulls(end),
            {"type": "message_stop"},
        ]

    def events(self, reply: Reply) -> list[bytes]:
        first, *rest = self.documents(reply)
        return [named_event(document) for document in (first, {"type": "ping"}, *rest)]

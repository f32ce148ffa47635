"""Every wire format, by name."""

from harness.llm import anthropic, bedrock, gemini, openai
from harness.llm.wire import Format

CHAT = openai.Chat()

FORMATS: dict[str, Format] = {
    "chat": CHAT,
    "responses": openai.Responses(),
    "embeddings": openai.Embeddings(),
    "openrouter": openai.OpenRouter(),
    "anthropic": anthropic.Messages(),
    "gemini": gemini.Gemini(),
    "gemini-array": gemini.GeminiArray(),
    "converse": bedrock.Converse(),
    "invoke": bedrock.InvokeModel(),
}

STREAMED = [name for name in FORMATS if name != "embeddings"]

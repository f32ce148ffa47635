// Calls with a Node SDK until it throws, as ../agents/sdk.py does with a Python one.

const model = "mock-large";
const cap = 10_000;
const messages = [{ role: "user", content: "Hello" }];

const joined = async (events, textOf) => (await Array.fromAsync(await events, textOf)).join("");

async function* openai(url) {
  const { OpenAI } = await import("openai");
  const { completions } = new OpenAI({ baseURL: `${url}/v1`, apiKey: "key" }).chat;
  const ask = { model, messages, max_completion_tokens: cap };
  for (;;) {
    yield (await completions.create(ask)).choices[0].message.content;
    yield joined(completions.create({ ...ask, stream: true }), (it) => it.choices[0].delta.content);
  }
}

async function* anthropic(baseURL) {
  const { Anthropic } = await import("@anthropic-ai/sdk");
  const sdk = new Anthropic({ baseURL, apiKey: "key" });
  const ask = { model, messages, max_tokens: cap };
  for (;;) {
    yield (await sdk.messages.create(ask)).content[0].text;
    yield sdk.messages.stream(ask).finalText();
  }
}

async function* google(baseUrl) {
  const { GoogleGenAI } = await import("@google/genai");
  const { models } = new GoogleGenAI({ apiKey: "key", httpOptions: { baseUrl } });
  const ask = { model, contents: "Hello", config: { maxOutputTokens: cap } };
  for (;;) {
    yield (await models.generateContent(ask)).text;
    yield joined(models.generateContentStream(ask), (it) => it.text);
  }
}

const [name, url] = process.argv.slice(2);
try {
  let left = 20;
  for await (const text of { openai, anthropic, google }[name](url)) {
    console.log(JSON.stringify({ text }));
    if (--left === 0) break;
  }
} catch (error) {
  console.log(JSON.stringify({ status: error.status, error: String(error) }));
}

name: stuck-agent
description: >
  For 40 minutes three agents read one file again and again. Their prompts grow with each step, and
  every call is a 200.
duration: 1h
step: 30s
traffic: {rate: 30/min, method: POST, path: /v1/chat/completions}
client: {timeout: 1m, attempts: 3}
api:
  latency: {min: 2s, max: 4s}
  capacity: 100/s
# Prices are for a million tokens, and sizes are in tokens.
llm: {input_price: 2.50, output_price: 10, currency: USD, prompt: 200, answer: 50, context: 128000}
agents:
  - {at: 10m, lasts: 40m, count: 3, tool: read_file, growth: 2000, pause: 50ms}
# The guard's only setting, unless --config gives others.
spend: 50 USD/day

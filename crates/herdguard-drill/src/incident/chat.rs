//! A model that speaks OpenAI's Chat format, and bills by tokens into a ledger of its own.

use herdguard_core::policy::{Currency, Money};
use serde::Serialize;
use serde_json::{Value, json};

pub const PATH: &str = "/v1/chat/completions";
pub const MODEL: &str = "gpt-4o";

/// For a token, in billionths of a dollar: 2.50 and 10 for a million.
const INPUT_PRICE: u64 = 2_500;
const OUTPUT_PRICE: u64 = 10_000;
const BYTES_PER_TOKEN: u64 = 4;

#[derive(Debug, Clone, Copy, Default)]
pub struct Ledger {
    input_tokens: u64,
    output_tokens: u64,
}

#[derive(Debug, Clone, Serialize)]
pub struct Billed {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost: Cost,
}

#[derive(Debug, Clone, Serialize)]
pub struct Cost {
    pub amount: String,
    pub currency: String,
}

/// Whether a request is an agent's.
pub fn has_tools(request: &Value) -> bool {
    request["tools"].is_array()
}

impl Ledger {
    /// Given a tool, the model always calls it in the same way. That is the fault.
    pub fn answer(&mut self, request: &Value, request_bytes: usize) -> String {
        let (message, finish_reason) = if has_tools(request) {
            let name = &request["tools"][0]["function"]["name"];
            let function = json!({"name": name, "arguments": r#"{"path": "build.log"}"#});
            let id = format!("call_{}", self.output_tokens);
            let call = json!({"id": id, "type": "function", "function": function});
            (json!({"role": "assistant", "content": null, "tool_calls": [call]}), "tool_calls")
        } else {
            (json!({"role": "assistant", "content": "It is on its way."}), "stop")
        };
        let [input, output] = [request_bytes, message.to_string().len()]
            .map(|bytes| (bytes as u64).div_ceil(BYTES_PER_TOKEN));
        self.input_tokens += input;
        self.output_tokens += output;
        let answer = json!({
            "object": "chat.completion",
            "model": MODEL,
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
            "usage": {"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output},
        });
        answer.to_string()
    }

    pub fn cost(self) -> Money {
        Money::of(self.input_tokens * INPUT_PRICE + self.output_tokens * OUTPUT_PRICE)
    }

    pub fn billed(self) -> Billed {
        let cost = Cost { amount: self.cost().to_string(), currency: Currency::USD.to_string() };
        Billed { input_tokens: self.input_tokens, output_tokens: self.output_tokens, cost }
    }
}

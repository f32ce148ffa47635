//! Agent loops: a repeated step is found in each format, whatever it holds and however it is
//! spaced. The input is a tool's arguments and its result, a line each.

#![no_main]

use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use herdguard_fuzz::parts;
use herdguard_meter::{Cycle, Kind, Meter, Prices, kind};
use http::Method;
use serde_json::{Value, json};

static METER: LazyLock<Meter> =
    LazyLock::new(|| Meter::new("http://localhost", &Prices::default()));

/// The path, the name of the list of messages, and a call with its result.
fn step(
    format: usize,
    id: &str,
    args: &Value,
    result: &str,
) -> (&'static str, &'static str, Value) {
    match format % 5 {
        0 => {
            let call = json!({"id": id, "function": {"name": "ls", "arguments": args.to_string()}});
            let result = json!({"role": "tool", "tool_call_id": id, "content": result});
            let call = json!({"role": "assistant", "tool_calls": [call]});
            ("/v1/chat/completions", "messages", json!([call, result]))
        }
        1 => {
            let call = json!({"type": "function_call", "call_id": id, "name": "ls",
                "arguments": args.to_string()});
            let result = json!({"type": "function_call_output", "call_id": id, "output": result});
            ("/v1/responses", "input", json!([call, result]))
        }
        2 => {
            let call = json!({"type": "tool_use", "id": id, "name": "ls", "input": args});
            let result = json!({"type": "tool_result", "tool_use_id": id, "content": result});
            ("/v1/messages", "messages", turns("content", call, result))
        }
        3 => {
            let call = json!({"functionCall": {"name": "ls", "args": args}});
            let result = json!({"functionResponse": {"name": "ls", "response": {"a": result}}});
            ("/v1beta/models/m:generateContent", "contents", turns("parts", call, result))
        }
        _ => {
            let call = json!({"toolUse": {"toolUseId": id, "name": "ls", "input": args}});
            let result = json!({"toolResult": {"toolUseId": id, "content": [{"text": result}]}});
            ("/model/m/converse", "messages", turns("content", call, result))
        }
    }
}

fn turns(list: &str, call: Value, result: Value) -> Value {
    json!([{"role": "assistant", list: [call]}, {"role": "user", list: [result]}])
}

fn cycle(format: usize, args: &Value, results: &[&str], is_spaced: bool) -> Option<Cycle> {
    let (path, list, _) = step(format, "", args, "");
    let messages = results.iter().enumerate().flat_map(|(nth, result)| {
        let (.., messages) = step(format, &format!("call_{nth}"), args, result);
        messages.as_array().cloned().unwrap()
    });
    let body = json!({"model": "m", list: messages.collect::<Value>()});
    let body = if is_spaced { format!("{body:#}") } else { body.to_string() };
    let Kind::Metered(format) = kind(&Method::POST, path, None) else { panic!("{path}") };
    METER.quote(format, path, body.as_bytes(), Some(body.len() as u64), UNIX_EPOCH).cycle
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [args, result] = parts(text);
    // Values that are nested deeper are compared as they are written.
    let is_shallow = args.matches(['{', '[']).count() <= 16;
    let args = serde_json::from_str(args).unwrap_or_else(|_| json!({"path": args}));
    let format = text.len();

    let two = cycle(format, &args, &[result; 2], false).unwrap();
    let three = cycle(format, &args, &[result; 3], is_shallow).unwrap();
    assert_eq!((two.steps, two.repeats, three.steps, three.repeats), (2, 2, 3, 3));
    assert_eq!((two.key, two.tools), (three.key, vec!["ls".to_owned()]));
    assert_eq!(cycle(format, &args, &[result, result, &format!("{result}.")], false), None);
});

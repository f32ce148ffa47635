//! Stuck agents, and busy ones that are not stuck.

use herdguard_meter::Cycle;
use serde_json::{Value, json};

use crate::support::*;

/// A tool's name, its argument and its result.
type Call<'a> = (&'a str, &'a str, &'a str);

#[derive(Debug, Clone, Copy)]
enum Style {
    Chat,
    Responses,
    Anthropic,
    Gemini,
    Converse,
}

use Style::*;

const STYLES: [Style; 5] = [Chat, Responses, Anthropic, Gemini, Converse];
const A: Call = ("read", "a", "missing");
const B: Call = ("list", "b", "empty");

impl Style {
    fn user(self, text: &str) -> Value {
        match self {
            Chat | Responses | Anthropic => json!({"role": "user", "content": text}),
            Gemini => json!({"role": "user", "parts": [{"text": text}]}),
            Converse => json!({"role": "user", "content": [{"text": text}]}),
        }
    }

    fn call(self, id: &str, (name, argument, _): Call) -> Value {
        let input = json!({"path": argument});
        let function = json!({"name": name, "arguments": input.to_string()});
        match self {
            Chat => json!({"id": id, "type": "function", "function": function}),
            Responses => json!({
                "type": "function_call", "id": format!("fc_{id}"), "call_id": id,
                "name": name, "arguments": function["arguments"],
            }),
            Anthropic => json!({"type": "tool_use", "id": id, "name": name, "input": input}),
            Gemini => {
                json!({"functionCall": {"name": name, "args": input}, "thoughtSignature": id})
            }
            Converse => json!({"toolUse": {"toolUseId": id, "name": name, "input": input}}),
        }
    }

    fn result(self, id: &str, (name, _, text): Call) -> Value {
        match self {
            Chat => json!({"role": "tool", "tool_call_id": id, "content": text}),
            Responses => json!({"type": "function_call_output", "call_id": id, "output": text}),
            Anthropic => json!({"type": "tool_result", "tool_use_id": id, "content": text}),
            Gemini => json!({"functionResponse": {"name": name, "response": {"output": text}}}),
            Converse => {
                json!({"toolResult": {"toolUseId": id, "content": [{"json": {"a": text}}]}})
            }
        }
    }

    /// Each turn has its own ids, and its own words from the assistant.
    fn turn(self, turn: usize, calls: &[Call]) -> Vec<Value> {
        let each = |write: fn(Self, &str, Call) -> Value| -> Vec<_> {
            let write = |(index, call): (_, &Call)| write(self, &format!("{turn}_{index}"), *call);
            calls.iter().enumerate().map(write).collect()
        };
        let (mut calls, results) = (each(Self::call), each(Self::result));
        let words = format!("Attempt {turn}");
        let (role, key) = match self {
            Chat => {
                let message = json!({"role": "assistant", "content": words, "tool_calls": calls});
                return [vec![message], results].concat();
            }
            Responses => {
                return [vec![json!({"role": "assistant", "content": words})], calls, results]
                    .concat();
            }
            Gemini => ("model", "parts"),
            Anthropic | Converse => ("assistant", "content"),
        };
        calls.insert(0, json!({"text": words}));
        vec![json!({"role": role, key: calls}), json!({"role": "user", key: results})]
    }

    fn history(self, steps: &[&[Call]]) -> Vec<Value> {
        let turns = steps.iter().enumerate().flat_map(|(turn, calls)| self.turn(turn, calls));
        [self.user("Fix it")].into_iter().chain(turns).collect()
    }

    fn find(self, history: &[Value]) -> Option<Cycle> {
        let (path, key) = match self {
            Chat => (CHAT, "messages"),
            Responses => (RESPONSES, "input"),
            Anthropic => (MESSAGES, "messages"),
            Gemini => (GEMINI, "contents"),
            Converse => (CONVERSE, "messages"),
        };
        quote(&meter(), path, json!({key: history})).cycle
    }

    fn cycle(self, steps: &[&[Call]]) -> Option<Cycle> {
        self.find(&self.history(steps))
    }
}

#[test]
fn same_call_with_the_same_result_is_a_cycle() {
    for style in STYLES {
        assert_eq!(style.cycle(&[&[B], &[A]]), None);
        let cycle = style.cycle(&[&[B], &[A], &[A], &[A]]).unwrap();
        assert_eq!(
            (cycle.steps, cycle.repeats, cycle.tools),
            (3, 3, vec!["read".into()]),
            "{style:?}"
        );
    }
}

#[test]
fn key_stays_whichever_step_the_request_ends_on() {
    for style in STYLES {
        let steps: Vec<&[Call]> = [&[A][..], &[A], &[B]].into_iter().cycle().take(12).collect();
        let first = style.cycle(&steps[..6]).unwrap();
        assert_eq!(first.tools, ["list", "read"]);
        for steps in (6..=12).map(|length| &steps[..length]) {
            let length = steps.len() as u32;
            let expected = Cycle { steps: length, repeats: length / 3, ..first.clone() };
            assert_eq!(style.cycle(steps), Some(expected), "{style:?}");
        }
        let mut other = style.history(&steps);
        other[0] = style.user("Another task");
        assert_ne!(style.find(&other).unwrap().key, first.key);
    }
}

#[test]
fn cycle_has_at_most_five_steps() {
    let calls = ["1", "2", "3", "4", "5", "6"].map(|argument| [("read", argument, "ok")]);
    let repeats = |period| {
        let steps: Vec<_> = calls[..period].iter().cycle().take(30).map(|step| &step[..]).collect();
        Chat.cycle(&steps).map(|cycle| cycle.repeats)
    };
    assert_eq!((repeats(5), repeats(6)), (Some(6), None));
}

#[test]
fn batch_work_and_changing_results_are_progress() {
    for style in STYLES {
        let batch = ["1", "2", "3"].map(|file| [("delete", file, "ok")]);
        let polling = ["10%", "20%", "30%"].map(|result| [("status", "job", result)]);
        for [first, second, third] in [batch, polling] {
            assert_eq!(style.cycle(&[&first, &second, &third]), None, "{style:?}");
        }
    }
}

#[test]
fn parallel_calls_may_come_in_any_order() {
    for style in STYLES {
        assert_eq!(style.cycle(&[&[A, B], &[B, A], &[A, B]]).unwrap().steps, 3, "{style:?}");
    }
    let swapped = [("read", "a", "empty"), ("list", "b", "missing")];
    assert_eq!(Chat.cycle(&[&[A, B], &swapped]), None);
}

#[test]
fn message_from_the_user_ends_the_run() {
    for style in STYLES {
        let mut history = style.history(&[&[A], &[A], &[A]]);
        history.push(style.user("Try again"));
        assert_eq!(style.find(&history), None);
        history.extend([style.turn(7, &[A]), style.turn(8, &[A])].concat());
        assert_eq!(style.find(&history).unwrap().steps, 2, "{style:?}");
    }
    let mut history = Anthropic.history(&[&[A], &[A], &[A]]);
    history[6]["content"].as_array_mut().unwrap().push(json!({"type": "text", "text": "Go on"}));
    assert_eq!(Anthropic.find(&history), None);
}

#[test]
fn cache_marks_and_spacing_do_not_hide_a_cycle() {
    let mut history = Anthropic.history(&[&[A], &[A]]);
    let plain = Anthropic.find(&history).unwrap();
    let marked =
        |text| json!([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]);
    history[0]["content"] = marked("Fix it");
    history[4]["content"][0]["content"] = marked("missing");
    assert_eq!(Anthropic.find(&history), Some(plain));

    let legacy = |arguments| {
        let call = json!({"name": "f", "arguments": arguments});
        [
            json!({"role": "assistant", "function_call": call}),
            json!({"role": "function", "name": "f", "content": "no"}),
        ]
    };
    let cycle = |first, second| Chat.find(&[legacy(first), legacy(second)].concat());
    assert!(cycle(r#"{"a":1,"b":[2]}"#, "{ \"b\": [ 2 ],\n\"a\": 1 }").is_some());
    assert!(cycle(r#"{"a":1,"b":2}"#, r#"{"a":2,"b":1}"#).is_none());
    assert!(cycle("ls a", "ls b").is_none());
}

#[test]
fn built_in_tools_of_responses_are_named_by_their_type() {
    for (kind, key, name) in [
        ("shell_call", "action", "shell_call"),
        ("computer_call", "action", "computer_call"),
        ("custom_tool_call", "input", "custom_tool_call"),
    ] {
        let step = |screen| {
            let output = json!({"type": "computer_screenshot", "image_url": screen});
            [
                json!({"type": "reasoning", "id": screen, "encrypted_content": "x"}),
                json!({"type": kind, "call_id": "c", key: "go"}),
                json!({"type": format!("{kind}_output"), "call_id": "c", "output": output}),
            ]
        };
        assert_eq!(Responses.find(&[step("1"), step("1")].concat()).unwrap().tools, [name]);
        assert_eq!(Responses.find(&[step("1"), step("2")].concat()), None);
    }
}

#[test]
fn tool_names_are_bounded() {
    let names: Vec<_> = (0..50).map(|index| format!("{index}{}", "x".repeat(500))).collect();
    let calls: Vec<Call> = names.iter().map(|name| (name.as_str(), "", "")).collect();
    let tools = Chat.cycle(&[&calls, &calls]).unwrap().tools;
    assert!(tools.len() == 8 && tools.iter().all(|name| name.len() == 128));
}

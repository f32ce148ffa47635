//! Walks the messages of a request, and notes the tool calls since the user last spoke.
//!
//! The APIs use different keys for the same few things, and seldom one key for two. So one walk
//! serves them all, and a message, a content block and a tool call are all a [`Node`].

use super::cycle::{self, Cycle};
use super::digest::{self, Item};
use super::input::Input;
use crate::json::{Cursor, unquote};

/// Deeper than any API nests its content. It bounds the recursion.
const MAX_DEPTH: u8 = 8;

/// The most calls and results that are kept. An item is far larger than the JSON that can make one.
const MAX_ITEMS: usize = 32 * 1024;

#[derive(Default)]
pub(super) struct History<'a> {
    first_user_message: Option<&'a [u8]>,
    items: Vec<Item<'a>>,
}

/// The parts of an object that matter, as they are written.
#[derive(Default)]
struct Node<'a> {
    kind: &'a [u8],
    role: &'a [u8],
    id: &'a [u8],
    call_id: &'a [u8],
    name: &'a [u8],
    /// A call's arguments, or Gemini's `response`.
    payload: &'a [u8],
    content: &'a [u8],
    /// It has text or a medium that is not part of a tool's result.
    says_something: bool,
    has_encrypted_content: bool,
}

impl<'a> Node<'a> {
    fn item(&self, is_call: bool) -> Item<'a> {
        Item {
            is_call,
            id: if self.call_id.is_empty() { self.id } else { self.call_id },
            // The built-in tools of Responses have only a type.
            name: if self.name.is_empty() { self.kind } else { self.name },
            payload: self.payload,
            content: self.content,
        }
    }
}

impl<'a> History<'a> {
    pub(super) fn read(&mut self, cursor: &mut Cursor<'a>, input: &mut Input) {
        cursor.one_or_many(|cursor| {
            let mut message = Node::default();
            self.read_node(cursor, &mut message, input, 0);
            match &*unquote(message.role) {
                b"tool" | b"function" => {
                    self.push(message.item(false));
                }
                // Gemini's role is optional.
                b"user" | b"" if message.says_something => {
                    self.first_user_message.get_or_insert(message.content);
                    self.items.clear();
                }
                _ => {}
            }
        });
    }

    pub(super) fn cycle(&self) -> Option<Cycle> {
        cycle::find(&self.items, || digest::content(self.first_user_message.unwrap_or_default()))
    }

    fn push(&mut self, item: Item<'a>) {
        if self.items.len() == MAX_ITEMS {
            self.items.drain(..MAX_ITEMS / 2);
        }
        self.items.push(item);
    }

    fn read_node(
        &mut self,
        cursor: &mut Cursor<'a>,
        node: &mut Node<'a>,
        input: &mut Input,
        depth: u8,
    ) {
        if depth > MAX_DEPTH {
            input.is_unbounded = true;
            return;
        }
        if cursor.peek() == Some(b'"') {
            node.says_something = !is_empty(cursor.value());
            return;
        }
        cursor.object(|cursor, key| self.read_member(cursor, key, node, input, depth));

        match &*unquote(node.kind) {
            b"tool_use" | b"function_call" | b"custom_tool_call" | b"shell_call"
            | b"local_shell_call" | b"computer_call" | b"apply_patch_call" => {
                self.push(node.item(true));
            }
            kind if kind == b"tool_result" || kind.ends_with(b"_call_output") => {
                self.push(node.item(false));
            }
            // These stand for content that the provider has stored.
            b"item_reference" => input.is_unbounded = true,
            b"reasoning" => input.is_unbounded |= !node.has_encrypted_content,
            b"" if depth == 0 && node.role.is_empty() && !node.id.is_empty() => {
                input.is_unbounded = true;
            }
            // A provider's own call, such as `mcp_call`, has an `output` that is not the user's.
            kind if kind.ends_with(b"_call") => {}
            _ => return,
        }
        node.says_something = false;
    }

    fn read_member(
        &mut self,
        cursor: &mut Cursor<'a>,
        key: &[u8],
        node: &mut Node<'a>,
        input: &mut Input,
        depth: u8,
    ) {
        match key {
            b"type" => node.kind = cursor.value(),
            b"role" => node.role = cursor.value(),
            b"id" => node.id = cursor.value(),
            b"call_id" | b"tool_call_id" | b"tool_use_id" | b"toolUseId" => {
                node.call_id = cursor.value();
            }
            b"name" => node.name = cursor.value(),
            b"arguments" | b"args" | b"input" | b"action" | b"actions" | b"operation"
            | b"response" => node.payload = cursor.value(),
            b"text" => node.says_something |= !is_empty(cursor.value()),
            b"encrypted_content" => node.has_encrypted_content = true,
            b"content" | b"parts" | b"output" | b"guardContent" => {
                node.content = cursor.span(|cursor| {
                    cursor.one_or_many(|cursor| {
                        let mut block = Node::default();
                        self.read_node(cursor, &mut block, input, depth + 1);
                        node.says_something |= block.says_something;
                    });
                });
            }
            // Chat keeps a call's name and arguments one level below its id.
            b"function" | b"custom" => cursor.object(|cursor, key| match key {
                b"name" => node.name = cursor.value(),
                b"arguments" | b"input" => node.payload = cursor.value(),
                _ => {}
            }),
            b"tool_calls" | b"function_call" | b"functionCall" | b"toolUse" => {
                self.read_items(cursor, true, input, depth + 1);
            }
            b"functionResponse" | b"function_response" | b"toolResult" => {
                self.read_items(cursor, false, input, depth + 1);
            }
            b"cache_control" | b"cachePoint" => input.read_cache_mark(cursor),
            // A search result's source is only its address.
            b"source" if cursor.peek() == Some(b'"') => {}
            b"source" | b"image_url" | b"input_audio" | b"audio_url" | b"video_url" | b"file"
            | b"file_id" | b"file_url" | b"file_data" | b"fileData" | b"inline_data"
            | b"inlineData" | b"image" | b"audio" | b"video" | b"document" => {
                input.read_medium(cursor);
                node.says_something = true;
            }
            _ => {}
        }
    }

    fn read_items(&mut self, cursor: &mut Cursor<'a>, is_call: bool, input: &mut Input, depth: u8) {
        cursor.one_or_many(|cursor| {
            let mut node = Node::default();
            self.read_node(cursor, &mut node, input, depth);
            self.push(node.item(is_call));
        });
    }
}

fn is_empty(raw: &[u8]) -> bool {
    matches!(raw, b"" | b"\"\"" | b"[]")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_history_takes_bounded_memory_and_still_shows_its_cycle() {
        let step = r#"{"tool_calls":[0]},{"role":"tool"},"#;
        let messages = format!("[{}{{}}]", step.repeat(2 * MAX_ITEMS));
        let mut history = History::default();
        history.read(&mut Cursor::new(messages.as_bytes()), &mut Input::default());
        assert!(history.items.capacity() <= MAX_ITEMS);
        assert!(history.cycle().is_some());
    }
}

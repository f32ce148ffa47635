//! Walks JSON that arrives in parts, in bounded memory.

use super::skip::Skipper;
use super::unquote;

/// The longest key or captured value. A longer one is skipped.
const MAX_TOKEN: usize = 32 * 1024;

/// Says which values are wanted, and takes them.
///
/// The scanner keeps a frame for each value that it has entered, so a visitor must enter only to
/// a bounded depth.
pub(crate) trait Visitor {
    /// The visitor's name for a place in the document.
    type Node: Copy;

    fn root(&mut self) -> Action<Self::Node>;
    fn child(&mut self, parent: Self::Node, step: Step<'_>) -> Action<Self::Node>;
    /// Takes a captured value as it was written.
    fn value(&mut self, node: Self::Node, raw: &[u8]);
    /// An object or array that was entered has ended.
    fn leave(&mut self, _node: Self::Node) {}
}

#[derive(Clone, Copy)]
pub(crate) enum Step<'a> {
    Key(&'a [u8]),
    Index(usize),
}

#[derive(Clone, Copy)]
pub(crate) enum Action<N> {
    Skip,
    /// Visit the children, if it is an object or an array.
    Enter(N),
    Capture(N),
}

/// Reads one document after another, and gives the same results however they are split.
pub(crate) struct Scanner<N> {
    stack: Vec<Frame<N>>,
    /// The key or value that the last part ended in.
    unfinished: Option<(Token<N>, Skipper)>,
    /// Its bytes so far, if they are wanted. One more than [`MAX_TOKEN`] marks it as too long.
    buffer: Vec<u8>,
}

struct Frame<N> {
    node: N,
    next: Next<N>,
}

enum Next<N> {
    Key,
    Member(Action<N>),
    Element(usize),
}

#[derive(Clone, Copy)]
enum Token<N> {
    Key,
    Captured(N),
    Skipped,
}

impl<N: Copy> Scanner<N> {
    pub(crate) fn new() -> Self {
        Self { stack: Vec::new(), unfinished: None, buffer: Vec::new() }
    }

    /// Forgets a document that did not end.
    pub(crate) fn reset(&mut self) {
        self.stack.clear();
        self.unfinished = None;
        self.buffer.clear();
    }

    pub(crate) fn feed(&mut self, mut bytes: &[u8], visitor: &mut impl Visitor<Node = N>) {
        if let Some((token, skipper)) = self.unfinished.take() {
            bytes = self.read_token(token, skipper, bytes, visitor);
        }
        while let Some((&byte, rest)) = bytes.split_first() {
            match byte {
                0..=b' ' | b',' | b':' => {}
                b'}' | b']' => {
                    if let Some(frame) = self.stack.pop() {
                        visitor.leave(frame.node);
                    }
                }
                _ => {
                    if let Some(token) = self.begin(byte, visitor) {
                        bytes = self.read_token(token, Skipper::default(), bytes, visitor);
                        continue;
                    }
                }
            }
            bytes = rest;
        }
    }

    /// Decides about the key or value that starts with `first`. `None` if it has been entered.
    fn begin(&mut self, first: u8, visitor: &mut impl Visitor<Node = N>) -> Option<Token<N>> {
        let action = match self.stack.last_mut() {
            None => visitor.root(),
            Some(frame) => match frame.next {
                Next::Key => return Some(Token::Key),
                Next::Member(action) => {
                    frame.next = Next::Key;
                    action
                }
                Next::Element(index) => {
                    frame.next = Next::Element(index.saturating_add(1));
                    visitor.child(frame.node, Step::Index(index))
                }
            },
        };
        match (action, first) {
            (Action::Enter(node), b'{') => self.stack.push(Frame { node, next: Next::Key }),
            (Action::Enter(node), b'[') => self.stack.push(Frame { node, next: Next::Element(0) }),
            (Action::Capture(node), _) => return Some(Token::Captured(node)),
            _ => return Some(Token::Skipped),
        }
        None
    }

    /// Reads as much of the token as `bytes` has, and returns what follows it.
    #[inline]
    fn read_token<'a>(
        &mut self,
        token: Token<N>,
        mut skipper: Skipper,
        bytes: &'a [u8],
        visitor: &mut impl Visitor<Node = N>,
    ) -> &'a [u8] {
        let Some(length) = skipper.skip(bytes) else {
            if !matches!(token, Token::Skipped) {
                self.keep(bytes);
            }
            self.unfinished = Some((token, skipper));
            return &[];
        };
        let (mut raw, rest) = bytes.split_at(length);
        if !self.buffer.is_empty() {
            self.keep(raw);
            raw = &self.buffer;
        }
        let fits = raw.len() <= MAX_TOKEN;
        match (token, self.stack.last_mut()) {
            (Token::Key, Some(frame)) if fits => {
                frame.next = Next::Member(visitor.child(frame.node, Step::Key(&unquote(raw))));
            }
            (Token::Key, Some(frame)) => frame.next = Next::Member(Action::Skip),
            (Token::Captured(node), _) if fits => visitor.value(node, raw),
            _ => {}
        }
        self.buffer.clear();
        rest
    }

    fn keep(&mut self, bytes: &[u8]) {
        let room = (MAX_TOKEN + 1).saturating_sub(self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    #[cfg(test)]
    pub(crate) fn capacity(&self) -> usize {
        self.buffer.capacity() + self.stack.capacity() * size_of::<Frame<N>>()
    }
}

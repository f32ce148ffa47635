//! The small form that every language is lowered to, so that each rule is written once.

use std::ops::Range;

use crate::text::has;

/// Enough to walk most statements without growing the stack.
const USUAL_STACK: usize = 32;

/// The comment on each kind lists its children.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Statements. `name` is the label, for a labelled statement.
    Block,
    /// Parameters, body, decorators. `name` is its name, if it has one.
    Function,
    /// Condition, body, update. `name` is its label, if a jump names it.
    While,
    /// Collection, body, variable.
    Each,
    /// Arms, of which the first that holds is taken.
    Branch,
    /// A `Branch` that `break` leaves.
    Switch,
    /// Condition (`Empty` for the default), body.
    Arm,
    /// Body, else, finally, then the catches.
    Try,
    /// Types, body.
    Catch,
    /// The module and the names, in the order of the source.
    Import,
    Return,
    Throw,
    Break,
    Continue,
    /// A `goto`, or a `continue` with a label. `name` is the label.
    Goto,
    Class,
    /// Target, value.
    Assign,
    /// Target, operand. `name` is the operator, such as `+=` or `++`.
    Update,
    /// Callee, then the arguments. Also a constructor or a Go composite literal.
    Call,
    /// Value. `name` is the keyword, key or parameter.
    Pair,
    /// Left, right. `name` is the operator.
    Binary,
    Not,
    /// Channel. Go's `<-`.
    Receive,
    /// The object, if it is a member. `name` is the last part.
    Name,
    Number,
    /// Interpolated expressions.
    Text,
    /// `True`, `null` and the like.
    Constant,
    /// `**options` or `...options`.
    Spread,
    /// A list, tuple, set, object or dictionary.
    Collection,
    Other,
    Empty,
}

#[derive(Debug, Clone)]
pub struct Node<'a> {
    pub kind: Kind,
    pub name: &'a str,
    pub text: &'a str,
    pub start: usize,
    pub line: usize,
    /// The function that it is in: see [`Node::own_scope`]. The file itself is 0.
    pub scope: usize,
    pub kids: Vec<Node<'a>>,
}

pub static EMPTY: Node<'static> =
    Node { kind: Kind::Empty, name: "", text: "", start: 0, line: 0, scope: 0, kids: Vec::new() };

impl<'a> Node<'a> {
    pub fn kid(&self, index: usize) -> &Self {
        self.kids.get(index).unwrap_or(&EMPTY)
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind
    }

    /// The scope of the nodes inside this function.
    pub fn own_scope(&self) -> usize {
        self.start + 1
    }

    /// This node and all below it, in the order of the source.
    pub fn all(&self) -> impl Iterator<Item = &Self> {
        // A leaf needs no allocation.
        let (mut first, mut stack) = (Some(self), Vec::new());
        std::iter::from_fn(move || {
            let node = first.take().or_else(|| stack.pop())?;
            if stack.capacity() == 0 && !node.kids.is_empty() {
                stack.reserve(USUAL_STACK);
            }
            stack.extend(node.kids.iter().rev());
            Some(node)
        })
    }

    pub fn every(&self, kind: Kind) -> impl Iterator<Item = &Self> {
        self.all().filter(move |node| node.is(kind))
    }

    pub fn encloses(&self, other: &Self) -> bool {
        self.start <= other.start && other.start + other.text.len() <= self.start + self.text.len()
    }

    pub fn lines(&self) -> Range<usize> {
        self.line..self.line + self.text.lines().count()
    }

    pub fn mentions(&self, words: &[&str]) -> bool {
        has(self.text, words)
    }

    pub fn uses(&self, variable: &str) -> bool {
        self.every(Kind::Name).any(|name| name.text == variable)
    }

    /// What a call calls. A bare decorator is its own callee.
    pub fn callee(&self) -> &Self {
        if self.is(Kind::Call) { self.kid(0) } else { self }
    }

    /// The first name of a chain such as `client.chat.create`.
    pub fn root(&self) -> &Self {
        let mut node = self;
        while matches!(node.kind, Kind::Name | Kind::Call) && !node.kids.is_empty() {
            node = node.kid(0);
        }
        node
    }

    pub fn arguments(&self) -> &[Self] {
        self.kids.get(1..).filter(|_| self.is(Kind::Call)).unwrap_or_default()
    }

    pub fn positional(&self, index: usize) -> Option<&Self> {
        self.arguments().get(index).filter(|node| !matches!(node.kind, Kind::Pair | Kind::Spread))
    }

    /// The value of a call's keyword argument, or of an object's key.
    pub fn option(&self, key: &str) -> Option<&Self> {
        self.kids.iter().find(|kid| kid.is(Kind::Pair) && kid.name == key).map(|pair| pair.kid(0))
    }

    pub fn has_spread(&self) -> bool {
        self.kids.iter().any(|kid| kid.is(Kind::Spread))
    }

    pub fn is_null(&self) -> bool {
        matches!(self.text, "None" | "null" | "undefined" | "nil")
    }

    pub fn truth(&self) -> Option<bool> {
        match self.text {
            "True" | "true" | "1" => Some(true),
            "False" | "false" | "0" => Some(false),
            _ => self.is_null().then_some(false),
        }
    }
}

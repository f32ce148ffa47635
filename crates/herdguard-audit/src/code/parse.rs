//! Parses with tree-sitter.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use tree_sitter::{Node as Raw, ParseOptions, ParseState, Parser};

use super::Language;
use super::lower::lower;
use super::syntax::Node;
use crate::finding::Refusal;

/// Recovery from errors can take quadratic time.
const MAX_PARSE: Duration = Duration::from_secs(10);

pub struct Parsed<'a> {
    pub root: Node<'a>,
    /// The places of the comments, which the tree leaves out.
    pub comments: Vec<Range<usize>>,
    /// The parts that do not parse, in the order of the source.
    pub errors: Vec<tree_sitter::Range>,
}

pub fn parse(source: &str, language: Language) -> Result<Parsed<'_>, Refusal> {
    let grammar = match language {
        Language::Python => tree_sitter_python::LANGUAGE,
        Language::JavaScript => tree_sitter_javascript::LANGUAGE,
        Language::TypeScript => tree_sitter_typescript::LANGUAGE_TYPESCRIPT,
        Language::Tsx => tree_sitter_typescript::LANGUAGE_TSX,
        Language::Go => tree_sitter_go::LANGUAGE,
    };
    let mut parser = Parser::new();
    parser.set_language(&grammar.into()).map_err(|_| Refusal::Unsupported)?;
    let began = Instant::now();
    let mut watch = |_: &ParseState| match began.elapsed() > MAX_PARSE {
        true => ControlFlow::Break(()),
        false => ControlFlow::Continue(()),
    };
    // The grammar lacks this form. Blanks keep every offset as it is.
    let typed = matches!(language, Language::TypeScript | Language::Tsx);
    let patched = typed.then(|| source.replace("export type *", "export      *"));
    let input = patched.as_deref().unwrap_or(source);
    let mut read = |offset: usize, _| input.as_bytes().get(offset..).unwrap_or_default();
    let options = ParseOptions::new().progress_callback(&mut watch);
    let tree =
        parser.parse_with_options(&mut read, None, Some(options)).ok_or(Refusal::TooComplex)?;
    let errors = errors(tree.root_node());
    let lost: usize =
        errors.iter().map(|error| error.end_point.row - error.start_point.row + 1).sum();
    if let Some(first) = errors.first().filter(|_| lost * 2 > source.lines().count()) {
        return Err(Refusal::Syntax(first.start_point.row + 1));
    }
    let root = lower(tree.root_node(), source)?;
    Ok(Parsed { root, comments: comments(tree.root_node(), source, language), errors })
}

/// Looking only where a comment can start saves a second walk of the whole tree.
fn comments(root: Raw, source: &str, language: Language) -> Vec<Range<usize>> {
    let bytes = source.as_bytes();
    let mark = if language == Language::Python { b'#' } else { b'/' };
    let opens = |at: &usize| mark == b'#' || matches!(bytes.get(at + 1), Some(b'/' | b'*'));
    let (mut found, mut cursor, mut passed) = (Vec::new(), root.walk(), 0);
    for start in memchr::memchr_iter(mark, bytes).filter(opens) {
        if start < passed {
            continue;
        }
        // Moving on from the last place keeps a long run of comments linear.
        while cursor.node().end_byte() <= start
            && (cursor.goto_next_sibling() || cursor.goto_parent())
        {}
        while cursor.goto_first_child_for_byte(start).is_some() {}
        let node = cursor.node();
        if node.is_extra() {
            found.push(node.byte_range());
            passed = node.end_byte();
        }
    }
    found
}

fn errors(root: Raw) -> Vec<tree_sitter::Range> {
    let (mut found, mut stack) = (Vec::new(), Vec::from_iter(root.has_error().then_some(root)));
    while let Some(raw) = stack.pop() {
        let known = stack.len();
        if !raw.is_error() {
            stack.extend(raw.children(&mut raw.walk()).filter(Raw::has_error));
        }
        if stack.len() == known {
            found.push(raw.range());
        }
    }
    found.sort_by_key(|error| error.start_byte);
    found
}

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

/// The tree, and the places of the comments that it leaves out.
pub fn parse(source: &str, language: Language) -> Result<(Node<'_>, Vec<Range<usize>>), Refusal> {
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
    if tree.root_node().has_error() {
        return Err(Refusal::Syntax(first_error(tree.root_node())));
    }
    let root = lower(tree.root_node(), source)?;
    Ok((root, comments(tree.root_node(), source, language)))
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

fn first_error(mut raw: Raw) -> usize {
    while let Some(inner) = raw.children(&mut raw.walk()).find(Raw::has_error) {
        raw = inner;
    }
    raw.start_position().row + 1
}

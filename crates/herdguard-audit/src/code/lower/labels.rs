//! Turns a label that a `goto` jumps back to into a loop, so that one set of rules judges both.

use crate::code::syntax::{EMPTY, Kind, Node};

/// Each label nests the rest of its block one level deeper.
const MAX_LABELS: usize = 8;

/// Wraps each label that is jumped back to, with the statements after it, in a loop of its name.
pub fn close_loops<'a>(source: &'a str, statements: &mut Vec<Node<'a>>) {
    let is_label = |node: &Node| node.is(Kind::Block) && !node.name.is_empty();
    let labels = statements.iter().enumerate().filter(|(_, node)| is_label(node));
    let places: Vec<usize> = labels.map(|(place, _)| place).take(MAX_LABELS).collect();
    for place in places.into_iter().rev() {
        let Node { name, start, line, scope, .. } = statements[place];
        let returns = |jump: &Node| jump.name == name && jump.text.starts_with("goto");
        if !statements[place..].iter().any(|node| node.every(Kind::Goto).any(returns)) {
            continue;
        }
        let end = statements.last().map_or(start, |last| last.start + last.text.len());
        let text = source.get(start..end).unwrap_or_default();
        let node = |kind, name, kids| Node { kind, name, text, start, line, scope, kids };
        let mut body = statements.split_off(place);
        body.push(Node { kind: Kind::Break, start: end, ..EMPTY.clone() });
        let kids = vec![EMPTY.clone(), node(Kind::Block, "", body)];
        statements.push(node(Kind::While, name, kids));
    }
}

/// Gives a labelled loop its label, which is how `continue label` finds it.
pub fn name_loop<'a>(statement: &mut Node<'a>, label: &'a str) {
    let is_loop = |node: &&mut Node| matches!(node.kind, Kind::While | Kind::Each);
    let jumps = |jump: &Node| jump.name == label && jump.text.starts_with("continue");
    if !statement.every(Kind::Goto).any(jumps) {
        return;
    }
    let inner = if statement.is(Kind::Block) { statement.kids.last_mut() } else { Some(statement) };
    if let Some(found) = inner.filter(is_loop) {
        found.name = label;
    }
}

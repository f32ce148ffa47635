//! Lowers loops, branches and `try`.

use tree_sitter::Node as Raw;

use super::{Lowering, child, children};
use crate::code::syntax::{EMPTY, Kind, Node};

impl<'a> Lowering<'a, '_> {
    pub(super) fn repetition(self, raw: Raw) -> Node<'a> {
        let body = self.field(raw, &["body"]);
        let head = child(raw, "for_clause").or_else(|| child(raw, "range_clause")).unwrap_or(raw);
        if head.child_by_field_name("right").is_some() {
            let kids = vec![self.field(head, &["right"]), body, self.field(head, &["left"])];
            return self.make(raw, Kind::Each, "", kids);
        }
        // Go's `for condition {}` gives its condition no field name.
        let go_while = || {
            let is_condition = |first: &Raw| head == raw && first.kind() != "block";
            children(raw).into_iter().next().filter(is_condition)
        };
        let condition = head.child_by_field_name("condition").or_else(go_while);
        let condition = self.maybe(condition.filter(|raw| raw.kind() != "empty_statement"));
        let kids = vec![condition, body, self.field(head, &["increment", "update"])];
        let kids = vec![self.field(head, &["initializer"]), self.make(raw, Kind::While, "", kids)];
        self.make(raw, Kind::Block, "", kids)
    }

    pub(super) fn branch(self, raw: Raw) -> Node<'a> {
        let arm = |raw| {
            let kids = vec![self.field(raw, &["condition"]), self.field(raw, &["consequence"])];
            self.make(raw, Kind::Arm, "", kids)
        };
        let mut arms = vec![arm(raw)];
        for other in raw.children_by_field_name("alternative", &mut raw.walk()) {
            arms.push(match other.kind() {
                "elif_clause" => arm(other),
                _ => self.make(other, Kind::Arm, "", vec![EMPTY.clone(), self.node(other)]),
            });
        }
        let branch = self.make(raw, Kind::Branch, "", arms);
        match raw.child_by_field_name("initializer") {
            Some(first) => self.make(raw, Kind::Block, "", vec![self.node(first), branch]),
            None => branch,
        }
    }

    pub(super) fn switch(self, raw: Raw) -> Node<'a> {
        let subject = self.field(raw, &["value", "subject"]);
        let cases = children(raw.child_by_field_name("body").unwrap_or(raw));
        let is_case = |case: &Raw| {
            ["_case", "_default", "case_clause"].iter().any(|end| case.kind().ends_with(end))
        };
        let (mut arms, mut default, mut values) = (Vec::new(), None, Vec::new());
        for case in cases.into_iter().filter(is_case) {
            let mut body = self.kids(case);
            if case.kind().contains("default") || body.first().is_none_or(|value| value.text == "_")
            {
                let body = self.make(case, Kind::Block, "", body);
                default = Some(self.make(case, Kind::Arm, "", vec![EMPTY.clone(), body]));
                values.clear();
                continue;
            }
            values.push(body.remove(0));
            // An empty case in JavaScript shares the body of the next.
            if body.is_empty() && case.kind() == "switch_case" {
                continue;
            }
            let mut values = std::mem::take(&mut values);
            let condition = match subject.kind {
                Kind::Empty => values.swap_remove(0),
                Kind::Name if subject.text.len() < 100 => {
                    let values = self.make(case, Kind::Collection, "", values);
                    let text = values.kid(0).text;
                    Node {
                        text,
                        ..self.make(case, Kind::Binary, "in", vec![subject.clone(), values])
                    }
                }
                _ => Node { text: subject.text, ..self.make(case, Kind::Other, "", values) },
            };
            let body = self.make(case, Kind::Block, "", body);
            arms.push(self.make(case, Kind::Arm, "", vec![condition, body]));
        }
        arms.extend(default);
        let kind = if raw.kind() == "match_statement" { Kind::Branch } else { Kind::Switch };
        let name = if raw.kind() == "select_statement" { "select" } else { "" };
        let kids =
            vec![self.field(raw, &["initializer"]), subject, self.make(raw, kind, name, arms)];
        self.make(raw, Kind::Block, "", kids)
    }

    pub(super) fn attempt(self, raw: Raw) -> Node<'a> {
        let mut kids = vec![self.field(raw, &["body"])];
        kids.extend(["else_clause", "finally_clause"].map(|kind| self.maybe(child(raw, kind))));
        for clause in children(raw) {
            let (types, body) = match clause.kind() {
                "except_clause" => (self.field(clause, &["value"]), child(clause, "block")),
                "catch_clause" => (EMPTY.clone(), clause.child_by_field_name("body")),
                _ => continue,
            };
            kids.push(self.make(clause, Kind::Catch, "", vec![types, self.maybe(body)]));
        }
        self.make(raw, Kind::Try, "", kids)
    }
}

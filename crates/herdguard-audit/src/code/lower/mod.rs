//! Lowers the four grammars to the common form.

mod control;
mod labels;

use std::cell::{Cell, RefCell};
use std::num::NonZeroU16;

use tree_sitter::Node as Raw;

use super::syntax::{EMPTY, Kind, Node};
use crate::finding::Refusal;

const DEEPEST: usize = 300;

pub fn lower<'a>(root: Raw, source: &'a str) -> Result<Node<'a>, Refusal> {
    let (too_deep, fields) = (Cell::new(false), RefCell::default());
    let root =
        Lowering { source, depth: 0, scope: 0, too_deep: &too_deep, fields: &fields }.node(root);
    if too_deep.get() { Err(Refusal::TooDeep) } else { Ok(root) }
}

fn children(raw: Raw) -> Vec<Raw> {
    let is_code = |child: &Raw| !child.is_extra();
    match raw.named_child_count() {
        0 => Vec::new(),
        // A cursor costs more than it saves here.
        1 => raw.named_child(0).filter(is_code).into_iter().collect(),
        count => {
            let mut found = Vec::with_capacity(count);
            found.extend(raw.named_children(&mut raw.walk()).filter(is_code));
            found
        }
    }
}

fn child<'t>(raw: Raw<'t>, kind: &str) -> Option<Raw<'t>> {
    children(raw).into_iter().find(|child| child.kind() == kind)
}

#[derive(Clone, Copy)]
struct Lowering<'a, 'f> {
    source: &'a str,
    depth: usize,
    scope: usize,
    too_deep: &'f Cell<bool>,
    /// tree-sitter finds a field's id by comparing its name with all the others.
    fields: &'f RefCell<Vec<(&'static str, Option<NonZeroU16>)>>,
}

impl<'a> Lowering<'a, '_> {
    fn text(self, raw: Raw) -> &'a str {
        self.source.get(raw.byte_range()).unwrap_or_default()
    }

    fn make(self, raw: Raw, kind: Kind, name: &'a str, kids: Vec<Node<'a>>) -> Node<'a> {
        let (start, line) = (raw.start_byte(), raw.start_position().row + 1);
        Node { kind, name, text: self.text(raw), start, line, scope: self.scope, kids }
    }

    fn maybe(self, raw: Option<Raw>) -> Node<'a> {
        raw.map_or_else(|| EMPTY.clone(), |raw| self.node(raw))
    }

    /// The first of these fields that the node has. The grammars name them differently.
    fn first_of<'t>(self, raw: Raw<'t>, names: &[&'static str]) -> Option<Raw<'t>> {
        let mut fields = self.fields.borrow_mut();
        names.iter().find_map(|name| {
            let known = fields.iter().find(|field| field.0 == *name).map(|field| field.1);
            let id = known.unwrap_or_else(|| {
                let id = raw.language().field_id_for_name(name);
                fields.push((name, id));
                id
            });
            raw.child_by_field_id(id?.get())
        })
    }

    fn field(self, raw: Raw, names: &[&'static str]) -> Node<'a> {
        self.maybe(self.first_of(raw, names))
    }

    fn label(self, raw: Raw, names: &[&'static str]) -> &'a str {
        let field = self.first_of(raw, names);
        field.map_or("", |field| self.text(field).trim_matches(['"', '\'']))
    }

    fn kids(self, raw: Raw) -> Vec<Node<'a>> {
        children(raw).into_iter().map(|child| self.node(child)).collect()
    }

    fn node(mut self, raw: Raw) -> Node<'a> {
        self.depth += 1;
        if self.depth > DEEPEST {
            self.too_deep.set(true);
            return EMPTY.clone();
        }
        let plain = |kind| self.make(raw, kind, "", self.kids(raw));
        let leaf = |kind| self.make(raw, kind, self.text(raw), Vec::new());
        let sides = || {
            vec![
                self.field(raw, &["left", "name", "property"]),
                self.field(raw, &["right", "value"]),
            ]
        };
        match raw.kind() {
            "identifier"
            | "property_identifier"
            | "private_property_identifier"
            | "field_identifier"
            | "type_identifier"
            | "package_identifier"
            | "this"
            | "shorthand_property_identifier_pattern" => leaf(Kind::Name),
            "attribute" | "member_expression" | "selector_expression" | "qualified_type" => {
                let object = self.field(raw, &["object", "operand", "package"]);
                let name = self.label(raw, &["attribute", "property", "field", "name"]);
                self.make(raw, Kind::Name, name, vec![object])
            }
            "integer" | "float" | "number" | "int_literal" | "float_literal" => leaf(Kind::Number),
            "true" | "false" | "none" | "null" | "undefined" | "nil" => leaf(Kind::Constant),
            "string" | "template_string" | "interpreted_string_literal" | "raw_string_literal" => {
                let holes = children(raw).into_iter().filter(|part| {
                    matches!(part.kind(), "interpolation" | "template_substitution")
                });
                self.make(raw, Kind::Text, "", holes.map(|hole| self.node(hole)).collect())
            }
            "type" | "type_annotation" | "interface_declaration" | "type_alias_declaration" => {
                EMPTY.clone()
            }
            "expression_statement"
            | "parenthesized_expression"
            | "await"
            | "await_expression"
            | "non_null_expression"
            | "literal_element"
            | "expression_list"
            | "decorator"
            | "case_pattern"
            | "else_clause"
            | "finally_clause"
                if let [only] = children(raw)[..] =>
            {
                self.node(only)
            }
            // Compilers write an imported function as `(0, module.name)`.
            "sequence_expression" if self.text(raw).starts_with("0,") => {
                self.maybe(children(raw).pop())
            }
            "as_expression" | "satisfies_expression" => self.maybe(raw.named_child(0)),
            "block"
            | "statement_block"
            | "statement_list"
            | "module"
            | "program"
            | "source_file"
            | "with_statement"
            | "lexical_declaration"
            | "variable_declaration" => {
                let mut block = plain(Kind::Block);
                labels::close_loops(self.source, &mut block.kids);
                block
            }
            "labeled_statement" => {
                let (label, mut kids) = (self.label(raw, &["label"]), self.kids(raw));
                kids.retain(|kid| kid.text != label);
                if let Some(statement) = kids.last_mut() {
                    labels::name_loop(statement, label);
                }
                self.make(raw, Kind::Block, label, kids)
            }
            "goto_statement" | "continue_statement" if let [label] = children(raw)[..] => {
                self.make(raw, Kind::Goto, self.text(label), Vec::new())
            }
            "class_definition" | "class_declaration" | "abstract_class_declaration" => {
                plain(Kind::Class)
            }
            "ternary_expression" | "conditional_expression" => self.choice(raw),
            "parameter_declaration" if raw.named_child_count() > 2 => {
                let names = raw.children_by_field_name("name", &mut raw.walk()).collect::<Vec<_>>();
                let pair = |name| self.make(raw, Kind::Pair, self.text(name), Vec::new());
                self.make(raw, Kind::Other, ",", names.into_iter().map(pair).collect())
            }
            "list" | "tuple" | "set" | "dictionary" | "array" | "object" | "expression_list"
            | "union_pattern" => plain(Kind::Collection),
            "dictionary_splat" | "list_splat" | "spread_element" => plain(Kind::Spread),
            "return_statement" => plain(Kind::Return),
            "raise_statement" | "throw_statement" => plain(Kind::Throw),
            "import_statement" | "import_from_statement" => plain(Kind::Import),
            "break_statement" => plain(Kind::Break),
            "continue_statement" => plain(Kind::Continue),
            "not_operator" => plain(Kind::Not),
            "unary_expression" if self.text(raw).starts_with('!') => plain(Kind::Not),
            "unary_expression" if self.text(raw).starts_with("<-") => plain(Kind::Receive),
            "unary_expression" if self.text(raw).starts_with('&') => self.field(raw, &["operand"]),
            "binary_operator" | "boolean_operator" | "binary_expression" => {
                self.make(raw, Kind::Binary, self.label(raw, &["operator"]), sides())
            }
            "comparison_operator" => self.comparison(raw),
            "assignment"
            | "assignment_expression"
            | "short_var_declaration"
            | "named_expression"
            | "variable_declarator"
            | "var_spec"
            | "const_spec"
            | "public_field_definition"
            | "field_definition"
            | "assignment_statement"
            | "augmented_assignment"
            | "augmented_assignment_expression" => self.assignment(raw, sides()),
            "as_pattern" => {
                let alias = raw.child_by_field_name("alias").and_then(|alias| alias.named_child(0));
                let kids = vec![self.maybe(alias), self.maybe(raw.named_child(0))];
                self.make(raw, Kind::Assign, "", kids)
            }
            "update_expression" | "inc_statement" | "dec_statement" => {
                let operator = if self.text(raw).contains("++") { "++" } else { "--" };
                self.make(raw, Kind::Update, operator, self.kids(raw))
            }
            "call" | "call_expression" | "new_expression" | "composite_literal" => {
                let mut kids = vec![self.field(raw, &["function", "constructor", "type"])];
                kids.extend(self.field(raw, &["arguments", "body"]).kids);
                // The grammar can take `await (0, module.name)` for a call to `await`.
                let awaited = if kids.first().is_some_and(|callee| callee.text == "await") {
                    kids.pop()
                } else {
                    None
                };
                awaited.unwrap_or_else(|| self.make(raw, Kind::Call, "", kids))
            }
            "keyword_argument"
            | "pair"
            | "keyed_element"
            | "default_parameter"
            | "typed_default_parameter"
            | "assignment_pattern"
            | "object_assignment_pattern"
            | "required_parameter"
            | "optional_parameter"
            | "field_declaration"
            | "variadic_parameter_declaration"
            | "parameter_declaration" => {
                let key = self.label(raw, &["name", "key", "left", "pattern"]);
                let mut value = self.field(raw, &["value", "right"]);
                if value.is(Kind::Function) && value.name.is_empty() && raw.kind() == "pair" {
                    value.name = key;
                }
                self.make(raw, Kind::Pair, key, vec![value])
            }
            "typed_parameter" => self.maybe(raw.named_child(0)),
            "shorthand_property_identifier" => {
                self.make(raw, Kind::Pair, self.text(raw), vec![leaf(Kind::Name)])
            }
            "function_definition"
            | "function_declaration"
            | "function_expression"
            | "lambda"
            | "arrow_function"
            | "method_definition"
            | "method_declaration"
            | "func_literal"
            | "generator_function_declaration" => {
                let inner = Self { scope: raw.start_byte() + 1, ..self };
                let mut parameters = inner.field(raw, &["parameters", "parameter"]);
                if parameters.is(Kind::Name) {
                    parameters = inner.make(raw, Kind::Other, "", vec![parameters]);
                }
                let kids = vec![parameters, inner.field(raw, &["body"])];
                self.make(raw, Kind::Function, self.label(raw, &["name"]), kids)
            }
            "decorated_definition" => {
                let mut decorators = self.kids(raw);
                let mut definition = decorators.pop().unwrap_or_else(|| EMPTY.clone());
                definition.kids.extend(decorators);
                definition
            }
            "while_statement" | "do_statement" | "for_statement" | "for_in_statement" => {
                self.repetition(raw)
            }
            "if_statement" => self.branch(raw),
            "switch_statement"
            | "expression_switch_statement"
            | "select_statement"
            | "match_statement" => self.switch(raw),
            "try_statement" => self.attempt(raw),
            _ => plain(Kind::Other),
        }
    }

    /// `test ? yes : no`, and Python's `yes if test else no`.
    fn choice(self, raw: Raw) -> Node<'a> {
        let mut parts = self.kids(raw);
        if raw.kind() == "conditional_expression" && parts.len() > 1 {
            parts.swap(0, 1);
        }
        let mut parts = parts.into_iter();
        let mut next = || parts.next().unwrap_or_else(|| EMPTY.clone());
        let arms = [vec![next(), next()], vec![EMPTY.clone(), next()]];
        self.make(raw, Kind::Branch, "?", arms.map(|arm| self.make(raw, Kind::Arm, "", arm)).into())
    }

    /// Python's `500 <= status < 600` becomes two comparisons.
    fn comparison(self, raw: Raw) -> Node<'a> {
        let operands = self.kids(raw);
        let operators: Vec<_> = raw.children_by_field_name("operators", &mut raw.walk()).collect();
        let pair = |operator: &Raw, kids| self.make(raw, Kind::Binary, self.text(*operator), kids);
        match (&operators[..], &operands[..]) {
            ([only], _) => pair(only, operands),
            ([first, second], [low, middle, high]) if middle.is(Kind::Name) => {
                let below = pair(first, vec![low.clone(), middle.clone()]);
                let above = pair(second, vec![middle.clone(), high.clone()]);
                self.make(raw, Kind::Binary, "and", vec![below, above])
            }
            _ => self.make(raw, Kind::Other, "", operands),
        }
    }

    fn assignment(self, raw: Raw, mut sides: Vec<Node<'a>>) -> Node<'a> {
        let operator = self.label(raw, &["operator"]);
        if !matches!(operator, "" | "=") {
            return self.make(raw, Kind::Update, operator, sides);
        }
        if let [target, value] = &mut sides[..] {
            if value.is(Kind::Function) {
                value.name = target.name;
            } else if value.is(Kind::Binary) && value.uses(target.text) {
                return self.make(raw, Kind::Update, value.name, sides);
            }
        }
        self.make(raw, Kind::Assign, "", sides)
    }
}

//! What the names in one file stand for: variables, constants and helper functions.

mod functions;

use std::cell::{Cell, RefCell};
use std::ops::Range;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

use super::Language;
use super::syntax::{Kind, Node};
use super::verdicts::Verdicts;

pub type Ref<'a> = &'a Node<'a>;

const MAX_DEFINITIONS: usize = 16;
const MAX_REACHED: usize = 2000;
const MAX_HOPS: usize = 4;
/// How many functions of one name, or classes, are looked at on each side of a use.
const NEAR: usize = 8;
/// Steps of analysis for one file, after which it is refused.
const FUEL: usize = 30_000_000;
/// The Python packages that are followed under other names.
const FOLLOWED_PACKAGES: &[&str] = &["requests", "httpx", "tenacity"];

pub struct Module<'a> {
    pub language: Language,
    pub root: Ref<'a>,
    pub imports: Vec<Ref<'a>>,
    /// The package behind an imported name, and its member unless it is the package itself.
    aliases: HashMap<&'a str, (&'a str, Option<&'a str>)>,
    lowercase: String,
    /// Assignments, updates and parameters, by scope and name. Members are in scope 0.
    definitions: HashMap<(usize, &'a str), Vec<Ref<'a>>>,
    /// By name, in the order of the source.
    functions: HashMap<&'a str, Vec<Ref<'a>>>,
    /// Where the functions start that are values of an object's keys or members.
    members: HashSet<usize>,
    classes: Vec<Ref<'a>>,
    pub calls: Vec<Ref<'a>>,
    pub verdicts: Verdicts,
    /// The line of the first loop or function that had too many paths to follow.
    pub unjudged: Cell<Option<usize>>,
    scopes: HashMap<usize, Ref<'a>>,
    /// Go's struct fields and parameters whose type is a client.
    client_fields: HashMap<&'a str, Ref<'a>>,
    said: RefCell<HashMap<&'static str, bool>>,
    fuel: Cell<usize>,
}

/// The code in lower case. A comment that mentions a safeguard is not one.
fn without_comments(root: Ref, comments: &[Range<usize>]) -> String {
    let mut code = String::with_capacity(root.text.len());
    let mut from = 0;
    for comment in comments {
        let start = comment.start.saturating_sub(root.start);
        code.push_str(root.text.get(from..start).unwrap_or_default());
        from = start + comment.len();
    }
    code.push_str(root.text.get(from..).unwrap_or_default());
    code.make_ascii_lowercase();
    code
}

/// The scope of a class's own members, which no function's scope can equal.
fn class_scope(class: Ref) -> usize {
    usize::MAX - class.start
}

impl<'a> Module<'a> {
    pub fn new(root: Ref<'a>, comments: &[Range<usize>], language: Language) -> Self {
        let mut module = Self {
            language,
            root,
            imports: Vec::new(),
            aliases: HashMap::new(),
            lowercase: without_comments(root, comments),
            definitions: HashMap::with_capacity(root.text.len() / 64),
            functions: HashMap::new(),
            members: HashSet::new(),
            classes: Vec::new(),
            calls: Vec::new(),
            verdicts: Verdicts::default(),
            unjudged: Cell::new(None),
            scopes: HashMap::new(),
            client_fields: HashMap::new(),
            said: Default::default(),
            fuel: Cell::new(FUEL),
        };
        for node in root.all() {
            match node.kind {
                Kind::Function => {
                    module.functions.entry(node.name).or_default().push(node);
                    module.scopes.insert(node.own_scope(), node);
                    for parameter in node.kid(0).all().filter(|node| !node.name.is_empty()) {
                        // `**options` and `...rest` declare the name inside them.
                        let declares = |kid: Ref| {
                            std::ptr::eq(
                                if kid.text.starts_with(['*', '.']) { kid.kid(0) } else { kid },
                                parameter,
                            )
                        };
                        if parameter.is(Kind::Pair) || node.kid(0).kids.iter().any(declares) {
                            module.define(node.own_scope(), parameter.name, parameter);
                        }
                    }
                }
                Kind::Import => module.import(node),
                Kind::Class => module.classes.push(node),
                Kind::Call => module.calls.push(node),
                Kind::Pair if node.kid(0).is(Kind::Function) && node.kid(0).name == node.name => {
                    module.members.insert(node.kid(0).start);
                }
                Kind::Assign | Kind::Update => {
                    if node.kid(1).root().text == "require" {
                        module.imports.push(node);
                    }
                    let target = node.kid(0);
                    if node.kid(1).is(Kind::Function) && !target.kids.is_empty() {
                        module.members.insert(node.kid(1).start);
                    }
                    let is_element = target.text.ends_with(']') && !target.text.starts_with('[');
                    let several = !target.is(Kind::Name) && !is_element;
                    let targets =
                        if several { &target.kids[..] } else { std::slice::from_ref(target) };
                    for target in targets.iter().filter(|target| target.is(Kind::Name)) {
                        let scope = if target.kids.is_empty() { node.scope } else { 0 };
                        module.define(scope, target.name, node);
                        if let Some(class) = module.class_of(target) {
                            module.define(class_scope(class), target.name, node);
                        }
                    }
                }
                Kind::Pair if language == Language::Go && node.text.ends_with("Client") => {
                    module.client_fields.insert(node.name, node);
                }
                _ => {}
            }
        }
        module.functions.remove("");
        module
    }

    fn import(&mut self, statement: Ref<'a>) {
        self.imports.push(statement);
        if self.language != Language::Python {
            return;
        }
        let from = statement.text.starts_with("from").then(|| statement.kid(0).text);
        for item in statement.kids.iter().skip(usize::from(from.is_some())) {
            // Of `name as local`, the name is a dotted path. The parts of a path are plain names.
            let (name, local) = match &item.kids[..] {
                [name, local] if !name.is(Kind::Name) => (name.text, local.text),
                _ => (item.text, item.text),
            };
            let package = from.unwrap_or(name);
            if FOLLOWED_PACKAGES.contains(&package) {
                self.aliases.insert(local, (package, from.map(|_| name)));
            }
        }
    }

    /// A callee's object and name, with aliases undone: `rq.get` may be `requests` and `get`.
    pub fn origin(&self, callee: Ref<'a>) -> (&'a str, &'a str) {
        let object = callee.kid(0);
        let local = if callee.kids.is_empty() { callee } else { object };
        let alias = self.aliases.get(local.text).filter(|_| self.definitions(local).is_empty());
        match (alias, callee.kids.is_empty()) {
            (Some(&(package, Some(name))), true) if self.helper(callee).is_none() => {
                (package, name)
            }
            (Some(&(package, None)), false) => (package, callee.name),
            _ => (object.text, callee.name),
        }
    }

    fn define(&mut self, scope: usize, name: &'a str, node: Ref<'a>) {
        let known = self.definitions.entry((scope, name)).or_default();
        if known.len() < MAX_DEFINITIONS {
            known.push(node);
        }
    }

    /// Counts work, and says whether the file may have more.
    pub fn spend(&self, steps: usize) -> bool {
        self.fuel.set(self.fuel.get().saturating_sub(steps));
        self.fuel.get() > 0
    }

    /// Whether the code holds this lower-case text anywhere, in any case.
    pub fn says(&self, word: &'static str) -> bool {
        *self.said.borrow_mut().entry(word).or_insert_with(|| self.lowercase.contains(word))
    }

    pub fn function_around(&self, node: &Node) -> Option<Ref<'a>> {
        self.scopes.get(&node.scope).copied()
    }

    fn class_around(&self, node: &Node) -> Option<Ref<'a>> {
        let before = self.classes.partition_point(|class| class.start <= node.start);
        self.classes
            .iter()
            .take(before)
            .rev()
            .take(NEAR)
            .find(|class| class.encloses(node))
            .copied()
    }

    /// The class of a member such as `self.client`.
    fn class_of(&self, member: &Node) -> Option<Ref<'a>> {
        matches!(member.kid(0).text, "self" | "this").then(|| self.class_around(member))?
    }

    /// Whether a plain variable that a function assigns belongs to the code around the function.
    pub fn is_declared_outside(&self, function: Ref<'a>, variable: &'a str) -> bool {
        let before = |made: &Ref| {
            let head =
                function.text.get(..made.start.saturating_sub(function.start)).unwrap_or_default();
            !made.is(Kind::Assign) && !made.is(Kind::Update)
                || made.text.contains(":=")
                || ["let", "var", "const"].iter().any(|word| head.trim_end().ends_with(word))
        };
        let mut own = self.definitions.get(&(function.own_scope(), variable)).into_iter().flatten();
        match self.language {
            _ if !self.spend(function.kid(1).kids.len() / 4) => false,
            Language::Python => function.kid(1).kids.iter().any(|statement| {
                ["global ", "nonlocal "].iter().any(|word| statement.text.starts_with(word))
                    && statement.uses(variable)
            }),
            _ => !own.any(before),
        }
    }

    /// Whether this is the object that a method runs on, or no object at all.
    pub fn is_own(&self, object: Ref<'a>) -> bool {
        let receives = |function: Ref| {
            let rest = function
                .text
                .strip_prefix("func (")
                .and_then(|rest| rest.strip_prefix(object.text));
            rest.is_some_and(|rest| rest.starts_with(' '))
        };
        matches!(
            object.text,
            "" | "self" | "this" | "cls" | "that" | "_this" | "exports" | "module.exports"
        ) || self.language == Language::Go && self.functions_around(object).any(receives)
    }

    /// The functions that a node is in, from the inside out.
    pub fn functions_around(&self, node: &Node) -> impl Iterator<Item = Ref<'a>> {
        std::iter::successors(self.function_around(node), |inner| {
            self.function_around(inner).filter(|outer| outer.start < inner.start)
        })
    }

    /// Whether Go declares a variable or field with a type that ends so.
    pub fn has_type(&self, name: Ref<'a>, ending: &str) -> bool {
        let field = self.client_fields.get(name.name).filter(|_| !name.kids.is_empty());
        let mut known = self.definitions(name).iter().chain(field);
        self.language == Language::Go && known.any(|node| node.text.ends_with(ending))
    }

    pub fn definitions(&self, name: Ref<'a>) -> &[Ref<'a>] {
        if !name.is(Kind::Name) {
            return &[];
        }
        let own = self.class_of(name).map(|class| (class_scope(class), name.name));
        if let Some(found) = own.and_then(|key| self.definitions.get(&key)) {
            return found;
        }
        let mut scope = if name.kids.is_empty() { name.scope } else { 0 };
        loop {
            if let Some(found) = self.definitions.get(&(scope, name.name)) {
                return found;
            }
            match self.scopes.get(&scope) {
                Some(function) if function.scope < scope => scope = function.scope,
                _ => return &[],
            }
        }
    }

    pub fn is_parameter(&self, name: Ref<'a>) -> bool {
        let is_parameter = |node: &Ref| matches!(node.kind, Kind::Pair | Kind::Name);
        self.definitions(name).iter().any(is_parameter)
    }

    /// The expression behind a name that is given only one value, or else the node itself.
    pub fn resolve(&self, mut node: Ref<'a>) -> Ref<'a> {
        for _ in 0..MAX_HOPS {
            node = match self.definitions(node) {
                [only] if only.is(Kind::Assign) && !only.kid(1).is(Kind::Empty) => only.kid(1),
                [only] if only.is(Kind::Pair) && only.kid(0).is(Kind::Number) => only.kid(0),
                _ => break,
            };
        }
        node
    }

    /// As `resolve`, also for a variable that starts as a constant and is then set in one place.
    pub fn resolve_flag(&self, node: Ref<'a>) -> Ref<'a> {
        // `done, tries = False, 0`.
        let is_constant = |part: Ref| {
            part.truth().is_some()
                || part.is(Kind::Empty)
                || part.is(Kind::Collection) && !part.kids.is_empty()
        };
        match self.definitions(node) {
            [first, then]
                if first.is(Kind::Assign)
                    && first.kid(1).all().all(is_constant)
                    && then.is(Kind::Assign)
                    && then.kid(0).text == node.text
                    && then.kid(1).truth().is_none() =>
            {
                self.resolve(then.kid(1))
            }
            _ => self.resolve(node),
        }
    }

    /// Every value that is assigned to a name.
    pub fn values(&self, name: Ref<'a>) -> impl Iterator<Item = Ref<'a>> {
        let assigned = self.definitions(name).iter().filter(|node| node.is(Kind::Assign));
        assigned.map(|node| self.resolve(node.kid(1)))
    }

    pub fn number(&self, node: Ref<'a>) -> Option<f64> {
        let simple = |node| {
            let node = self.resolve(node);
            match node.text {
                "Infinity"
                | "math.inf"
                | "sys.maxsize"
                | "float('inf')"
                | "float(\"inf\")"
                | "Number.POSITIVE_INFINITY"
                | "Number.MAX_SAFE_INTEGER"
                | "math.MaxInt"
                | "math.MaxInt32"
                | "math.MaxInt64" => Some(f64::INFINITY),
                text if node.is(Kind::Number) => text.replace('_', "").parse().ok(),
                _ => None,
            }
        };
        let node = self.resolve(node);
        match (node.kind, node.name) {
            (Kind::Binary, "+") => Some(simple(node.kid(0))? + simple(node.kid(1))?),
            (Kind::Binary, "-") => Some(simple(node.kid(0))? - simple(node.kid(1))?),
            _ => simple(node),
        }
    }

    /// Everything that an expression depends on, through variables and helpers.
    pub fn reach(&self, from: Ref<'a>) -> Vec<Ref<'a>> {
        self.reach_until(from, |_| false)
    }

    /// As `reach`, without looking into the nodes that `stop` picks.
    pub fn reach_until(&self, from: Ref<'a>, stop: impl Fn(Ref<'a>) -> bool) -> Vec<Ref<'a>> {
        let (mut reached, mut seen) = (Vec::new(), HashSet::new());
        let mut queue = std::collections::VecDeque::from([(from, 0)]);
        while let Some((node, hops)) = queue.pop_front() {
            if reached.len() >= MAX_REACHED || !self.spend(1) {
                break;
            }
            if !seen.insert(std::ptr::from_ref(node)) || stop(node) {
                continue;
            }
            reached.push(node);
            queue.extend(node.kids.iter().map(|kid| (kid, hops)));
            if node.is(Kind::Name) && hops < MAX_HOPS {
                let sources = self.definitions(node).iter().copied().chain(self.helper(node));
                queue.extend(sources.map(|source| (source, hops + 1)));
            }
        }
        reached
    }

    /// Whether a name or a string that the expression depends on holds one of the words.
    pub fn reaches(&self, from: Ref<'a>, words: &[&str]) -> bool {
        self.reach(from).iter().any(|node| match node.kind {
            Kind::Name | Kind::Pair => crate::text::has(node.name, words),
            Kind::Text => node.mentions(words),
            _ => false,
        })
    }
}

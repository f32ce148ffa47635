//! One way through a loop's body or a function, with the outcomes of the call that lead down it.

use super::module::Ref;
use super::outcomes::{ANY, NETWORK, Outcomes, SUCCESS};
use super::syntax::Kind;

#[derive(Debug, Clone, Copy)]
pub enum Step<'a> {
    Run(Ref<'a>),
    /// A condition, and whether it held.
    Test(Ref<'a>, bool),
    Caught(Ref<'a>),
    /// A call alone, without its arguments, as the path goes on into a callback or a helper.
    Call(Ref<'a>),
    /// The call that starts the function again.
    Again(Ref<'a>),
}

impl Step<'_> {
    pub fn start(&self) -> usize {
        let (Self::Run(node)
        | Self::Test(node, _)
        | Self::Caught(node)
        | Self::Call(node)
        | Self::Again(node)) = self;
        node.start
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// Reaches the end of the body.
    Open,
    Continue,
    Break,
    Throw,
    Return,
    /// Jumps to the loop's label, or starts the function again.
    Again,
}

#[derive(Debug, Clone)]
pub struct Path<'a> {
    pub steps: Vec<Step<'a>>,
    pub outcomes: Outcomes,
    pub end: End,
    /// Whether a bad status is only assumed to raise, in code that is not visible.
    pub assumed: bool,
    /// Whether Go's `err` is that of a later call than the one that failed.
    pub stale_error: bool,
}

impl<'a> Path<'a> {
    /// The statements and conditions that are evaluated.
    pub fn code(&self) -> impl Iterator<Item = Ref<'a>> {
        self.steps.iter().filter_map(|step| match *step {
            Step::Run(node) | Step::Test(node, _) => Some(node),
            _ => None,
        })
    }

    /// The calls that the path went into.
    pub fn entered(&self) -> impl Iterator<Item = Ref<'a>> {
        self.steps.iter().filter_map(|step| match *step {
            Step::Call(call) => Some(call),
            _ => None,
        })
    }

    pub fn nodes(&self) -> impl Iterator<Item = Ref<'a>> {
        self.code().flat_map(|node| node.all()).chain(self.entered())
    }

    /// The call with which the path starts its function again.
    pub fn site(&self) -> Option<Ref<'a>> {
        self.steps.iter().rev().find_map(|step| match *step {
            Step::Again(call) => Some(call),
            _ => None,
        })
    }

    /// The value of a flag that the path has set to a constant.
    pub fn value_of(&self, test: Ref<'a>) -> Option<bool> {
        let (flag, negated) = if test.is(Kind::Not) { (test.kid(0), true) } else { (test, false) };
        if !flag.is(Kind::Name) || !flag.kids.is_empty() {
            return None;
        }
        let sets = |node: &Ref| {
            matches!(node.kind, Kind::Assign | Kind::Update) && node.kid(0).uses(flag.text)
        };
        let last = self.steps.iter().rev().find_map(|step| match *step {
            Step::Run(node) if node.text.contains(flag.text) && node.all().any(|it| sets(&it)) => {
                Some(node)
            }
            _ => None,
        })?;
        let last = if last.text.starts_with("var ") && !last.is(Kind::Assign) {
            last.kid(0)
        } else {
            last
        };
        let plain = last.is(Kind::Assign) && last.kid(0).text == flag.text;
        // A variable that is declared with no value starts as false.
        let value = last.kid(1).truth().or(last.kid(1).is(Kind::Empty).then_some(false));
        value.filter(|_| plain).map(|value| value != negated)
    }

    pub fn tests(&self) -> impl Iterator<Item = Ref<'a>> {
        self.steps.iter().filter_map(|step| match *step {
            Step::Test(node, _) => Some(node),
            _ => None,
        })
    }

    /// The step at which a condition went this way.
    pub fn place_of(&self, test: Ref<'a>, held: bool) -> Option<usize> {
        self.steps.iter().position(
            |step| matches!(*step, Step::Test(other, went) if std::ptr::eq(other, test) && went == held),
        )
    }

    pub fn failed(&self) -> bool {
        self.outcomes & SUCCESS == 0
    }

    pub fn then(&self, step: Step<'a>, outcomes: Outcomes, end: End) -> Option<Self> {
        let outcomes = self.outcomes & outcomes;
        let steps = || self.steps.iter().copied().chain([step]).collect();
        (outcomes != 0).then(|| Self { steps: steps(), outcomes, end, ..*self })
    }

    /// As `then`. An error that turns out to have a status was an answer after all.
    pub fn narrowed(&self, step: Step<'a>, outcomes: Outcomes) -> Option<Self> {
        if self.outcomes == NETWORK && outcomes & (NETWORK | SUCCESS) == 0 {
            return Self { outcomes, assumed: true, ..self.clone() }.then(step, ANY, End::Open);
        }
        self.then(step, outcomes, End::Open)
    }
}

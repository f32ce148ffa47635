//! Which function of the file a name stands for, where several share it.

use super::{Module, NEAR, Ref};
use crate::code::Language;
use crate::code::syntax::Kind;

impl<'a> Module<'a> {
    /// The function of this file that a call, or a name, refers to.
    pub fn helper(&self, call: Ref<'a>) -> Option<Ref<'a>> {
        let callee = call.callee();
        let object = callee.kid(0);
        let named = self.functions.get(callee.name).filter(|_| callee.is(Kind::Name))?;
        let after = named.partition_point(|function| function.start <= callee.start);
        let near = named.iter().skip(after.saturating_sub(NEAR)).take(2 * NEAR).copied();
        if !self.is_own(object) {
            return near
                .into_iter()
                .find(|method| self.receives(method, object) || self.holds(object, method));
        }
        let class = self.class_around(callee);
        near.min_by_key(|function| {
            let visible = self.function_around(function).is_none_or(|outer| outer.encloses(callee));
            let beside = class.is_some_and(|class| class.encloses(function));
            let fits = self.is_method(function) != callee.kids.is_empty();
            (
                !visible,
                !fits,
                !function.encloses(callee),
                !beside,
                function.start.abs_diff(callee.start),
            )
        })
    }

    /// As `helper`, but only where nothing else can be meant by the name.
    pub fn function_named(&self, name: Ref<'a>) -> Option<Ref<'a>> {
        let function = self.helper(name).filter(|_| name.is(Kind::Name))?;
        let is_it = |made: &Ref| std::ptr::eq(made.kid(1), function);
        let visible = self.function_around(function).is_none_or(|outer| outer.encloses(name));
        let meant = match name.kids.is_empty() {
            true => {
                visible && !self.is_method(function) && self.definitions(name).iter().all(is_it)
            }
            false => self.class_around(name).is_none_or(|class| class.encloses(function)),
        };
        meant.then_some(function)
    }

    fn is_method(&self, function: Ref<'a>) -> bool {
        match self.language {
            // A Celery task takes `self` too.
            Language::Python => {
                matches!(function.kid(0).kid(0).text, "self" | "cls")
                    && self.class_around(function).is_some()
            }
            Language::Go => function.text.starts_with("func ("),
            _ => {
                let head = function.text.split(['(', '<', '=']).next().unwrap_or_default();
                self.members.contains(&function.start)
                    && !head.trim_end().ends_with(&format!("function {}", function.name))
                    || !head.contains("function") && head.trim_end().ends_with(function.name)
            }
        }
    }

    /// Whether a name is that of the class, or of the object literal, that has a function.
    fn holds(&self, object: Ref<'a>, function: Ref<'a>) -> bool {
        let is_outermost =
            |holder: Ref| holder.scope == function.scope && holder.encloses(function);
        let is_named = |class: Ref| class.kids.iter().take(NEAR).any(|kid| kid.text == object.text);
        let value = self.resolve(object);
        object.is(Kind::Name)
            && object.kids.is_empty()
            && (value.is(Kind::Collection) && is_outermost(value)
                || self
                    .class_around(function)
                    .is_some_and(|class| is_outermost(class) && is_named(class)))
    }

    /// Whether a Go method belongs to the type with which a variable is declared.
    fn receives(&self, method: Ref<'a>, object: Ref<'a>) -> bool {
        let receiver = method.text.strip_prefix("func (").and_then(|rest| rest.split(')').next());
        let Some(owner) = receiver.and_then(|receiver| receiver.rsplit([' ', '*']).next()) else {
            return false;
        };
        let declares = |made: &Ref| {
            made.kid(1).callee().text == owner || made.text.rsplit([' ', '*']).next() == Some(owner)
        };
        self.language == Language::Go && self.definitions(object).iter().any(declares)
    }
}

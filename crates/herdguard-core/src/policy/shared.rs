//! Settings that many routes have in common.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// A value whose clones share one copy until one of them is changed. With a thousand upstreams on
/// the same settings, that copy stays in the processor's cache.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Shared<T>(Arc<T>);

impl<T> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

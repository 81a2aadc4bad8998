//! The values that a context carries: a list, newest first, whose tail is shared with its ancestors.

use std::any::Any;
use std::iter;
use std::sync::Arc;

#[derive(Clone, Default)]
pub(super) struct Values(Option<Arc<ValueNode>>);

struct ValueNode {
    value: Box<dyn Any + Send + Sync>,
    next: Values,
}

impl Values {
    pub(super) fn with(self, value: Box<dyn Any + Send + Sync>) -> Values {
        Values(Some(Arc::new(ValueNode { value, next: self })))
    }

    pub(super) fn get<T: Any>(&self) -> Option<&T> {
        iter::successors(self.0.as_deref(), |entry| entry.next.0.as_deref())
            .find_map(|entry| entry.value.downcast_ref())
    }
}

impl Drop for Values {
    /// A loop, since the list may be longer than the stack is deep.
    fn drop(&mut self) {
        while let Some(mut entry) = self.0.take().and_then(Arc::into_inner) {
            self.0 = entry.next.0.take();
        }
    }
}

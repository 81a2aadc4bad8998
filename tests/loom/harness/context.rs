//! Stacks with their thread-locals. Each of loom's threads runs one at a time: its own, or a fiber's.
//!
//! A fiber is not a loom thread, because loom allows only five, and a task's accesses are ordered with its worker's.

use super::{StaticCell, StaticVec};
use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};

const MAX_CONTEXTS: usize = 16;
const STACK_SIZE: usize = 1 << 20;

std::thread_local! {
    static STACKS: OnceCell<[*mut DefaultStack; MAX_CONTEXTS]> = const { OnceCell::new() };
}

static CONTEXT_COUNT: StaticCell<usize> = StaticCell::new(0);
pub(super) static CURRENT_CONTEXT: StaticCell<Option<&'static Context>> = StaticCell::new(None);

/// The context to run next, or `None` to end the thread.
type Successor = Option<&'static Context>;

/// It is never dropped, so a thread can end without unwinding.
pub(crate) struct Context {
    coroutine: RefCell<Coroutine<(), Successor, (), &'static mut DefaultStack>>,
    yielder: Cell<*const Yielder<(), Successor>>,
    /// By the address of their key.
    thread_locals: StaticVec<(usize, &'static dyn Any)>,
}

/// Call outside an execution.
pub(super) fn allocate_stacks() {
    let allocate_stack = |_| Box::into_raw(Box::new(DefaultStack::new(STACK_SIZE).unwrap()));
    STACKS.with(|stacks| _ = stacks.get_or_init(|| std::array::from_fn(allocate_stack)));
}

impl Context {
    pub(crate) fn new(body: impl FnOnce() + 'static) -> &'static Context {
        let index = CONTEXT_COUNT.replace(CONTEXT_COUNT.get() + 1);
        // SAFETY: each index is used once in an execution, and the contexts of earlier executions never run again.
        let stack = unsafe { &mut *STACKS.with(|stacks| stacks.get().unwrap()[index]) };
        let coroutine = Coroutine::with_stack(stack, |yielder: &Yielder<(), Successor>, ()| {
            Context::current().yielder.set(yielder);
            body();
        });
        let thread_locals = StaticVec::empty();
        Box::leak(Box::new(Context { coroutine: coroutine.into(), yielder: Cell::default(), thread_locals }))
    }

    pub(crate) fn current() -> &'static Context {
        CURRENT_CONTEXT.get().expect("a context is running")
    }

    /// Runs this context and its successors on the calling loom thread.
    pub(super) fn run(&'static self) {
        let mut successor = Some(self);
        while let Some(context) = successor {
            CURRENT_CONTEXT.set(successor);
            let mut coroutine = context.coroutine.try_borrow_mut().expect("two threads resumed the same context");
            successor = match coroutine.resume(()) {
                CoroutineResult::Yield(successor) => successor,
                CoroutineResult::Return(()) => None,
            };
        }
    }

    pub(crate) fn suspend(successor: Successor) {
        // SAFETY: the yielder is on the running context's stack.
        unsafe { &*Context::current().yielder.get() }.suspend(successor);
    }
}

/// As std's, for the running context. Values are never dropped.
pub(crate) struct LocalKey<T>(pub(crate) fn() -> T);

impl<T: 'static> LocalKey<T> {
    pub(crate) fn with<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        let (values, key) = (&Context::current().thread_locals, std::ptr::from_ref(self).addr());
        let existing = values.borrow().iter().find(|entry| entry.0 == key).map(|entry| entry.1);
        let value = existing.unwrap_or_else(|| {
            let value: &dyn Any = Box::leak(Box::new(self.0()));
            values.borrow_mut().push((key, value));
            value
        });
        f(value.downcast_ref().unwrap())
    }
}

impl<T: 'static> LocalKey<Cell<T>> {
    pub(crate) fn get(&'static self) -> T
    where
        T: Copy,
    {
        self.with(Cell::get)
    }

    pub(crate) fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }

    pub(crate) fn set(&'static self, value: T) {
        self.with(|cell| cell.set(value));
    }
}

/// Shadows std's macro in the shipped code.
macro_rules! thread_local {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty = $value:expr);* $(;)?) => {$(
        $(#[$attribute])*
        $visibility static $name: $crate::harness::context::LocalKey<$type> =
            $crate::harness::context::LocalKey(|| $value);
    )*};
}

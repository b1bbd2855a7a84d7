//! Regatta gives no verdict on a busy machine, so a test that needs one keeps the others out.

use std::{
    cell::RefCell,
    sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

static MACHINE: RwLock<()> = RwLock::new(());

enum Hold {
    Shared { _guard: RwLockReadGuard<'static, ()> },
    Alone { _guard: RwLockWriteGuard<'static, ()> },
}

thread_local! {
    /// Each test has a thread, so this lasts as long as the test.
    static HOLD: RefCell<Option<Hold>> = const { RefCell::new(None) };
}

pub(crate) fn join() {
    let share = || Hold::Shared { _guard: MACHINE.read().unwrap_or_else(PoisonError::into_inner) };
    HOLD.with_borrow_mut(|hold| _ = hold.get_or_insert_with(share));
}

pub(crate) fn be_alone() {
    HOLD.take();
    HOLD.set(Some(Hold::Alone { _guard: MACHINE.write().unwrap_or_else(PoisonError::into_inner) }));
}

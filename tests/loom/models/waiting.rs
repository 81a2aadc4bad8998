//! A wait with a deadline on an external thread, and wait groups.

use crate::harness::threads::{race, race3};
use crate::harness::{Data, check};
use crate::park::{Enqueue, WaitResult};
use crate::sched::CriticalSection;
use crate::sync::WaitGroup;
use crate::sys::clock;
use crate::task::{Queue, WaitQueue, WaitReason};

pub(super) fn waker_or_deadline_ends_wait() {
    check(3, || {
        const OUTCOME: usize = 7;
        let queue = WaitQueue::new(false);
        let wait = || {
            let validate = |queue: &mut Queue<'_, bool, ()>| (!*queue.state).then_some(Enqueue::Back(()));
            CriticalSection::enter().wait_on_queue(&queue, WaitReason::Condvar, clock::now() + 1, validate, |_| ())
        };
        let wake = |queue: &mut Queue<'_, bool, ()>| {
            *queue.state = true;
            queue.wake_one(OUTCOME).is_some()
        };
        let (result, has_woken) = race(wait, || CriticalSection::enter().update_queue(&queue, wake));
        assert_eq!(result == WaitResult::Woken(OUTCOME), has_woken);
    });
}

pub(super) fn wait_group_orders_work_before_wait() {
    check(1, || {
        let (group, work) = (WaitGroup::new(), [Data::new(0), Data::new(0)]);
        group.add(2);
        let finish = |index: usize| {
            work[index].increment();
            group.done();
        };
        race3(
            || finish(0),
            || finish(1),
            || {
                group.wait();
                assert_eq!(work[0].get() + work[1].get(), 2);
            },
        );
    });
}

pub(super) fn reused_wait_group_wakes_no_waiter_early() {
    check(2, || {
        let (group, work) = (WaitGroup::new(), Data::new(0));
        group.add(1);
        let reuse = || {
            group.wait();
            group.add(1);
            let finish = || {
                work.increment();
                group.done();
            };
            race(finish, || {
                group.wait();
                assert_eq!(work.get(), 1);
            });
        };
        race(reuse, || group.done());
    });
}

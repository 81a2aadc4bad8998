//! Which epoll shards a P polls, and which shard a descriptor belongs in.
//!
//! A P polls its own shard, and others only when they are stale, so that a connection's task, buffers and socket stay in
//! one CPU's cache. Ps share shards if there are more Ps than shards. No event depends on this: the poller and the monitor
//! watch every shard, and one in which they have seen events counts as stale.

use super::ready_batch::{add_to_ready_batch, count_ready_tasks};
use crate::driver::netpoll;
use crate::sched::dispatch::EXCLUSIVE_POLL;
use crate::sched::policy::backpressure::Backlog;
use crate::sched::proc::{GLOBAL_QUEUE, LocalProc, get_enabled_proc_count, get_proc_count};
use crate::sched::worker::current_worker;
use crate::sys::atomic::{AtomicU64, Ordering::Relaxed};
use crate::sys::clock::Nanos;
use crate::sys::epoll::MAX_SHARDS;
use crate::task::PREEMPTED;
use crate::tuning::{BATCH_SIZE, BUSY_POLL_STALENESS, IDLE_POLL_STALENESS, MAX_DIRECT_POLLS, MIN_SHARD_CAPACITY};
use crossbeam_utils::CachePadded;

/// When each shard was last polled by its own P, or by another without waking a task.
static POLLED_AT: [CachePadded<AtomicU64>; MAX_SHARDS] = [const { CachePadded::new(AtomicU64::new(0)) }; MAX_SHARDS];

fn get_own_shard(proc: usize) -> usize {
    proc % netpoll::poller().shard_count()
}

/// Adds the tasks whose descriptors are ready to the ready batch, unless backpressure postpones that.
pub(super) fn poll_network(proc: &LocalProc, now: Nanos) {
    let active_shards = netpoll::get_active_shard_mask();
    if active_shards != 0 {
        let mut backpressure = proc.backpressure.borrow_mut();
        if !backpressure.should_poll(measure_backlog(proc, now)) {
            return;
        }
        backpressure.record_poll(poll_shards(proc, active_shards, now));
    }
    proc.times.polled_at.set(now);
}

fn measure_backlog(proc: &LocalProc, time: Nanos) -> Backlog {
    let shared_count = GLOBAL_QUEUE.len() + PREEMPTED.count_runnable();
    let share = shared_count.div_ceil(get_enabled_proc_count().max(1));
    Backlog {
        time,
        sched_tick: proc.sched_tick.get(),
        task_count: proc.count_own_tasks() + count_ready_tasks(proc) + share,
        has_displaced_tasks: share > 0 || !proc.overflow.is_empty(),
    }
}

/// Returns the number of tasks woken.
fn poll_shards(proc: &LocalProc, active_shards: u32, now: Nanos) -> usize {
    let own_shard = get_own_shard(proc.index());
    let claimed_shard = EXCLUSIVE_POLL.find_foreign_claim(Some(proc.index()), now);
    let (mut woken_count, mut source) = (0, own_shard);
    if active_shards & 1 << own_shard != 0 && claimed_shard != Some(own_shard) {
        POLLED_AT[own_shard].store(now, Relaxed);
        woken_count = poll_shard(proc, own_shard);
    }
    if claimed_shard.is_some() {
        return woken_count;
    }
    // Each check of a shard's time is a cache miss, so a P with events of its own makes only one.
    let (check_count, staleness) =
        if woken_count > 1 { (1, BUSY_POLL_STALENESS) } else { (MAX_SHARDS, IDLE_POLL_STALENESS) };
    let first = proc.random.below(netpoll::poller().shard_count());
    let others = iterate_shards(active_shards & !(1 << own_shard), first);
    for shard in iterate_shards(find_stale_shards(others, check_count, staleness, now), first) {
        match poll_shard(proc, shard) {
            0 => POLLED_AT[shard].store(now, Relaxed),
            count => (woken_count, source) = (woken_count + count, shard),
        }
        if count_ready_tasks(proc) >= BATCH_SIZE {
            break;
        }
    }
    if woken_count == 1 {
        EXCLUSIVE_POLL.try_claim(proc, source, now);
    }
    woken_count
}

/// The shards in `mask`, from `first` on and wrapping around.
pub(crate) fn iterate_shards(mask: u32, first: usize) -> impl Iterator<Item = usize> + Clone {
    let mut rotated = mask.rotate_right(first as u32);
    std::iter::from_fn(move || {
        let offset = rotated.lowest_one()? as usize;
        rotated &= rotated - 1;
        Some((first + offset) % u32::BITS as usize)
    })
}

/// The mask of the `shards` that are known to have events, or else of those among the first `check_count` that are stale.
fn find_stale_shards(
    shards: impl Iterator<Item = usize> + Clone,
    check_count: usize,
    staleness: Nanos,
    now: Nanos,
) -> u32 {
    let add_bit = |mask: u32, shard: usize| mask | 1 << shard;
    let with_events = shards.clone().fold(0, add_bit) & netpoll::poller().uncollected();
    if with_events != 0 {
        return with_events;
    }
    let stale =
        shards.take(check_count).filter(|&shard| now >= POLLED_AT[shard].load(Relaxed) + staleness).fold(0, add_bit);
    if stale.count_ones() <= MAX_DIRECT_POLLS {
        return stale;
    }
    let ready = netpoll::poller().get_ready_shards();
    iterate_shards(stale & !ready, 0).for_each(|shard| POLLED_AT[shard].store(now, Relaxed));
    stale & ready
}

/// Returns the number of tasks woken.
fn poll_shard(proc: &LocalProc, shard: usize) -> usize {
    let previous_count = count_ready_tasks(proc);
    netpoll::poll(shard, |wakeup| add_to_ready_batch(proc, wakeup));
    count_ready_tasks(proc) - previous_count
}

/// The shard for a descriptor that the caller waits for, which is in `current`: that of the caller's P, as far as the
/// shards stay balanced.
pub(crate) fn select_shard(current: Option<usize>) -> usize {
    let shards = 0..netpoll::poller().shard_count().min(get_proc_count());
    if shards.len() == 1 {
        return 0;
    }
    let mean = shards.clone().map(netpoll::get_descriptor_count).sum::<usize>() / shards.len();
    let capacity = MIN_SHARD_CAPACITY.max(mean + mean / 32 + 2);
    let has_capacity = |&shard: &usize| {
        shards.contains(&shard)
            && netpoll::get_descriptor_count(shard) + usize::from(current != Some(shard)) <= capacity
    };
    let own_shard = current_worker().and_then(|worker| worker.ownership.proc_index()).map(get_own_shard);
    let find_emptiest = || shards.clone().min_by_key(|&shard| netpoll::get_descriptor_count(shard)).unwrap_or(0);
    own_shard.filter(has_capacity).or(current.filter(has_capacity)).unwrap_or_else(find_emptiest)
}

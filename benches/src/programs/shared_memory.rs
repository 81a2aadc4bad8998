//! Programs that share memory.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use harness::{compute_digest, split_count};
use runtime::sync::{Condvar, ErrGroup, Mutex, RwLock, WaitGroup};

use super::run_job;
use crate::{join, spawn_tasks};

fn generate_unsorted(n: usize) -> Vec<usize> {
    (0..n).map(|i| compute_digest(i, 1)).collect()
}

fn order_checksum(values: &[usize]) -> usize {
    values.iter().fold(0, |sum: usize, &v| sum.wrapping_mul(31).wrapping_add(v))
}

pub fn sorted_checksum(n: usize) -> usize {
    let mut values = generate_unsorted(n);
    values.sort_unstable();
    order_checksum(&values)
}

/// The leaves use no library sort, which would compare the two languages' libraries.
fn sort_in_parallel(values: &mut [usize], scratch: &mut [usize]) {
    if values.len() <= 32 {
        for mut i in 1..values.len() {
            while i > 0 && values[i - 1] > values[i] {
                values.swap(i - 1, i);
                i -= 1;
            }
        }
        return;
    }
    let middle = values.len() / 2;
    let (low, high) = values.split_at_mut(middle);
    let (low_scratch, high_scratch) = scratch.split_at_mut(middle);
    runtime::scope(|scope| {
        scope.spawn(|| sort_in_parallel(low, low_scratch));
        sort_in_parallel(high, high_scratch);
    });
    scratch.copy_from_slice(values);
    let (mut left, mut right) = (0, middle);
    for slot in values {
        if right == scratch.len() || (left < middle && scratch[left] <= scratch[right]) {
            *slot = scratch[left];
            left += 1;
        } else {
            *slot = scratch[right];
            right += 1;
        }
    }
}

/// Recursive fork and join.
pub fn merge_sort(n: usize) -> usize {
    let mut values = generate_unsorted(n);
    sort_in_parallel(&mut values, &mut vec![0; n]);
    order_checksum(&values)
}

struct Crawl {
    pages: usize,
    seen: Mutex<Vec<bool>>,
    sum: AtomicUsize,
    tasks: WaitGroup,
}

fn visit(crawl: &Arc<Crawl>, page: usize) {
    if mem::replace(&mut crawl.seen.lock()[page], true) {
        return;
    }
    let own = crawl.clone();
    crawl.tasks.go(move || {
        let digest = run_job(page);
        own.sum.fetch_add(digest, Relaxed);
        for link in [2 * page + 1, 2 * page + 2, digest] {
            visit(&own, link % own.pages);
        }
    });
}

/// A task for each page of a graph, and a locked set of the pages seen.
pub fn crawler(n: usize) -> usize {
    let seen = Mutex::new(vec![false; n]);
    let crawl = Arc::new(Crawl { pages: n, seen, sum: AtomicUsize::new(0), tasks: WaitGroup::new() });
    visit(&crawl, 0);
    crawl.tasks.wait();
    crawl.sum.load(Relaxed)
}

/// One key in a hundred is cold.
fn cache_key(task: usize, i: usize) -> usize {
    if i % 100 == 99 { 256 + task * 1000 + i } else { (task + i * 7) % 256 }
}

fn load(key: usize) -> usize {
    compute_digest(key, 10)
}

pub fn cache_checksum(n: usize) -> usize {
    (0..32).flat_map(|task| (0..split_count(n, 32)).map(move |i| load(cache_key(task, i)))).sum()
}

/// Thirty-two tasks read through one cache. It is direct-mapped, since a map would compare hash functions.
pub fn rwlock_cache(n: usize) -> usize {
    let cache = Arc::new(RwLock::new(vec![None; 1024]));
    join(spawn_tasks(32, |task| {
        let cache = cache.clone();
        let get = move |key: usize| {
            let entry = cache.read()[key % 1024];
            match entry {
                Some((cached_key, value)) if cached_key == key => value,
                _ => {
                    let value = load(key);
                    cache.write()[key % 1024] = Some((key, value));
                    value
                }
            }
        };
        move || (0..split_count(n, 32)).map(|i| get(cache_key(task, i))).sum()
    }))
}

/// A task for each job, at most sixteen at once. Each yields once, as it would for I/O.
pub fn limited_group(n: usize) -> usize {
    let group = ErrGroup::new().with_limit(16);
    let shared = Arc::new((AtomicUsize::new(0), group.context()));
    for v in 0..n {
        let shared = shared.clone();
        group.go(move || {
            let (sum, context) = &*shared;
            runtime::yield_now();
            sum.fetch_add(run_job(v), Relaxed);
            context.err().map_or(Ok(()), Err)
        });
    }
    group.wait().unwrap();
    shared.0.load(Relaxed)
}

#[derive(Default)]
struct Queue {
    items: Mutex<VecDeque<usize>>,
    not_full: Condvar,
    not_empty: Condvar,
}

impl Queue {
    fn push(&self, v: usize) {
        let mut items = self.items.lock();
        self.not_full.wait_while(&mut items, |items| items.len() == 32);
        items.push_back(v);
        drop(items);
        self.not_empty.notify_one();
    }

    fn pop(&self) -> usize {
        let mut items = self.items.lock();
        self.not_empty.wait_while(&mut items, |items| items.is_empty());
        let v = items.pop_front().unwrap();
        drop(items);
        self.not_full.notify_one();
        v
    }
}

/// Four producers and four consumers share a bounded queue made of a mutex and two condition variables.
pub fn condvar_queue(n: usize) -> usize {
    let (queue, each) = (Arc::new(Queue::default()), split_count(n, 4));
    let producers = WaitGroup::new();
    for _ in 0..4 {
        let queue = queue.clone();
        producers.go(move || (0..each).for_each(|v| queue.push(v)));
    }
    let consumers = spawn_tasks(4, |_| {
        let queue = queue.clone();
        move || (0..each).map(|_| queue.pop()).sum()
    });
    producers.wait();
    join(consumers)
}

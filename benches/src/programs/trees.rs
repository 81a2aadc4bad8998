//! Trees of tasks that report over channels.

use harness::split_count;
use runtime::chan::{self, Sender};
use runtime::{go, select, time};

use super::LONG_TIMEOUT;
use crate::{join, spawn_tasks};

/// Sums `0..n` in a four-way tree of tasks, each of which reports to its parent's channel.
pub fn report_tree(n: usize) -> usize {
    fn sum_subtree(first: usize, size: usize) -> usize {
        if size == 1 {
            return first;
        }
        let (report, reports) = chan::bounded(4);
        let step = size.div_ceil(4);
        for offset in (0..size).step_by(step) {
            let report = report.clone();
            go(move || report.send(sum_subtree(first + offset, step.min(size - offset))).unwrap());
        }
        reports.iter().take(size.div_ceil(step)).sum()
    }
    sum_subtree(0, n)
}

/// The tasks in the tree of `aggregation`: four levels of four-way branches.
const NODE_COUNT: usize = 341;

/// A standing tree of tasks passes each query down and counts its nodes on the way up.
pub fn aggregation(n: usize) -> usize {
    fn start_node(size: usize, report: Sender<usize>) -> Sender<()> {
        let (query, queries) = chan::bounded(0);
        go(move || {
            let (child_report, reports) = chan::bounded(0);
            let children: Vec<_> = (0..4.min(size - 1)).map(|_| start_node(size / 4, child_report.clone())).collect();
            for () in queries {
                children.iter().for_each(|child| child.send(()).unwrap());
                report.send(1 + reports.iter().take(children.len()).sum::<usize>()).unwrap();
            }
        });
        query
    }
    let (report, reports) = chan::bounded(0);
    let root = start_node(NODE_COUNT, report);
    let ask = |_| {
        root.send(()).unwrap();
        reports.recv().unwrap()
    };
    (0..split_count(n, NODE_COUNT)).map(ask).sum()
}

pub fn count_aggregated_nodes(n: usize) -> usize {
    NODE_COUNT * split_count(n, NODE_COUNT)
}

/// Sums `0..n` by halves. One half goes to a new task, which answers on an unbuffered channel.
pub fn bisection(n: usize) -> usize {
    fn sum_halves(first: usize, size: usize) -> usize {
        if size == 1 {
            return first;
        }
        let (answer, answers) = chan::bounded(0);
        go(move || answer.send(sum_halves(first, size / 2)).unwrap());
        sum_halves(first + size / 2, size - size / 2) + answers.recv().unwrap()
    }
    sum_halves(0, n)
}

/// Eight clients each send a query to eight new tasks, and gather the answers before one deadline.
pub fn scatter_gather(n: usize) -> usize {
    let run_query = |_| {
        let ((answer, answers), deadline) = (chan::bounded(8), time::after(LONG_TIMEOUT));
        for _ in 0..8 {
            let answer = answer.clone();
            go(move || answer.send(1).unwrap());
        }
        let gather = |_| {
            select! {
                recv(answers) -> v => v.unwrap(),
                recv(deadline) -> _ => panic!("timed out"),
            }
        };
        (0..8).map(gather).sum::<usize>()
    };
    join(spawn_tasks(8, |_| move || (0..split_count(n, 64)).map(run_query).sum()))
}

//! Programs of many tasks that each own a mailbox.

use harness::{compute_digest, split_count};
use runtime::chan::{self, Receiver, Sender};
use runtime::select;
use runtime::time::{self, Timer};

use super::{LONG_TIMEOUT, create_mailboxes, split_operations};
use crate::basics::make_producer;
use crate::{join, spawn_tasks};

/// The messages that are in flight at once, and the capacity of a mailbox.
const MESSAGE_COUNT: usize = 16;

/// The number of actors for `n` messages.
fn count_actors(n: usize) -> usize {
    (n / 200).max(4)
}

/// Each actor counts a message and forwards it to a random one, until the message has made its hops.
pub fn gossip(n: usize) -> usize {
    let (mailboxes, receivers) = create_mailboxes::<(usize, usize)>(count_actors(n), MESSAGE_COUNT);
    let (finished, finishes) = chan::bounded(MESSAGE_COUNT);
    let actors = spawn_tasks(receivers.len(), |index| {
        let (mailbox, mailboxes, finished) = (receivers[index].clone(), mailboxes.clone(), finished.clone());
        let forward = move |&(seed, hop_count): &(usize, usize)| {
            let seed = compute_digest(seed + hop_count, 1);
            match hop_count {
                1 => finished.send(()).unwrap(),
                _ => mailboxes[seed % mailboxes.len()].send((seed, hop_count - 1)).unwrap(),
            }
        };
        move || mailbox.iter().inspect(forward).count()
    });
    (0..MESSAGE_COUNT).for_each(|seed| mailboxes[0].send((seed, split_count(n, MESSAGE_COUNT))).unwrap());
    finishes.iter().take(MESSAGE_COUNT).for_each(drop);
    mailboxes.iter().for_each(Sender::close);
    join(actors)
}

/// Clients deposit 1 with random accounts, each of which is an actor, and wait for the new balance.
pub fn accounts(n: usize) -> usize {
    run_clients(n, |mailbox| mailbox.iter().zip(1..).map(|(reply, balance)| reply.send(balance).unwrap()).count())
}

/// Answers requests until the mailbox closes. It is a macro because `$timeout` is either a receiver or a reference.
macro_rules! serve_until_idle {
    ($mailbox:ident, $($timeout:tt)+) => {{
        let mut request_count = 0;
        loop {
            select! {
                recv($mailbox) -> reply => match reply {
                    Ok(reply) => reply.send(request_count).unwrap(),
                    Err(_) => break request_count,
                },
                recv($($timeout)+) -> _ => panic!("timed out"),
            }
            request_count += 1;
        }
    }};
}

/// As `accounts`, with a fresh idle timeout in each actor's select.
pub fn sessions(n: usize) -> usize {
    run_clients(n, |mailbox| serve_until_idle!(mailbox, time::after(LONG_TIMEOUT)))
}

/// As `sessions`, with one timer for each actor, which it resets.
pub fn watchdogs(n: usize) -> usize {
    run_clients(n, |mailbox| {
        let timer = Timer::new(LONG_TIMEOUT);
        serve_until_idle!(mailbox, {
            timer.reset(LONG_TIMEOUT);
            timer.receiver()
        })
    })
}

/// Returns the sum of the actors' results.
fn run_clients(n: usize, actor: fn(Receiver<Sender<usize>>) -> usize) -> usize {
    let (mailboxes, receivers) = create_mailboxes(count_actors(n), MESSAGE_COUNT);
    let actors: Vec<_> = receivers.into_iter().map(|mailbox| runtime::spawn(move || actor(mailbox))).collect();
    join(spawn_tasks(MESSAGE_COUNT, |client| {
        let mailboxes = mailboxes.clone();
        let (reply, answers) = chan::bounded(1);
        let ask = move |&request: &usize| {
            mailboxes[compute_digest(client * n + request, 1) % mailboxes.len()].send(reply.clone()).unwrap();
            answers.recv().unwrap();
        };
        move || (0..split_count(n, MESSAGE_COUNT)).inspect(ask).count()
    }));
    mailboxes.iter().for_each(Sender::close);
    join(actors)
}

/// The actors of `relay`.
const RELAY_SIZE: usize = 500;

/// In each round, every actor of a ring sends to the next one and then reads its own mailbox.
pub fn relay(n: usize) -> usize {
    let actor_count = n.min(RELAY_SIZE);
    let (mailboxes, receivers) = create_mailboxes(actor_count, MESSAGE_COUNT);
    join(spawn_tasks(actor_count, |index| {
        let (mailbox, next) = (receivers[index].clone(), mailboxes[(index + 1) % actor_count].clone());
        let run_round = move |_| {
            next.send(1).unwrap();
            mailbox.recv().unwrap()
        };
        move || (0..split_count(n, actor_count)).map(run_round).sum()
    }))
}

pub fn count_relayed_messages(n: usize) -> usize {
    n.min(RELAY_SIZE) * split_count(n, n.min(RELAY_SIZE))
}

/// Each of 64 monitors waits for its own source, for a signal to stop, or for a timeout.
pub fn heartbeats(n: usize) -> usize {
    let (stop, stopped) = chan::bounded::<()>(0);
    let (senders, receivers): (Vec<_>, Vec<_>) = (0..64).map(|_| chan::bounded(0)).unzip();
    let monitors = spawn_tasks(64, |index| {
        let (beats, stopped) = (receivers[index].clone(), stopped.clone());
        move || {
            let mut sum = 0;
            loop {
                select! {
                    recv(beats) -> v => sum += v.unwrap(),
                    recv(stopped) -> _ => return sum,
                    default(LONG_TIMEOUT) => panic!("timed out"),
                }
            }
        }
    });
    join(spawn_tasks(64, |index| make_producer(senders[index].clone(), split_count(n, 64))));
    stop.close();
    join(monitors)
}

pub fn count_messages(n: usize) -> usize {
    MESSAGE_COUNT * split_count(n, MESSAGE_COUNT)
}

const STORE_CLIENT_COUNT: usize = 200;

fn compute_document_length(digest: usize) -> usize {
    32 + digest % 224
}

/// 200 clients send heap-allocated documents to 50 actors, and read back and delete every fourth.
pub fn document_store(n: usize) -> usize {
    enum Message {
        Put { key: usize, body: Vec<u8> },
        Get { key: usize, reply: Sender<Vec<u8>> },
        Delete { key: usize },
    }
    let (client_count, document_count) = split_operations(n, STORE_CLIENT_COUNT);
    let (mailboxes, receivers) = create_mailboxes(client_count.div_ceil(4), MESSAGE_COUNT);
    let actors = spawn_tasks(receivers.len(), |index| {
        let mailbox = receivers[index].clone();
        move || {
            let mut documents = vec![Vec::new(); client_count];
            for message in mailbox {
                match message {
                    Message::Put { key, body } => documents[key] = body,
                    Message::Get { key, reply } => reply.send(documents[key].clone()).unwrap(),
                    Message::Delete { key } => documents[key] = Vec::new(),
                }
            }
            0
        }
    });
    let checksum = join(spawn_tasks(client_count, |key| {
        let mailboxes = mailboxes.clone();
        move || {
            let ((reply, replies), mut sum) = (chan::bounded(1), 0);
            for index in 0..document_count {
                let digest = compute_digest(key * document_count + index, 1);
                let mailbox = &mailboxes[digest % mailboxes.len()];
                let mut body = vec![0; compute_document_length(digest)];
                body[0] = index as u8;
                mailbox.send(Message::Put { key, body }).unwrap();
                if index % 4 == 0 {
                    mailbox.send(Message::Get { key, reply: reply.clone() }).unwrap();
                    let body = replies.recv().unwrap();
                    sum += body.len() + usize::from(body[0]);
                    mailbox.send(Message::Delete { key }).unwrap();
                }
            }
            sum
        }
    }));
    mailboxes.iter().for_each(Sender::close);
    join(actors);
    checksum
}

pub fn sum_read_documents(n: usize) -> usize {
    let (client_count, document_count) = split_operations(n, STORE_CLIENT_COUNT);
    let sum_client = |key: usize| -> usize {
        let get_length = |index: usize| compute_document_length(compute_digest(key * document_count + index, 1));
        (0..document_count).step_by(4).map(|index| get_length(index) + index % 256).sum()
    };
    (0..client_count).map(sum_client).sum()
}

//! Seeded sequences of calls give the same results on a plain thread and in a task.
//!
//! Each sequence has one caller, and every socket has timeouts, so no result depends on timing.

use super::*;
use crate::{MILLISECOND, count_parked_calls, run_in_child};
use libc::*;
use socket2::{Domain, Socket, Type};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::OwnedFd;
use std::ptr::null_mut;

const SEED_COUNT: u64 = 24;
const CALL_COUNT: usize = 150;
/// The last is larger than the buffer of a socket or a pipe.
const LENGTHS: [usize; 6] = [0, 1, 7, 100, 5000, 150_000];

fn create_pair(seed: u64) -> [OwnedFd; 2] {
    let Some(&kind) = [Type::STREAM, Type::DGRAM, Type::SEQPACKET].get(seed as usize % 4) else {
        let (reader, writer) = io::pipe().unwrap();
        return [reader.into(), writer.into()];
    };
    <[Socket; 2]>::from(Socket::pair(Domain::UNIX, kind, None).unwrap()).map(|socket| {
        socket.set_read_timeout(Some(2 * MILLISECOND)).unwrap();
        socket.set_write_timeout(Some(2 * MILLISECOND)).unwrap();
        socket.set_send_buffer_size(8192).unwrap();
        socket.into()
    })
}

/// Makes one random call on one of `fds`. Returns its name, its result, and its outputs other than `data`.
unsafe fn make_call(
    random: &mut fastrand::Rng,
    fds: [RawFd; 2],
    data: &mut [u8],
    is_pipe: bool,
) -> (&'static str, isize, Vec<i64>) {
    let side = random.usize(..2);
    let fd = if random.u8(..40) == 0 { -1 } else { fds[side] };
    let split = random.usize(..=data.len());
    let (start, length) = (data.as_mut_ptr().cast::<c_void>(), data.len());
    let mut buffers = [
        iovec { iov_base: start, iov_len: split },
        iovec { iov_base: start.wrapping_byte_add(split), iov_len: length - split },
    ];
    let receive_flags = random.choice([0, 0, MSG_PEEK, MSG_WAITALL, MSG_DONTWAIT, MSG_TRUNC]).unwrap();
    let send_flags = random.choice([0, MSG_NOSIGNAL, MSG_DONTWAIT]).unwrap();
    let events = random.choice([POLLIN, POLLOUT, POLLIN | POLLOUT, POLLPRI, POLLRDHUP, 0]).unwrap();
    let operation = random.u8(..16);
    unsafe {
        let mut messages: [mmsghdr; 2] = mem::zeroed();
        for (message, buffer) in messages.iter_mut().zip(&mut buffers) {
            (message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen) = (buffer, 1);
        }
        let mut header = msghdr { msg_iov: buffers.as_mut_ptr(), msg_iovlen: 2, ..mem::zeroed() };
        // A pipe has no timeout, so a call that would wait is made non-blocking.
        if is_pipe && operation < 4 {
            let is_write = operation >= 2;
            let is_ready = poll_one(fds[side], if is_write { POLLOUT } else { POLLIN }, 0) != Ok(0);
            set_nonblocking(fds[side], usize::from(is_write) == side && (!is_ready || is_write && length > PIPE_BUF));
        }
        let mut outputs = Vec::new();
        Errno::set_raw(EDOM);
        let (name, result) = match operation {
            0 => ("read", read(fd, start, length)),
            1 => ("readv", readv(fd, buffers.as_ptr(), 2)),
            2 => ("write", write(fd, start, length)),
            3 => ("writev", writev(fd, buffers.as_ptr(), 2)),
            4 => ("recv", recv(fd, start, length, receive_flags)),
            5 => ("recvmsg", recvmsg(fd, &mut header, receive_flags)),
            6 => (
                "recvmmsg",
                recvmmsg(fd, messages.as_mut_ptr(), 2, random.choice([0, MSG_WAITFORONE]).unwrap(), null_mut())
                    as isize,
            ),
            7 => ("send", send(fd, start, length, send_flags)),
            8 => ("sendmsg", sendmsg(fd, &header, send_flags)),
            9 => ("sendmmsg", sendmmsg(fd, messages.as_mut_ptr(), 2, send_flags) as isize),
            10 => {
                let mut requests = [fd, fds[1 - side]].map(|fd| pollfd { fd, events, revents: -1 });
                let result = poll(requests.as_mut_ptr(), random.u64(..3), 2);
                outputs.extend(requests.map(|request| i64::from(request.revents)));
                ("poll", result as isize)
            }
            11 => {
                let (mut sets, mut timeout): ([fd_set; 3], _) = (mem::zeroed(), timeval { tv_sec: 0, tv_usec: 2000 });
                FD_SET(fds[side], &mut sets[random.usize(..3)]);
                let [read, write, except] = &mut sets;
                let result = select(fds[side] + 1, read, write, except, &mut timeout);
                outputs.extend(sets.map(|set| i64::from(FD_ISSET(fds[side], &set))));
                outputs.extend((result == 0).then_some(timeout.tv_usec));
                ("select", result as isize)
            }
            12 => {
                let (epoll, mut event) = (epoll_create1(0), epoll_event { events: events as u32, u64: 0 });
                epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &mut event);
                let result = epoll_wait(epoll, &mut event, random.i32(0..2), 2);
                outputs.push(i64::from(event.events));
                close(epoll);
                ("epoll_wait", result as isize)
            }
            13 => ("fcntl", fcntl(fd, F_SETFL, random.choice([0, 0, O_NONBLOCK]).unwrap()) as isize),
            14 => ("accept", accept(fd, null_mut(), null_mut()) as isize),
            _ => ("shutdown", shutdown(fd, if random.u8(..12) == 0 { random.i32(0..3) } else { -1 }) as isize),
        };
        outputs.extend([Errno::last_raw(), fcntl(fds[side], F_GETFL), header.msg_flags].map(i64::from));
        outputs.extend(messages.map(|message| i64::from(message.msg_len)));
        (name, result, outputs)
    }
}

fn run_sequence(seed: u64) -> Vec<String> {
    let (mut random, pair) = (fastrand::Rng::with_seed(seed), create_pair(seed));
    let describe_call = |index: usize| {
        let mut data = vec![index as u8; random.choice(LENGTHS).unwrap()];
        let outcome =
            unsafe { make_call(&mut random, pair.each_ref().map(AsRawFd::as_raw_fd), &mut data, seed % 4 == 3) };
        let mut hasher = DefaultHasher::new();
        data.hash(&mut hasher);
        format!("{outcome:?} on {} bytes with hash {:x}", data.len(), hasher.finish())
    };
    (0..CALL_COUNT).map(describe_call).collect()
}

#[test]
fn task_and_thread_get_the_same_results() {
    run_in_child(|| {
        let expected: Vec<Vec<String>> = thread::scope(|scope| {
            let threads = Vec::from_iter((0..SEED_COUNT).map(|seed| scope.spawn(move || run_sequence(seed))));
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        let parked_count = count_parked_calls(|| {
            runtime::scope(|scope| {
                for (seed, expected) in (0..).zip(&expected) {
                    scope.spawn(move || {
                        for (index, actual) in run_sequence(seed).iter().enumerate() {
                            assert_eq!(*actual, expected[index], "seed {seed}, call {index}");
                        }
                    });
                }
            });
        });
        assert!(parked_count > 100, "only {parked_count} calls parked");
    });
}

//! Thousands of tasks wait in each kind of call, on a few threads.

use super::*;
use crate::{get_parked_call_count, run_in_child};
use libc::*;
use std::net::{Shutdown, UdpSocket};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};
use std::ptr::{self, null, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

const TASK_COUNT: usize = 10_000;

#[test]
fn socket_reads() {
    run_in_child(|| {
        let (reader, mut writer) = connect_pair();
        reader.set_read_timeout(Some(LONG_TIMEOUT)).unwrap();
        let fd = reader.as_raw_fd();
        let wait = |index: usize| unsafe {
            let mut byte = 0u8;
            let mut buffer = iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
            let mut message: mmsghdr = mem::zeroed();
            (message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen) = (&raw mut buffer, 1);
            match index % 8 {
                0 => read(fd, buffer.iov_base, 1),
                1 => readv(fd, &buffer, 1),
                2 => preadv2(fd, &buffer, 1, -1, 0),
                3 => preadv64v2(fd, &buffer, 1, -1, 0),
                4 => recv(fd, buffer.iov_base, 1, MSG_WAITALL),
                5 => recvfrom(fd, buffer.iov_base, 1, 0, null_mut(), null_mut()),
                6 => recvmsg(fd, &mut message.msg_hdr, 0),
                _ => recvmmsg(fd, &mut message, 1, 0, null_mut()) as isize,
            }
        };
        let results = park_and_release(TASK_COUNT, wait, || writer.write_all(&[1; TASK_COUNT]).unwrap());
        assert_eq!(results, [1; TASK_COUNT]);
        assert_eq!(get_parked_call_count(), TASK_COUNT as u64);
    });
}

#[test]
fn socket_writes() {
    run_in_child(|| {
        let (mut reader, writer) = UnixStream::pair().unwrap();
        let fd = writer.as_raw_fd();
        let mut received = vec![0; fill(&writer, fd) + TASK_COUNT];
        let wait = |index: usize| unsafe {
            let mut buffer = iovec { iov_base: c"1".as_ptr().cast_mut().cast(), iov_len: 1 };
            let mut message: mmsghdr = mem::zeroed();
            (message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen) = (&raw mut buffer, 1);
            match index % 8 {
                0 => write(fd, buffer.iov_base, 1),
                1 => writev(fd, &buffer, 1),
                2 => pwritev2(fd, &buffer, 1, -1, 0),
                3 => pwritev64v2(fd, &buffer, 1, -1, 0),
                4 => send(fd, buffer.iov_base, 1, 0),
                5 => sendto(fd, buffer.iov_base, 1, 0, null(), 0),
                6 => sendmsg(fd, &message.msg_hdr, 0),
                _ => sendmmsg(fd, &mut message, 1, 0) as isize,
            }
        };
        assert_eq!(park_and_release(TASK_COUNT, wait, || reader.read_exact(&mut received).unwrap()), [1; TASK_COUNT]);
    });
}

#[test]
fn udp_receives_on_separate_sockets() {
    run_in_child(|| {
        if !support::has_descriptors(TASK_COUNT as u64 + 100) {
            return;
        }
        let sockets = Vec::from_iter((0..TASK_COUNT).map(|_| UdpSocket::bind("127.0.0.1:0").unwrap()));
        let release =
            || sockets.iter().for_each(|socket| _ = socket.send_to(b"1", socket.local_addr().unwrap()).unwrap());
        let results = park_and_release(TASK_COUNT, |index| sockets[index].recv(&mut [0; 8]).unwrap(), release);
        assert_eq!(results, [1; TASK_COUNT]);
    });
}

/// Half of the acceptors share one number, and the others have a duplicate each.
#[test]
fn accepts_of_which_a_connection_wakes_one() {
    run_in_child(|| {
        const CONNECTION_COUNT: usize = 100;
        if !support::has_descriptors(TASK_COUNT as u64) {
            return;
        }
        let (listener, accepted_count) = (create_listener(), AtomicUsize::new(0));
        let duplicates = Vec::from_iter((0..TASK_COUNT / 2).map(|_| listener.try_clone().unwrap()));
        let wait = |index: usize| {
            let own_listener = if index.is_multiple_of(2) { &listener } else { &duplicates[index / 2] };
            let is_accepted = own_listener.accept().is_ok();
            accepted_count.fetch_add(1, SeqCst);
            is_accepted
        };
        let release = || {
            let initial_sample_count = runtime::metrics().scheduling_delay.count();
            for count in 1..=CONNECTION_COUNT {
                TcpStream::connect(listener.local_addr().unwrap()).unwrap();
                support::wait_until("the connection is accepted", || accepted_count.load(SeqCst) == count);
            }
            wait_until_parked(TASK_COUNT - CONNECTION_COUNT);
            // One wakeup in about 500 is sampled, so waking every acceptor would add 2,000 samples.
            let sample_count = runtime::metrics().scheduling_delay.count() - initial_sample_count;
            assert!(sample_count < 10, "{sample_count} wakeups were sampled");
            assert_eq!(unsafe { shutdown(listener.as_raw_fd(), SHUT_RD) }, 0);
        };
        let results = park_and_release(TASK_COUNT, wait, release);
        assert_eq!(results.iter().filter(|&&is_accepted| is_accepted).count(), CONNECTION_COUNT);
    });
}

#[test]
fn tcp_connects() {
    run_in_child(|| {
        const CONNECT_COUNT: usize = 2000;
        if !support::has_descriptors(CONNECT_COUNT as u64 + 100) {
            return;
        }
        let (listener, _queued) = create_full_listener();
        let address = listener.local_addr().unwrap();
        let wait = |index: usize| match index % 2 {
            0 => TcpStream::connect(address).unwrap_err().kind(),
            _ => TcpStream::connect_timeout(&address, LONG_TIMEOUT).unwrap_err().kind(),
        };
        let results = park_and_release(CONNECT_COUNT, wait, || drop(listener));
        assert_eq!(results, [io::ErrorKind::ConnectionRefused; CONNECT_COUNT]);
    });
}

#[test]
fn unix_connects() {
    run_in_child(|| {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        assert_eq!(unsafe { libc::listen(listener.as_raw_fd(), 0) }, 0);
        let _queued = UnixStream::connect(&path).unwrap();
        let release = || (0..50).for_each(|_| _ = listener.accept().unwrap());
        park_and_release(50, |_| UnixStream::connect(&path).unwrap(), release);
    });
}

#[test]
fn pipe_reads_and_writes() {
    run_in_child(|| {
        let (reader, writer) = io::pipe().unwrap();
        let release = || (&writer).write_all(&[7; TASK_COUNT]).unwrap();
        assert_eq!(park_and_release(TASK_COUNT, |_| read_byte(&reader), release), [Ok(7); TASK_COUNT]);
        let mut received = vec![0; fill(&writer, writer.as_raw_fd()) + TASK_COUNT];
        park_and_release(
            TASK_COUNT,
            |_| (&writer).write_all(&[7]).unwrap(),
            || (&reader).read_exact(&mut received).unwrap(),
        );
    });
}

fn create_epoll(fd: RawFd) -> OwnedFd {
    let epoll = unsafe { OwnedFd::from_raw_fd(epoll_create1(0)) };
    let mut event = epoll_event { events: EPOLLIN as u32, u64: 0 };
    assert_eq!(unsafe { epoll_ctl(epoll.as_raw_fd(), EPOLL_CTL_ADD, fd, &mut event) }, 0, "{}", Errno::last());
    epoll
}

fn wait_on_epoll(epoll: &OwnedFd) -> c_int {
    unsafe { epoll_wait(epoll.as_raw_fd(), &mut mem::zeroed(), 1, -1) }
}

#[test]
fn polls_selects_and_epoll_waits() {
    run_in_child(|| {
        let ((idle, _idle_peer), (reader, writer)) = (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
        let (fds, epoll) = ([idle.as_raw_fd(), reader.as_raw_fd()], create_epoll(reader.as_raw_fd()));
        let wait = |index: usize| unsafe {
            let mut requests = fds.map(|fd| pollfd { fd, events: POLLIN, revents: 0 });
            let (mut set, mut mask): (fd_set, sigset_t) = mem::zeroed();
            fds.iter().for_each(|&fd| FD_SET(fd, &mut set));
            sigfillset(&mut mask);
            let timeout = timespec { tv_sec: 3600, tv_nsec: 0 };
            match index % 6 {
                0 => poll(requests.as_mut_ptr(), 2, -1),
                1 => ppoll(requests.as_mut_ptr(), 2, &timeout, &mask),
                2 => select(FD_SETSIZE as c_int, &mut set, null_mut(), null_mut(), null_mut()),
                3 => pselect(fds[1] + 1, &mut set, null_mut(), null_mut(), &timeout, ptr::null()),
                4 => wait_on_epoll(&epoll),
                _ => epoll_pwait(epoll.as_raw_fd(), &mut mem::zeroed(), 1, 3_600_000, &mask),
            }
        };
        assert_eq!(park_and_release(TASK_COUNT, wait, || writer.shutdown(Shutdown::Write).unwrap()), [1; TASK_COUNT]);
    });
}

/// As tokio's runtimes share a signal pipe. The kernel lets the netpoller register 500 of the instances.
#[test]
fn epoll_instances_that_share_one_file() {
    run_in_child(|| {
        const INSTANCE_COUNT: usize = 3000;
        if !support::has_descriptors(INSTANCE_COUNT as u64 + 100) {
            return;
        }
        let ((reader, mut writer), (idle, _idle_writer)) = (io::pipe().unwrap(), io::pipe().unwrap());
        let instances = Vec::from_iter((0..INSTANCE_COUNT).map(|_| create_epoll(reader.as_raw_fd())));
        let results = park_and_release(
            INSTANCE_COUNT,
            |index| wait_on_epoll(&instances[index]),
            || writer.write_all(b"1").unwrap(),
        );
        assert_eq!(results, [1; INSTANCE_COUNT]);

        // An instance that the netpoller has registered can still add the file.
        let epoll = create_epoll(idle.as_raw_fd());
        let mut event = epoll_event { events: EPOLLIN as u32, u64: 0 };
        let add_file =
            || assert_eq!(unsafe { epoll_ctl(epoll.as_raw_fd(), EPOLL_CTL_ADD, reader.as_raw_fd(), &mut event) }, 0);
        assert_eq!(park_one(|| wait_on_epoll(&epoll), add_file), 1);
    });
}

#[test]
fn waits_for_children() {
    run_in_child(|| {
        const CHILD_COUNT: usize = 120;
        let (reader, writer) = io::pipe().unwrap();
        let spawn =
            |_| Command::new("cat").stdin(reader.try_clone().unwrap()).stdout(Stdio::null()).spawn().unwrap().id();
        let pids = Vec::from_iter((0..CHILD_COUNT).map(spawn));
        // All but the last task for each child leave it a zombie.
        let wait = |index: usize| unsafe {
            let (pid, mut info, mut status) = (pids[index % CHILD_COUNT], mem::zeroed(), -1);
            let result = match index {
                CHILD_COUNT.. => waitid(P_PID, pid, &mut info, WEXITED | WNOWAIT),
                _ if index.is_multiple_of(3) => waitid(P_PID, pid, &mut info, WEXITED) + info.si_status(),
                _ if index % 3 == 1 => waitpid(pid as pid_t, &mut status, 0) - pid as pid_t + status,
                _ => wait4(pid as pid_t, &mut status, 0, &mut mem::zeroed()) - pid as pid_t + status,
            };
            result == 0 || index >= CHILD_COUNT && Errno::last() == Errno::ECHILD
        };
        if support::has_descriptors(2100) {
            assert_eq!(park_and_release(2000, wait, || drop(writer)), [true; 2000]);
        }
    });
}

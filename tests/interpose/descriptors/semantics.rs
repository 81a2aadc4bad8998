//! Calls that transfer their data in parts, or that a signal, a timeout or an option affects.

use super::*;
use crate::signals::{install_handler, set_flag, signal_main_task};
use crate::{MILLISECOND, count_parked_calls, run_in_child, run_in_task};
use std::fs::File;
use std::io::IoSlice;
use std::net::Shutdown;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

const LARGE_SIZE: usize = 16 << 20;

fn create_fifo(directory: &Path) -> PathBuf {
    let path = directory.join("fifo");
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    path
}

fn open_fifo_reader(path: &Path) -> File {
    let reader = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).unwrap();
    set_nonblocking(reader.as_raw_fd(), false);
    reader
}

fn check_whole_write(mut reader: impl Read + Send, mut writer: impl Write + Send) {
    let data = (0..=250).collect::<Vec<u8>>().repeat(LARGE_SIZE / 251);
    let buffers = [&data[..1000], &[], &data[1000..]].map(IoSlice::new);
    runtime::scope(|scope| {
        let writing = scope.spawn(move || writer.write_vectored(&buffers).unwrap());
        wait_until_parked(1);
        let mut received = Vec::new();
        run_in_task(|| reader.read_to_end(&mut received).unwrap());
        assert_eq!(writing.join().unwrap(), data.len());
        assert!(received == data);
    });
}

#[test]
fn one_write_transfers_all_its_bytes() {
    run_in_child(|| {
        let (tcp, unix, pipe) = (connect_pair(), UnixStream::pair().unwrap(), io::pipe().unwrap());
        check_whole_write(tcp.0, tcp.1);
        check_whole_write(unix.0, unix.1);
        check_whole_write(pipe.0, pipe.1);
        let directory = tempfile::tempdir().unwrap();
        let path = create_fifo(directory.path());
        check_whole_write(open_fifo_reader(&path), File::create(&path).unwrap());
    });
}

#[test]
fn write_that_fails_after_progress_returns_its_count_and_leaves_the_error() {
    run_in_child(|| {
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let (reader, writer) = connect_pair();
        let data = vec![0; 4 * LARGE_SIZE];
        let write = || Errno::result(unsafe { libc::write(writer.as_raw_fd(), data.as_ptr().cast(), data.len()) });
        assert!((1..data.len() as isize).contains(&park_one(write, || drop(reader)).unwrap()));
        assert_eq!(run_in_task(write), Err(Errno::ECONNRESET));

        let (reader, writer) = UnixStream::pair().unwrap();
        let write = || unsafe { libc::write(writer.as_raw_fd(), data.as_ptr().cast(), data.len()) };
        assert!(park_one(write, || reader.shutdown(Shutdown::Both).unwrap()) > 0);
    });
}

#[test]
fn control_data_is_sent_once() {
    run_in_child(|| {
        let (reader, writer) = UnixStream::pair().unwrap();
        let data = vec![0; 1 << 20];
        let send = || unsafe {
            let mut control = [0usize; 3];
            let mut header: libc::msghdr = mem::zeroed();
            let mut buffer = IoSlice::new(&data);
            (header.msg_iov, header.msg_iovlen) = ((&raw mut buffer).cast(), 1);
            (header.msg_control, header.msg_controllen) = (control.as_mut_ptr().cast(), size_of_val(&control));
            let rights = libc::CMSG_FIRSTHDR(&header);
            *rights = libc::cmsghdr {
                cmsg_len: libc::CMSG_LEN(4) as _,
                cmsg_level: libc::SOL_SOCKET,
                cmsg_type: libc::SCM_RIGHTS,
            };
            libc::sendmsg(writer.as_raw_fd(), &header, 0)
        };
        let receive_all = || {
            let (mut byte_count, mut control_count) = (0, 0);
            while byte_count < data.len() {
                let mut buffer = [mem::MaybeUninit::uninit(); 65536];
                let buffers = &mut [socket2::MaybeUninitSlice::new(&mut buffer)];
                let mut control = [mem::MaybeUninit::uninit(); 64];
                let mut header = socket2::MsgHdrMut::new().with_buffers(buffers).with_control(&mut control);
                byte_count += socket2::SockRef::from(&reader).recvmsg(&mut header, 0).unwrap();
                control_count += usize::from(header.control_len() != 0);
            }
            assert_eq!(control_count, 1);
        };
        assert_eq!(park_one(send, receive_all), 1 << 20);
    });
}

#[test]
fn timeouts_are_not_early_and_leave_the_flags_unchanged() {
    run_in_child(|| {
        let timeout = 40 * MILLISECOND;
        let check = |fd: RawFd, expected: Errno, call: &(dyn Fn() -> io::Result<()> + Sync)| {
            let start = Instant::now();
            assert_eq!(count_parked_calls(|| assert_eq!(call().map_err(get_errno), Err(expected))), 1);
            assert!(start.elapsed() >= timeout);
            assert_eq!(unsafe { libc::fcntl(fd, libc::F_GETFL) } & libc::O_NONBLOCK, 0);
        };
        let (idle_listener, (full_listener, _queued)) = (create_listener(), create_full_listener());
        socket2::SockRef::from(&idle_listener).set_read_timeout(Some(timeout)).unwrap();
        check(idle_listener.as_raw_fd(), Errno::EAGAIN, &|| idle_listener.accept().map(drop));
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        socket.set_write_timeout(Some(timeout)).unwrap();
        for expected in [Errno::EINPROGRESS, Errno::EALREADY] {
            check(socket.as_raw_fd(), expected, &|| socket.connect(&full_listener.local_addr().unwrap().into()));
        }
    });
}

#[test]
fn receive_waits_for_all_bytes_or_for_the_low_water_mark() {
    run_in_child(|| {
        let (reader, mut writer) = connect_pair();
        let receive = |flags| unsafe { libc::recv(reader.as_raw_fd(), [0u8; 8].as_mut_ptr().cast(), 8, flags) };
        writer.write_all(b"123").unwrap();
        assert_eq!(park_one(|| receive(libc::MSG_WAITALL), || writer.write_all(b"45678").unwrap()), 8);

        assert_eq!(
            unsafe {
                libc::setsockopt(reader.as_raw_fd(), libc::SOL_SOCKET, libc::SO_RCVLOWAT, (&4 as *const i32).cast(), 4)
            },
            0
        );
        reader.set_read_timeout(Some(40 * MILLISECOND)).unwrap();
        writer.write_all(b"1").unwrap();
        let start = Instant::now();
        assert_eq!(run_in_task(|| receive(0)), 1);
        assert!(start.elapsed() >= 30 * MILLISECOND);
    });
}

#[test]
fn shutdown_ends_a_datagram_receive() {
    run_in_child(|| {
        let (socket, _peer) = UnixDatagram::pair().unwrap();
        assert_eq!(
            park_one(|| socket.recv(&mut [0]).unwrap(), || socket.shutdown(std::net::Shutdown::Read).unwrap()),
            0
        );
    });
}

#[test]
fn unconnected_unix_datagram_send_resumes() {
    run_in_child(|| {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("socket");
        let receiver = UnixDatagram::bind(&path).unwrap();
        // Each message has its own sender, so that only the receiver's queue is full.
        let send = |is_nonblocking: bool| {
            let sender = UnixDatagram::unbound().unwrap();
            sender.set_nonblocking(is_nonblocking).unwrap();
            sender.send_to(b"1", &path).map_err(get_errno)
        };
        while send(true).is_ok() {}
        assert_eq!(park_one(|| send(false), || _ = receiver.recv(&mut [0]).unwrap()), Ok(1));
    });
}

#[test]
fn shutdown_of_one_direction_fails_a_write_on_a_full_unix_socket() {
    run_in_child(|| {
        let (own, peer) = (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
        let datagram = socket2::Socket::pair(socket2::Domain::UNIX, socket2::Type::DGRAM, None).unwrap();
        let (net_own, net_peer) =
            (runtime::net::UnixStream::pair().unwrap(), runtime::net::UnixStream::pair().unwrap());
        fill(&own.0, own.0.as_raw_fd());
        fill(&peer.0, peer.0.as_raw_fd());
        fill(&datagram.0, datagram.0.as_raw_fd());
        let data = vec![0; LARGE_SIZE];
        let writes: [&(dyn Fn() -> io::Result<()> + Sync); _] = [
            &|| (&own.0).write_all(b"1"),
            &|| (&peer.0).write_all(b"1"),
            &|| (&datagram.0).write_all(b"1"),
            &|| (&net_own.0).write_all(&data),
            &|| (&net_peer.0).write_all(&data),
        ];
        let shut_down = || {
            own.0.shutdown(Shutdown::Write).unwrap();
            peer.1.shutdown(Shutdown::Read).unwrap();
            datagram.0.shutdown(Shutdown::Write).unwrap();
            net_own.0.shutdown(Shutdown::Write).unwrap();
            net_peer.1.shutdown(Shutdown::Read).unwrap();
        };
        let results = park_and_release(writes.len(), |index| writes[index]().map_err(get_errno), shut_down);
        assert_eq!(results, [Err(Errno::EPIPE); 5]);
    });
}

#[test]
fn connect_reports_why_its_handshake_ended_and_can_be_repeated() {
    run_in_child(|| {
        let (full_listener, _queued) = create_full_listener();
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        let address = full_listener.local_addr().unwrap();
        let connect = |address: std::net::SocketAddr| socket.connect(&address.into()).map_err(get_errno);
        assert_eq!(park_one(|| connect(address), || socket.shutdown(Shutdown::Both).unwrap()), Err(Errno::ECONNRESET));

        let (listener, (not_listening, _peer)) = (create_listener(), connect_pair());
        assert_eq!(run_in_task(|| connect(not_listening.local_addr().unwrap())), Err(Errno::ECONNREFUSED));
        assert_eq!(run_in_task(|| connect(listener.local_addr().unwrap())), Ok(()));
    });
}

#[test]
fn call_that_cannot_succeed_fails_without_waiting() {
    run_in_child(|| {
        let directory = tempfile::tempdir().unwrap();
        let path = create_fifo(directory.path());
        let parked_count = count_parked_calls(|| {
            let mut reader = open_fifo_reader(&path);
            assert_eq!(reader.read(&mut [0]).unwrap(), 0, "the FIFO has never had a writer");
            let writer = File::create(&path).unwrap();
            assert_eq!(read_byte(&writer), Err(Errno::EBADF));
            assert_eq!(reader.write(b"1").map_err(get_errno), Err(Errno::EBADF));
            let (stream, _peer) = connect_pair();
            assert_eq!(socket2::SockRef::from(&stream).accept().map(drop).map_err(get_errno), Err(Errno::EINVAL));
        });
        // On loopback, the `connect` or the `accept` rarely has to wait.
        assert!(parked_count <= 2);
    });
}

#[test]
fn signal_interrupts_the_main_tasks_call_as_the_kernel_would() {
    run_in_child(|| {
        let ((reader, mut writer), listener) = (connect_pair(), create_listener());
        install_handler(libc::SIGINT, set_flag, 0);
        assert_eq!(signal_main_task(1, || read_byte(&reader), || ()), Err(Errno::EINTR));
        let accept = || socket2::SockRef::from(&listener).accept_raw().map(drop).map_err(get_errno);
        assert_eq!(signal_main_task(1, accept, || ()), Err(Errno::EINTR));

        install_handler(libc::SIGINT, set_flag, libc::SA_RESTART);
        assert_eq!(signal_main_task(1, || poll_one(reader.as_raw_fd(), libc::POLLIN, -1), || ()), Err(Errno::EINTR));
        let write_later = || {
            thread::sleep(50 * MILLISECOND);
            writer.write_all(&[7]).unwrap();
        };
        assert_eq!(signal_main_task(1, || read_byte(&reader), write_later), Ok(7));
        reader.set_read_timeout(Some(LONG_TIMEOUT)).unwrap();
        assert_eq!(signal_main_task(1, || read_byte(&reader), || ()), Err(Errno::EINTR));
        assert!(signal_main_task(1, || writer.write(&vec![0; 4 * LARGE_SIZE]).unwrap(), || ()) < 4 * LARGE_SIZE);
    });
}

#[test]
fn wait_reports_the_stop_of_a_traced_child() {
    run_in_child(|| {
        let mut command = process::Command::new("sh");
        // `exec` stops the child once, and its own signal a second time.
        command.args(["-c", "sleep 0.2; kill -USR1 $$"]);
        unsafe { command.pre_exec(|| Ok(_ = libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0))) };
        let pid = command.spawn().unwrap().id() as libc::pid_t;
        let wait_until_stopped = || {
            let mut status = 0;
            assert_eq!(unsafe { libc::waitpid(pid, &mut status, 0) }, pid);
            libc::WIFSTOPPED(status)
        };
        if !wait_until_stopped() {
            return support::skip("ptrace is not available");
        }
        assert_eq!(unsafe { libc::ptrace(libc::PTRACE_CONT, pid, 0, 0) }, 0);
        assert!(run_in_task(wait_until_stopped));
        assert_eq!(unsafe { libc::kill(pid, libc::SIGKILL) }, 0);
        assert!(!wait_until_stopped());
    });
}

#[test]
fn dump_shows_what_each_call_waits_for() {
    run_in_child(|| {
        let ((reader, writer), (_idle, full)) = (io::pipe().unwrap(), UnixStream::pair().unwrap());
        fill(&full, full.as_raw_fd());
        let wait = |index: usize| match index {
            0 => _ = (&reader).read(&mut [0]),
            1 => _ = (&full).write(b"1"),
            2 => _ = poll_one(reader.as_raw_fd(), libc::POLLIN, -1),
            _ => _ = process::Command::new("cat").stdin(reader.try_clone().unwrap()).status().unwrap(),
        };
        park_and_release(4, wait, || {
            for reason in ["I/O read", "I/O write", "poll", "child process"] {
                support::wait_until(reason, || runtime::dump().to_string().contains(&format!("[waiting: {reason}")));
            }
            drop(writer);
            full.shutdown(std::net::Shutdown::Both).unwrap();
        });
    });
}

/// As when a child writes and exits, and `SIGCHLD` has a handler.
#[test]
fn result_that_precedes_a_signal_is_returned_instead_of_eintr() {
    crate::create_child(1).run(|| {
        // The one worker blocks below, so the signal ends the wait before the event is polled.
        runtime::set_max_threads(1);
        install_handler(libc::SIGUSR1, set_flag, 0);
        let calls: [fn(&UnixStream) -> _; 2] =
            [|reader| read_byte(reader).map(drop), |reader| poll_one(reader.as_raw_fd(), libc::POLLIN, -1).map(drop)];
        for call in calls {
            let (reader, mut writer) = UnixStream::pair().unwrap();
            let result = runtime::run(|| {
                runtime::go(move || {
                    let _lock = runtime::lock_os_thread();
                    writer.write_all(&[7]).unwrap();
                    assert_eq!(unsafe { libc::raise(libc::SIGUSR1) }, 0);
                    thread::sleep(100 * MILLISECOND);
                });
                call(&reader)
            });
            assert_eq!(result, Ok(()));
        }
    });
}

/// The first `poll` after such a file's event resets it, so no epoll instance of the runtime may watch the file.
#[test]
fn wait_for_an_event_that_polling_consumes_does_not_park() {
    run_in_child(|| {
        let (mounts, (socket, _peer)) = (File::open("/proc/self/mounts").unwrap(), connect_pair());
        let count_parked_polls = |fd: RawFd| count_parked_calls(|| assert_eq!(poll_one(fd, libc::POLLPRI, 100), Ok(0)));
        assert_eq!([mounts.as_raw_fd(), socket.as_raw_fd()].map(count_parked_polls), [0, 1]);

        let epoll_fd = unsafe { libc::epoll_create1(0) };
        let count_parked_waits = |fd: RawFd| {
            let mut event = libc::epoll_event { events: libc::EPOLLPRI as u32, u64: 0 };
            assert_eq!(unsafe { libc::epoll_ctl(epoll_fd, libc::EPOLL_CTL_ADD, fd, &mut event) }, 0);
            count_parked_calls(|| assert_eq!(unsafe { libc::epoll_wait(epoll_fd, &mut event, 1, 100) }, 0))
        };
        assert_eq!([socket.as_raw_fd(), mounts.as_raw_fd()].map(count_parked_waits), [1, 0]);
        // The netpoller has released the instance, whose `fdinfo` line would otherwise be in a shard's.
        let is_registered = std::fs::read_dir("/proc/self/fdinfo").unwrap().any(|entry| {
            let info = std::fs::read_to_string(entry.unwrap().path()).unwrap_or_default();
            info.contains(&format!("tfd: {epoll_fd:8} "))
        });
        assert!(!is_registered);
    });
}

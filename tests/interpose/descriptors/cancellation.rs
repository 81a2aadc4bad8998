//! `Context::cancel_io`.

use super::*;
use crate::{MILLISECOND, run_in_child, run_in_task};
use runtime::context::Context;
use std::os::unix::net::UnixStream;
use std::panic;

const CANCELLED: Result<(), Errno> = Err(Errno::ECANCELED);

#[test]
fn context_ends_each_kind_of_wait() {
    run_in_child(|| {
        let ((reader, _writer), (_idle, full)) = (connect_pair(), UnixStream::pair().unwrap());
        let ((pipe_reader, _pipe_writer), (_idle_pipe, full_pipe)) = (io::pipe().unwrap(), io::pipe().unwrap());
        let (net_reader, net_writer) = runtime::net::UnixStream::pair().unwrap();
        let (idle_listener, (full_listener, _queued)) = (create_listener(), create_full_listener());
        let (address, net_listener) =
            (full_listener.local_addr().unwrap(), runtime::net::TcpListener::bind("127.0.0.1:0").unwrap());
        fill(&full, full.as_raw_fd());
        fill(&full_pipe, full_pipe.as_raw_fd());
        let calls: [&(dyn Fn() -> io::Result<()> + Sync); _] = [
            &|| (&reader).read_exact(&mut [0]),
            &|| (&full).write_all(b"1"),
            &|| (&pipe_reader).read_exact(&mut [0]),
            &|| (&full_pipe).write_all(b"1"),
            &|| idle_listener.accept().map(drop),
            &|| TcpStream::connect(address).map(drop),
            &|| TcpStream::connect_timeout(&address, LONG_TIMEOUT).map(drop),
            &|| (&net_writer).read_exact(&mut [0]),
            &|| (&net_writer).write_all(&vec![0; 4 << 20]),
            &|| net_listener.accept().map(drop),
            &|| runtime::net::TcpStream::connect(address).map(drop),
            &|| runtime::net::TcpStream::connect(&[address, address][..]).map(drop),
        ];
        for (index, call) in calls.iter().enumerate() {
            let context = Context::background().with_cancel();
            // The second call of each kind may wait behind the first.
            let results = runtime::scope(|scope| {
                let tasks = [(); 2].map(|()| scope.spawn(|| context.cancel_io(call).map_err(get_errno)));
                support::wait_until("the calls wait", || runtime::metrics().waiting >= 2);
                context.cancel();
                tasks.map(|task| task.join().unwrap())
            });
            assert_eq!(results, [CANCELLED; 2], "call {index}");
        }
        drop(net_reader);
    });
}

#[test]
fn call_that_need_not_wait_succeeds() {
    run_in_child(|| {
        let context = Context::background().with_timeout(Duration::ZERO);
        let ((reader, mut writer), (net_reader, mut net_writer)) =
            (connect_pair(), runtime::net::UnixStream::pair().unwrap());
        run_in_task(|| {
            context.cancel_io(|| writer.write_all(&[7]).and_then(|()| net_writer.write_all(&[8]))).unwrap();
            poll_one(reader.as_raw_fd(), libc::POLLIN, -1).unwrap();
            context.cancel_io(|| {
                assert_eq!([read_byte(&reader), read_byte(&net_reader)], [Ok(7), Ok(8)]);
                assert_eq!([read_byte(&reader), read_byte(&net_reader)], [Err(Errno::ECANCELED); 2]);
                reader.set_nonblocking(true).unwrap();
                assert_eq!(read_byte(&reader), Err(Errno::EAGAIN));
                assert_eq!(poll_one(-1, 0, 1), Ok(0), "a sleep is not cancelled");
            });
        });
    });
}

#[test]
fn scopes_nest_and_end_with_a_panic() {
    run_in_child(|| {
        let (reader, mut writer) = connect_pair();
        for cancelled_index in 0..3 {
            let contexts = [(); 3].map(|()| Context::background().with_cancel());
            let [outer, middle, inner] = &contexts;
            let wait = || outer.cancel_io(|| middle.cancel_io(|| inner.cancel_io(|| read_byte(&reader).map(drop))));
            assert_eq!(park_one(wait, || contexts[cancelled_index].cancel()), CANCELLED);
        }
        let (live, done) = (Context::background().with_cancel(), Context::background().with_timeout(Duration::ZERO));
        let wait = || {
            live.cancel_io(|| {
                panic::catch_unwind(|| done.cancel_io(|| panic::resume_unwind(Box::new(())))).unwrap_err();
                read_byte(&reader)
            })
        };
        assert_eq!(park_one(wait, || writer.write_all(&[7]).unwrap()), Ok(7));
    });
}

#[test]
fn context_ends_only_its_own_tasks_wait() {
    run_in_child(|| {
        let ((reader, mut writer), context) = (connect_pair(), Context::background().with_cancel());
        let wait =
            |index: usize| if index == 0 { context.cancel_io(|| read_byte(&reader)) } else { read_byte(&reader) };
        let release = || {
            context.cancel();
            // A cancelled call still takes data that has arrived.
            support::wait_until("the cancelled task has ended", || runtime::metrics().tasks == 1);
            wait_until_parked(1);
            writer.write_all(&[7]).unwrap();
        };
        assert_eq!(park_and_release(2, wait, release), [Err(Errno::ECANCELED), Ok(7)]);
    });
}

#[test]
fn deadline_ends_the_wait_of_a_caller_that_keeps_its_thread() {
    run_in_child(|| {
        let (reader, _writer) = connect_pair();
        let read = || Context::background().with_timeout(10 * MILLISECOND).cancel_io(|| read_byte(&reader).map(drop));
        assert_eq!(read(), CANCELLED);
        run_in_task(|| {
            let _lock = runtime::lock_os_thread();
            assert_eq!(read(), CANCELLED);
        });
        run_in_task(|| {
            let mut mutex = libc::PTHREAD_MUTEX_INITIALIZER;
            assert_eq!(unsafe { libc::pthread_mutex_lock(&mut mutex) }, 0);
            assert_eq!(read(), CANCELLED);
        });
    });
}

#[test]
fn context_does_not_end_writes_to_stdout_and_stderr() {
    run_in_child(|| {
        let context = Context::background().with_timeout(Duration::ZERO);
        for fd in [libc::STDOUT_FILENO, libc::STDERR_FILENO] {
            let (mut reader, writer) = io::pipe().unwrap();
            let byte_count = fill(&writer, writer.as_raw_fd());
            let original = unsafe { libc::dup(fd) };
            assert_eq!(unsafe { libc::dup2(writer.as_raw_fd(), fd) }, fd);
            let written_count = runtime::scope(|scope| {
                let task = scope.spawn(|| context.cancel_io(|| unsafe { libc::write(fd, c"7".as_ptr().cast(), 1) }));
                _ = support::holds_within(LONG_TIMEOUT, || task.is_finished() || runtime::metrics().waiting == 1);
                reader.read_exact(&mut vec![0; byte_count]).unwrap();
                task.join().unwrap()
            });
            assert_eq!(unsafe { libc::dup2(original, fd) }, fd);
            assert_eq!(written_count, 1, "descriptor {fd}");
        }
    });
}

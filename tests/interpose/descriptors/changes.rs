//! Descriptors that are closed, replaced or reconfigured, during a wait or between two.

use super::*;
use crate::signals::install_handler;
use crate::{MILLISECOND, count_parked_calls, create_child, run_in_child, run_in_task};
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::Instant;

fn borrow_file(fd: RawFd) -> ManuallyDrop<File> {
    ManuallyDrop::new(unsafe { File::from_raw_fd(fd) })
}

/// `dup3` that no hook sees.
fn replace_unobserved(old_fd: RawFd, new_fd: RawFd) {
    assert_eq!(unsafe { libc::syscall(libc::SYS_dup3, old_fd, new_fd, 0) }, libc::c_long::from(new_fd));
}

/// Makes short waits and short reads on `reader`, so that its next read defers its checks and omits its first attempt.
fn exchange_messages(mut reader: &TcpStream, mut writer: &TcpStream) {
    runtime::scope(|scope| {
        scope.spawn(move || (0..101).for_each(|_| writer.write_all(&[read_byte(writer).unwrap()]).unwrap()));
        scope.spawn(move || {
            for _ in 0..101 {
                reader.write_all(b"1").unwrap();
                assert_eq!(reader.read(&mut [0; 8]).unwrap(), 1);
            }
        });
    });
}

#[test]
fn waiter_fails_and_leaves_the_next_files_data() {
    run_in_child(|| {
        let replacers: [fn(RawFd, RawFd); 4] = [
            |old_fd, new_fd| _ = unsafe { libc::dup2(old_fd, new_fd) },
            |old_fd, new_fd| _ = unsafe { libc::dup3(old_fd, new_fd, libc::O_CLOEXEC) },
            |old_fd, new_fd| _ = (unsafe { libc::close(new_fd) }, replace_unobserved(old_fd, new_fd)),
            |old_fd, new_fd| {
                _ = (unsafe { libc::close_range(new_fd as _, new_fd as _, 0) }, replace_unobserved(old_fd, new_fd))
            },
        ];
        for replace in replacers {
            let ((reader, _writer), (next_reader, mut next_writer)) = (connect_pair(), UnixStream::pair().unwrap());
            next_writer.write_all(&[7]).unwrap();
            let results =
                park_and_release(3, |_| read_byte(&reader), || replace(next_reader.as_raw_fd(), reader.as_raw_fd()));
            assert_eq!(results, [Err(Errno::EBADF); 3]);
            assert_eq!(run_in_task(|| read_byte(&reader)), Ok(7));
        }
    });
}

#[test]
fn close_fails_every_acceptor() {
    run_in_child(|| {
        let fd = create_listener().into_raw_fd();
        let accept = |_| Errno::result(unsafe { libc::accept(fd, std::ptr::null_mut(), std::ptr::null_mut()) });
        assert_eq!(park_and_release(3, accept, || _ = unsafe { libc::close(fd) }), [Err(Errno::EBADF); 3]);
    });
}

#[test]
fn close_in_a_signal_handler_wakes_the_waiter() {
    static FD: AtomicI32 = AtomicI32::new(0);
    extern "C" fn close_descriptor() {
        unsafe { libc::close(FD.load(SeqCst)) };
    }
    run_in_child(|| {
        let (reader, _writer) = io::pipe().unwrap();
        FD.store(reader.into_raw_fd(), SeqCst);
        install_handler(libc::SIGUSR1, close_descriptor, 0);
        let result =
            park_one(|| read_byte(&*borrow_file(FD.load(SeqCst))), || _ = unsafe { libc::raise(libc::SIGUSR1) });
        assert_eq!(result, Err(Errno::EBADF));
    });
}

#[test]
fn failed_dup2_and_close_in_a_child_leave_the_waiter_parked() {
    extern "C" fn close_in_child(fd: *mut libc::c_void) -> libc::c_int {
        unsafe { libc::close(fd.addr() as RawFd) }
    }
    run_in_child(|| {
        let (reader, mut writer) = connect_pair();
        let fd = reader.as_raw_fd();
        let release = || unsafe {
            assert_eq!((libc::dup2(-1, fd), libc::dup2(fd, fd), libc::dup3(fd, fd, 0)), (-1, fd, -1));
            // As `vfork` does.
            let mut stack = vec![0u128; 1 << 14];
            let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
            let pid = libc::clone(close_in_child, stack.as_mut_ptr_range().end.cast(), flags, fd as usize as *mut _);
            assert_eq!(libc::waitpid(pid, std::ptr::null_mut(), 0), pid);
            writer.write_all(&[7]).unwrap();
        };
        assert_eq!(park_one(|| read_byte(&reader), release), Ok(7));
    });
}

#[test]
fn settings_changed_through_a_duplicate_apply() {
    create_child(1).run(|| {
        let (reader, writer) = connect_pair();
        let duplicate = reader.try_clone().unwrap();
        exchange_messages(&reader, &writer);
        duplicate.set_read_timeout(Some(40 * MILLISECOND)).unwrap();
        let start = Instant::now();
        assert_eq!(run_in_task(|| read_byte(&reader)), Err(Errno::EAGAIN));
        assert!(start.elapsed() >= 40 * MILLISECOND);

        duplicate.set_read_timeout(None).unwrap();
        exchange_messages(&reader, &writer);
        duplicate.set_nonblocking(true).unwrap();
        assert_eq!(run_in_task(|| read_byte(&reader)), Err(Errno::EAGAIN));

        // Only the first such change delays a call.
        duplicate.set_nonblocking(false).unwrap();
        exchange_messages(&reader, &writer);
        duplicate.set_nonblocking(true).unwrap();
        let parked_count =
            count_parked_calls(|| (0..5).for_each(|_| assert_eq!(read_byte(&reader), Err(Errno::EAGAIN))));
        assert!(parked_count <= 1, "{parked_count} calls parked");
    });
}

#[test]
fn nonblocking_mode_set_on_the_same_number_applies_at_once() {
    create_child(1).run(|| {
        let setters: [fn(RawFd); 2] =
            [|fd| set_nonblocking(fd, true), |fd| _ = unsafe { libc::fcntl(fd, libc::F_SETFL, libc::O_NONBLOCK) }];
        for set in setters {
            let (reader, writer) = connect_pair();
            exchange_messages(&reader, &writer);
            set(reader.as_raw_fd());
            assert_eq!(count_parked_calls(|| assert_eq!(read_byte(&reader), Err(Errno::EAGAIN))), 0);
        }
    });
}

#[test]
fn file_replaced_by_a_raw_call_is_registered_again() {
    create_child(1).run(|| {
        let ((reader, writer), (next_reader, mut next_writer)) = (connect_pair(), connect_pair());
        for is_data_waiting in [true, false] {
            let original = reader.try_clone().unwrap();
            exchange_messages(&reader, &writer);
            replace_unobserved(next_reader.as_raw_fd(), reader.as_raw_fd());
            if is_data_waiting {
                next_writer.write_all(&[7]).unwrap();
                assert_eq!(run_in_task(|| read_byte(&reader)), Ok(7));
            } else {
                assert_eq!(park_one(|| read_byte(&reader), || next_writer.write_all(&[8]).unwrap()), Ok(8));
            }
            replace_unobserved(original.as_raw_fd(), reader.as_raw_fd());
        }
    });
}

#[test]
fn wrong_kind_hint_changes_no_result() {
    run_in_child(|| {
        let (socket, pipe) = (UnixStream::pair().unwrap(), io::pipe().unwrap());
        run_in_task(|| {
            for fd in [socket.0.as_raw_fd(), pipe.1.as_raw_fd()] {
                let file = tempfile::tempfile().unwrap();
                borrow_file(fd).write_all(b"1").unwrap();
                replace_unobserved(file.as_raw_fd(), fd);
                assert_eq!(borrow_file(fd).write(&[7; 100_000]).unwrap(), 100_000);
                assert_eq!(unsafe { libc::lseek(fd, 0, libc::SEEK_SET) }, 0);
                assert_eq!(borrow_file(fd).read(&mut [0; 200_000]).unwrap(), 100_000);
            }
        });
        // The hint of a regular file expires.
        let (reader, mut writer) = io::pipe().unwrap();
        replace_unobserved(reader.as_raw_fd(), socket.0.as_raw_fd());
        thread::sleep(150 * MILLISECOND);
        assert_eq!(
            park_one(|| read_byte(&*borrow_file(socket.0.as_raw_fd())), || writer.write_all(&[7]).unwrap()),
            Ok(7)
        );
    });
}

/// With one P there is one shard, in which a number has one registration.
#[test]
fn net_and_a_hook_wait_on_the_same_number() {
    create_child(1).run(|| {
        for is_net_first in [true, false] {
            let (reader, mut writer) = runtime::net::UnixStream::pair().unwrap();
            let poll = || poll_one(reader.as_raw_fd(), libc::POLLIN, -1).map(drop);
            let read = || read_byte(&reader).map(drop);
            let mut write = || writer.write_all(b"1").unwrap();
            assert_eq!(
                park_one(|| if is_net_first { read() } else { poll().and_then(|()| read()) }, &mut write),
                Ok(())
            );
            let wait = |index: usize| if index == 0 { poll() } else { read() };
            assert_eq!(park_and_release(2, wait, || (0..2).for_each(|_| write())), [Ok(()); 2]);
        }
    });
}

#[test]
fn number_that_net_takes_over_is_not_mistaken_for_registered() {
    create_child(1).run(|| {
        let ((reader, mut writer), (next_reader, mut next_writer)) =
            (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
        park_one(|| read_byte(&reader), || writer.write_all(b"1").unwrap()).unwrap();
        replace_unobserved(next_reader.as_raw_fd(), reader.as_raw_fd());
        let reader = unsafe { runtime::net::UnixStream::from_raw_fd(reader.into_raw_fd()) };
        park_one(|| read_byte(&reader), || next_writer.write_all(b"1").unwrap()).unwrap();
        let events =
            park_one(|| poll_one(reader.as_raw_fd(), libc::POLLIN, -1), || next_writer.write_all(b"1").unwrap());
        assert_eq!(events, Ok(libc::POLLIN));
    });
}

//! `Pollable` on each kind of descriptor.

use crate::*;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::eventfd::EventFd;
use runtime::io::Pollable;
use std::io::Seek;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::sync::Arc;

fn is_nonblocking(fd: impl AsFd) -> bool {
    OFlag::from_bits_retain(fcntl(fd, FcntlArg::F_GETFL).unwrap()).contains(OFlag::O_NONBLOCK)
}

#[test]
fn child_pipes_transfer_more_than_their_capacity() {
    run_on_thread_and_task(|| {
        let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let input = Arc::new(Pollable::new(cat.stdin.take().unwrap()).unwrap());
        let (writing, mut output) = (input.clone(), Pollable::new(cat.stdout.take().unwrap()).unwrap());
        runtime::go(move || {
            (&*writing).write_all(&generate_pattern(1 << 20)).unwrap();
            writing.close().unwrap();
        });
        let mut received = Vec::new();
        output.read_to_end(&mut received).unwrap();
        assert!(received == generate_pattern(1 << 20) && cat.wait().unwrap().success());
        assert_closed((&*input).write(b"x"));
    });
}

#[test]
fn waits_end_by_deadline_by_close_and_with_the_other_end() {
    run_on_thread_and_task(|| {
        let (reader, _writer) = io::pipe().unwrap();
        let reader = Arc::new(Pollable::new(reader).unwrap());
        reader.set_deadline(Some(Instant::now() + SHORT_DELAY)).unwrap();
        assert_eq!(get_error_kind((&*reader).read(&mut [0])), ErrorKind::TimedOut);
        reader.set_deadline(None).unwrap();
        let reading = reader.clone();
        let call = spawn_until_blocked(move || (&*reading).read(&mut [0]));
        reader.close().unwrap();
        assert_closed(call.join().unwrap());

        let (reader, writer) = io::pipe().unwrap();
        let call = spawn_until_blocked(move || Pollable::new(writer)?.write_all(&vec![0; 1 << 20]));
        drop(reader);
        assert_eq!(get_error_kind(call.join().unwrap()), ErrorKind::BrokenPipe);
    });
}

#[runtime::test(timeout = "60s")]
fn blocking_mode_is_restored() {
    let (reader, _writer) = io::pipe().unwrap();
    let wrapped = Pollable::new(&reader).unwrap();
    drop(Pollable::new(&reader).unwrap());
    assert!(is_nonblocking(&reader), "an inner wrapper undid the outer one's mode");
    drop(wrapped);
    assert!(!is_nonblocking(&reader));
    assert!(!is_nonblocking(Pollable::new(reader).unwrap().into_inner().unwrap()));
}

#[test]
fn terminal_keeps_its_mode_and_still_obeys_deadlines() {
    run_on_thread_and_task(|| {
        let pty = nix::pty::openpty(None, None).unwrap();
        let (master, mut terminal) = (Pollable::new(pty.master).unwrap(), Pollable::new(pty.slave).unwrap());
        assert!(!is_nonblocking(&terminal));
        terminal.set_deadline(Some(Instant::now() + SHORT_DELAY)).unwrap();
        assert_eq!(get_error_kind(terminal.read(&mut [0])), ErrorKind::TimedOut);
        terminal.set_deadline(None).unwrap();
        let reader = spawn_until_blocked(move || terminal.read(&mut [0; 16]).unwrap());
        (&master).write_all(b"typed\n").unwrap();
        assert_eq!(reader.join().unwrap(), 6);
    });
}

#[test]
fn files_that_cannot_be_polled_are_read_and_written() {
    run_on_thread_and_task(|| {
        let mut file = Pollable::new(tempfile::tempfile().unwrap()).unwrap();
        assert_eq!(file.write(&generate_pattern(100_000)).unwrap(), 100_000);
        file.get_ref().unwrap().rewind().unwrap();
        let mut contents = Vec::new();
        file.read_to_end(&mut contents).unwrap();
        assert!(contents == generate_pattern(100_000));
        assert_eq!(io::read_to_string(Pollable::new(std::fs::File::open("/dev/null").unwrap()).unwrap()).unwrap(), "");
        assert_eq!(io::read_to_string(Pollable::new(io::stdin()).unwrap()).unwrap(), "");
    });
}

#[test]
fn two_wrappers_of_one_descriptor_both_wake() {
    run_on_thread_and_task(|| {
        let counter = Arc::new(EventFd::from_flags(nix::sys::eventfd::EfdFlags::EFD_SEMAPHORE).unwrap());
        let waiters = [(); 2].map(|()| {
            let wrapped = Pollable::new(counter.clone()).unwrap();
            spawn_until_blocked(move || wrapped.read_with(|counter| Ok(counter.read()?)).unwrap())
        });
        counter.write(2).unwrap();
        assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [1, 1]);
    });
}

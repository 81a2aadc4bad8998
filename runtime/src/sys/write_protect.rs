//! Write protection in the page tables, through `userfaultfd`. Unlike `mprotect`, it splits no mapping.
//!
//! A write to a protected page raises `SIGBUS`, or fails with `EFAULT` in a system call, so nothing reads the descriptor.
//! It needs Linux 5.11, and no privilege.

use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::{process, ptr};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::stat::fstat;

use super::{memory, syscall};

const USER_MODE_ONLY: usize = 1;
const API_VERSION: usize = 0xAA;
const FEATURE_SIGBUS: usize = 1 << 7;
const REGISTER_MODE_WRITE_PROTECT: usize = 2;
const ZEROPAGE_MODE_DONT_WAKE: usize = 1;
const MODE_WRITE_PROTECT: usize = 1;

/// The numbers of the `UFFDIO_*` requests.
#[derive(Clone, Copy)]
enum Request {
    Register = 0x00,
    ZeroPage = 0x04,
    WriteProtect = 0x06,
    Api = 0x3F,
}

/// The device and the inode.
type FileId = (libc::dev_t, libc::ino_t);

fn read_file_id(fd: &OwnedFd) -> Result<FileId, Errno> {
    fstat(fd).map(|status| (status.st_dev, status.st_ino))
}

/// Dropping it ends the protection of every page. A forked child inherits no protection.
pub(crate) struct WriteProtector {
    fd: OwnedFd,
    file_id: FileId,
    process_id: u32,
}

impl WriteProtector {
    pub(crate) fn open() -> Result<WriteProtector, Errno> {
        // SAFETY: the call takes no pointer.
        let fd = unsafe { syscall::call(libc::SYS_userfaultfd, [libc::O_CLOEXEC as usize | USER_MODE_ONLY]) }?;
        // SAFETY: the descriptor is new.
        let original = unsafe { OwnedFd::from_raw_fd(fd as RawFd) };
        // If a standard stream is closed, `original` has its number, and a later redirection would replace it.
        let duplicate = fcntl(&original, FcntlArg::F_DUPFD_CLOEXEC(libc::STDERR_FILENO + 1))?;
        // SAFETY: the descriptor is new.
        let fd = unsafe { OwnedFd::from_raw_fd(duplicate) };
        let protector = WriteProtector { file_id: read_file_id(&fd)?, fd, process_id: process::id() };
        // SAFETY: the request affects no memory.
        unsafe { protector.send(Request::Api, [API_VERSION, FEATURE_SIGBUS, 0]) }?;
        Ok(protector)
    }

    /// Whether other code has closed or replaced the descriptor, which ends the protection of every page.
    pub(crate) fn was_closed(&self) -> bool {
        match read_file_id(&self.fd) {
            Ok(file_id) => file_id != self.file_id,
            Err(errno) => errno == Errno::EBADF,
        }
    }

    /// Allows [`protect`](Self::protect) within `pages`, a reservation, until it is unmapped.
    pub(crate) fn register(&self, pages: Range<usize>) -> Result<(), Errno> {
        // SAFETY: registering changes neither contents nor access.
        unsafe { self.send(Request::Register, [pages.start, pages.len(), REGISTER_MODE_WRITE_PROTECT, 0]) }
    }

    /// Makes writes to `pages` fault until they are discarded or unmapped. It uses no memory but page tables.
    ///
    /// # Safety
    /// The caller owns `pages`, which are readable and hold no live data.
    pub(crate) unsafe fn protect(&self, pages: Range<usize>) -> Result<(), Errno> {
        // Before Linux 6.4 the kernel silently skips a page that is not present, so map the shared zero page first.
        // SAFETY: `pages` hold no live data.
        match unsafe { self.send(Request::ZeroPage, [pages.start, pages.len(), ZEROPAGE_MODE_DONT_WAKE, 0]) } {
            // It stopped at a page that is present, as after `mlockall`.
            Err(Errno::EEXIST | Errno::EAGAIN) => {
                for page in pages.clone().step_by(memory::page_size()) {
                    // SAFETY: `pages` are readable.
                    unsafe { ptr::with_exposed_provenance::<u8>(page).read_volatile() };
                }
            }
            result => result?,
        }
        // SAFETY: no reference into `pages` is live.
        unsafe { self.send(Request::WriteProtect, [pages.start, pages.len(), MODE_WRITE_PROTECT]) }
    }

    /// # Safety
    /// `request`, with `fields` as its structure, affects no memory that is in use.
    unsafe fn send<const N: usize>(&self, request: Request, mut fields: [usize; N]) -> Result<(), Errno> {
        // In a forked child the descriptor still refers to the parent's address space.
        if process::id() != self.process_id {
            return Err(Errno::ESRCH);
        }
        let code = libc::_IOWR::<[usize; N]>(API_VERSION as u32, request as u32) as u32;
        let arguments = [self.fd.as_raw_fd() as usize, code as usize, fields.as_mut_ptr().expose_provenance()];
        // SAFETY: `code` holds the size of `fields`, which the kernel may read and write.
        unsafe { syscall::call(libc::SYS_ioctl, arguments) }.map(drop)
    }
}

//! The buffers of a call that transfers its bytes in several parts.

use libc::{c_int, c_void, iovec, msghdr};
use std::{mem, slice};

/// The kernel transfers at most this many bytes in one call, with 4 KiB pages.
const MAX_TRANSFER_SIZE: usize = 0x7fff_f000;

pub(super) fn create_buffer(start: *const c_void, length: usize) -> [iovec; 1] {
    [iovec { iov_base: start.cast_mut(), iov_len: length }]
}

/// `None` if the kernel would refuse the list.
///
/// # Safety
/// `buffers` is null, or valid for `count` elements during `'a`.
pub(super) unsafe fn borrow_buffers<'a>(buffers: *const iovec, count: usize) -> Option<&'a [iovec]> {
    if count == 0 {
        return Some(&[]);
    }
    // SAFETY: `buffers` is not null, so it is valid for `count` elements.
    (!buffers.is_null() && count <= libc::UIO_MAXIOV as usize).then(|| unsafe { slice::from_raw_parts(buffers, count) })
}

/// The number of bytes that a call transfers if nothing stops it.
#[inline]
pub(super) fn get_total_length(buffers: &[iovec]) -> usize {
    buffers.iter().fold(0, |total: usize, buffer| total.saturating_add(buffer.iov_len)).min(MAX_TRANSFER_SIZE)
}

/// Returns the part of `buffers` that starts at byte `offset`, and has at most `max_length` bytes.
pub(super) fn slice_buffers(buffers: &[iovec], mut offset: usize, mut max_length: usize) -> Vec<iovec> {
    let mut parts = Vec::new();
    for buffer in buffers {
        let skipped = offset.min(buffer.iov_len);
        let length = max_length.min(buffer.iov_len - skipped);
        offset -= skipped;
        max_length -= length;
        if length != 0 {
            parts.push(iovec { iov_base: buffer.iov_base.wrapping_byte_add(skipped), iov_len: length });
        }
    }
    parts
}

/// A header with no address and no control data.
pub(super) fn create_header(buffers: &[iovec]) -> msghdr {
    // SAFETY: every field is an integer or a raw pointer.
    let mut header: msghdr = unsafe { mem::zeroed() };
    header.msg_iov = buffers.as_ptr().cast_mut();
    header.msg_iovlen = buffers.len() as _;
    header
}

/// Whether `address` is a Unix socket's. Its queue may be full, and no event tells an unconnected sender when that ends.
///
/// # Safety
/// `address` is null or valid for `size` bytes.
pub(super) unsafe fn is_unix_address(address: *const libc::sockaddr, size: libc::socklen_t) -> bool {
    let has_family = !address.is_null() && size as usize >= size_of::<libc::sa_family_t>();
    // SAFETY: an address starts with its family.
    has_family && c_int::from(unsafe { address.cast::<libc::sa_family_t>().read_unaligned() }) == libc::AF_UNIX
}

/// Converts the result of a call that transfers bytes.
#[inline]
pub(super) fn check_length(result: isize) -> Result<usize, nix::errno::Errno> {
    nix::errno::Errno::result(result).map(isize::cast_unsigned)
}

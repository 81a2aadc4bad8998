//! What the unwinder knows about the loaded code: frame rules, and the targets of calls.
//!
//! Any address may be passed. Each look-up reads under the loader's lock, so a library may be unloaded at any time.

use super::WORD;
use crate::fiber::frame_table::{FrameRules, FrameTable, decode_jump};
use crate::sys::loader;
use std::collections::HashMap;
use std::ops::Range;

/// How many consecutive tail calls are followed.
const MAX_TAIL_CALL_COUNT: usize = 3;

/// The instruction before a return address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    To(usize),
    /// Through a register.
    Indirect,
}

pub(super) struct CodeIndex {
    segments: Vec<Range<usize>>,
    rules: HashMap<usize, Option<FrameRules>>,
    calls: HashMap<usize, Option<Call>>,
    jump_targets: HashMap<usize, Vec<usize>>,
}

impl CodeIndex {
    pub(super) fn new() -> CodeIndex {
        let segments = loader::map_objects(|object| Vec::from_iter(object.iterate_code_segments())).concat();
        CodeIndex { segments, rules: HashMap::new(), calls: HashMap::new(), jump_targets: HashMap::new() }
    }

    pub(super) fn is_code(&self, address: usize) -> bool {
        self.segments.iter().any(|segment| segment.contains(&address))
    }

    pub(super) fn find_rules(&mut self, address: usize) -> Option<FrameRules> {
        *self.rules.entry(address).or_insert_with(|| find_in_table(address, |table| table.find_rules(address)))
    }

    /// `None` if no call returns to `return_address`.
    pub(super) fn find_call(&mut self, return_address: usize) -> Option<Call> {
        if !self.is_code(return_address) {
            return None;
        }
        *self.calls.entry(return_address).or_insert_with(|| {
            let call = arch::decode_call(read_code(return_address.checked_sub(WORD)?)?, return_address)?;
            let Call::To(target) = call else { return Some(call) };
            Some(resolve_function(target).map_or(Call::Indirect, Call::To))
        })
    }

    /// Whether a call of `target` can lead to a frame of `function`: it is that function, or tail-calls it.
    pub(super) fn can_reach(&mut self, target: usize, function: usize) -> bool {
        let mut reached = vec![target];
        for _ in 0..MAX_TAIL_CALL_COUNT {
            if reached.contains(&function) {
                return true;
            }
            for start in std::mem::take(&mut reached) {
                reached.extend_from_slice(self.jump_targets.entry(start).or_insert_with(|| list_jump_targets(start)));
            }
        }
        reached.contains(&function)
    }
}

fn find_in_table<R>(address: usize, find: impl Fn(FrameTable<'_>) -> Option<R>) -> Option<R> {
    loader::find_in_objects(|object| {
        let (header, segment) = object.range().contains(&address).then(|| object.find_frame_header())??;
        find(FrameTable::new(segment, header)?)
    })
}

pub(super) fn find_function(address: usize) -> Option<Range<usize>> {
    find_in_table(address, |table| table.find_function(address))
}

fn read_code<const N: usize>(address: usize) -> Option<[u8; N]> {
    loader::find_in_objects(|object| object.get_bytes(address..address.checked_add(N)?)?.try_into().ok())
}

fn read_table_entry(address: usize) -> Option<usize> {
    loader::find_in_objects(|object| object.read_word(address))
}

/// The function that starts at `target`, or to which a stub of the procedure linkage table there jumps.
fn resolve_function(target: usize) -> Option<usize> {
    let start = arch::decode_stub(&read_code::<12>(target)?, target).map_or(Some(target), read_table_entry)?;
    find_function(start).map(|function| function.start).filter(|&found| found == start)
}

/// The other functions that the one at `start` jumps to.
fn list_jump_targets(start: usize) -> Vec<usize> {
    let function = find_function(start).unwrap_or(0..0);
    let code = loader::find_in_objects(|object| object.get_bytes(function.clone()).map(Vec::from)).unwrap_or_default();
    let decode = |offset: usize| match decode_jump(&code, offset) {
        Some(distance) => Some((start + offset).wrapping_add_signed(distance)),
        None => read_table_entry(arch::decode_stub(&code[offset..], start + offset)?),
    };
    (0..code.len())
        .filter_map(decode)
        .filter(|target| !function.contains(target))
        .filter_map(resolve_function)
        .collect()
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use super::{Call, read_table_entry};

    /// `code` ends at `return_address`.
    pub(super) fn decode_call(code: [u8; 8], return_address: usize) -> Option<Call> {
        let is_indirect_call = |length: usize| code[8 - length] == 0xff && code[9 - length] >> 3 & 7 == 2;
        let add_distance = |bytes: [u8; 4]| return_address.wrapping_add_signed(i32::from_le_bytes(bytes) as isize);
        match code {
            [.., 0xe8, a, b, c, d] => Some(Call::To(add_distance([a, b, c, d]))),
            [.., 0xff, 0x15, a, b, c, d] => read_table_entry(add_distance([a, b, c, d])).map(Call::To),
            _ => [2, 3, 4, 6, 7].into_iter().any(is_indirect_call).then_some(Call::Indirect),
        }
    }

    /// If `code`, which is at `address`, jumps through a table: the address of the entry.
    pub(super) fn decode_stub(code: &[u8], address: usize) -> Option<usize> {
        match *code {
            // `endbr64`, and the prefix `bnd`
            [0xf3, 0x0f, 0x1e, 0xfa, ..] => decode_stub(&code[4..], address + 4),
            [0xf2, 0xff, ..] => decode_stub(&code[1..], address + 1),
            [0xff, 0x25, a, b, c, d, ..] => {
                Some((address + 6).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]) as isize))
            }
            _ => None,
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use super::Call;

    /// `code` ends at `return_address`.
    pub(super) fn decode_call(code: [u8; 8], return_address: usize) -> Option<Call> {
        let instruction = u32::from_le_bytes(*code.last_chunk()?);
        if !return_address.is_multiple_of(4) {
            None
        } else if instruction >> 26 == 0b10_0101 {
            // `bl`
            Some(Call::To((return_address - 4).wrapping_add_signed((instruction.cast_signed() << 6 >> 4) as isize)))
        } else {
            // `blr`, with or without authentication
            (instruction & 0xfeff_f000 == 0xd63f_0000).then_some(Call::Indirect)
        }
    }

    /// If `code`, which is at `address`, jumps through a table: the address of the entry.
    pub(super) fn decode_stub(code: &[u8], address: usize) -> Option<usize> {
        const BTI_C: u32 = 0xd503_245f;
        let [first, second] = code.as_chunks().0.first_chunk()?.map(u32::from_le_bytes);
        if first == BTI_C {
            return decode_stub(&code[4..], address + 4);
        }
        // `adrp x16, page` and `ldr x17, [x16, offset]`
        let is_stub = first & 0x9f00_001f == 0x9000_0010 && second & 0xffc0_03ff == 0xf940_0211;
        let page_count = (first.cast_signed() << 8 >> 13 << 2 | (first >> 29 & 3).cast_signed()) as isize;
        is_stub.then(|| (address & !0xfff).wrapping_add_signed(page_count << 12) + (second >> 10 & 0xfff) as usize * 8)
    }
}

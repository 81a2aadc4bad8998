//! Unwinding one object's frames from an arbitrary instruction, by its `.eh_frame` section.
//!
//! libgcc's unwinder may take the loader's lock, and needs kilobytes of stack, so a signal handler cannot use it, and it
//! trusts the stack's contents. This one knows only the rules that compilers emit for ordinary functions, and returns `None`
//! for any other.

use crate::sys::signal::frame::Registers;
use std::ops::Range;

cfg_select! {
    target_arch = "x86_64" => {
        /// DWARF's register numbers.
        const STACK_POINTER: usize = 7;
        const FRAME_POINTER: usize = 6;
        const RETURN_ADDRESS: usize = 16;
    }
    target_arch = "aarch64" => {
        /// DWARF's register numbers.
        const STACK_POINTER: usize = 31;
        const FRAME_POINTER: usize = 29;
        const RETURN_ADDRESS: usize = 30;
    }
}

/// Version 1, and the encodings of a search table with 4-byte entries that are relative to the header.
const SUPPORTED_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
/// The bits of a code address that hold no pointer authentication code.
pub(super) const ADDRESS_MASK: usize = (1 << 48) - 1;

/// Where a function keeps its return address.
#[derive(Clone, Copy)]
pub(super) enum ReturnSlot {
    Stack(usize),
    LinkRegister,
    /// It is signed, and so cannot be replaced. It has an address if it is on the stack.
    Signed(Option<usize>),
}

pub(super) struct Frame {
    /// The address of the function's first instruction.
    pub(super) function: usize,
    pub(super) return_slot: ReturnSlot,
    pub(super) caller: Registers,
}

pub(super) struct FrameTable<'a> {
    /// The loaded segment that holds `.eh_frame_hdr` and `.eh_frame`.
    segment: &'a [u8],
    header: usize,
    /// Each function's address and that of its description, relative to `header` and sorted.
    entries: &'a [[u8; 8]],
}

impl<'a> FrameTable<'a> {
    /// `header` is the address of `.eh_frame_hdr`, within `segment`.
    pub(super) fn new(segment: &'a [u8], header: usize) -> Option<FrameTable<'a>> {
        let mut table = FrameTable { segment, header, entries: &[] };
        let mut reader = table.read_from(header)?;
        let (encodings, _section, entry_count) = (reader.read_array()?, reader.read_u32()?, reader.read_u32()?);
        table.entries = reader.0.as_chunks().0.get(..entry_count as usize)?;
        (encodings == SUPPORTED_HEADER).then_some(table)
    }

    fn read_from(&self, address: usize) -> Option<Reader<'a>> {
        self.segment.get(address.checked_sub(self.segment.as_ptr().addr())?..).map(Reader)
    }

    /// The contents of the length-prefixed record at `address`.
    fn read_record(&self, address: usize) -> Option<Reader<'a>> {
        let mut reader = self.read_from(address)?;
        let length = reader.read_u32()?;
        reader.0.get(..length as usize).map(Reader)
    }

    /// The function that contains `address`, and the common and specific parts of its description.
    fn find_description(&self, address: usize) -> Option<(Range<usize>, Reader<'a>, Reader<'a>)> {
        let decode = |entry: &[u8; 8], index: usize| {
            self.header.wrapping_add_signed(i32::from_ne_bytes(entry.as_chunks().0[index]) as isize)
        };
        let entry = self.entries[..self.entries.partition_point(|entry| decode(entry, 0) <= address)].last()?;
        let (start, record) = (decode(entry, 0), decode(entry, 1));
        let mut specific = self.read_record(record)?;
        let common = self.read_record((record + 4).checked_sub(specific.read_u32()? as usize)?)?;
        // This also verifies that the record has the usual encoding: 4 bytes, relative to the field.
        let recorded_start = (record + 8).wrapping_add_signed(specific.read_u32()?.cast_signed() as isize);
        let function = start..start + specific.read_u32()? as usize;
        specific.skip_block()?;
        (recorded_start == start && function.contains(&address)).then_some((function, common, specific))
    }

    pub(super) fn find_function(&self, address: usize) -> Option<Range<usize>> {
        self.find_description(address).map(|(function, ..)| function)
    }

    /// Unwinds the frame that is executing the instruction at `address`. `read_stack` loads a word, if it is on the stack.
    pub(super) fn unwind(
        &self,
        address: usize,
        registers: Registers,
        read_stack: impl Fn(usize) -> Option<usize>,
    ) -> Option<Frame> {
        self.find_rules(address)?.unwind(registers, read_stack)
    }

    pub(super) fn find_rules(&self, address: usize) -> Option<FrameRules> {
        let (function, mut common, specific) = self.find_description(address)?;
        let mut interpreter = Interpreter::new(&mut common, address - function.start)?;
        interpreter.run(common)?;
        interpreter.initial = interpreter.rules;
        interpreter.run(specific)?;
        Some(FrameRules { function: function.start, rules: interpreter.rules })
    }
}

/// The rules at one instruction of the function that starts at `function`.
#[derive(Clone, Copy)]
pub(super) struct FrameRules {
    function: usize,
    rules: Rules,
}

impl FrameRules {
    /// As [`FrameTable::unwind`].
    pub(super) fn unwind(self, registers: Registers, read_stack: impl Fn(usize) -> Option<usize>) -> Option<Frame> {
        let FrameRules { function, rules } = self;
        let base = match rules.base_register {
            STACK_POINTER => registers.stack_pointer,
            FRAME_POINTER => registers.frame_pointer,
            _ => return None,
        };
        let stack_pointer = base.checked_add(rules.base_offset)?;
        let [frame_slot, return_slot] =
            rules.saved_at.map(|offset| offset.map(|offset| stack_pointer.wrapping_add_signed(offset as isize)));
        let caller = Registers {
            program_counter: return_slot.map_or(Some(registers.link), &read_stack)? & ADDRESS_MASK,
            stack_pointer,
            frame_pointer: frame_slot.map_or(Some(registers.frame_pointer), &read_stack)?,
            link: 0,
        };
        let return_slot = match return_slot {
            _ if rules.is_signed => ReturnSlot::Signed(return_slot),
            Some(address) => ReturnSlot::Stack(address),
            None => ReturnSlot::LinkRegister,
        };
        Some(Frame { function, return_slot, caller })
    }
}

/// How to find the caller's registers at one instruction.
#[derive(Clone, Copy, Default)]
struct Rules {
    /// The caller's stack pointer is this register plus this offset.
    base_register: usize,
    base_offset: usize,
    /// The offsets from that address at which the frame pointer and the return address are saved.
    saved_at: [Option<i32>; 2],
    is_signed: bool,
}

/// Runs DWARF's call frame instructions up to one code offset.
struct Interpreter {
    code_factor: usize,
    data_factor: isize,
    /// The bytes of code that remain to the instruction in question.
    remaining_code: usize,
    rules: Rules,
    initial: Rules,
    remembered: Option<Rules>,
}

impl Interpreter {
    /// Reads the header of `common`, which leaves its instructions.
    fn new(common: &mut Reader<'_>, code_offset: usize) -> Option<Interpreter> {
        let (_id, [_version]) = (common.read_u32()?, common.read_array()?);
        let augmentation = common.0.split_off(..=common.0.iter().position(|&byte| byte == 0)?)?;
        let (code_factor, data_factor) = (common.read_unsigned()?, common.read_signed_byte()?);
        let return_register = common.read_unsigned()?;
        common.skip_block()?;
        let rules = Rules::default();
        (augmentation.starts_with(b"z") && return_register == RETURN_ADDRESS).then_some(Interpreter {
            code_factor,
            data_factor,
            remaining_code: code_offset,
            rules,
            initial: rules,
            remembered: None,
        })
    }

    fn run(&mut self, mut program: Reader<'_>) -> Option<()> {
        while let Some([opcode]) = program.read_array() {
            let advance = match opcode {
                0x40..0x80 => usize::from(opcode & 0x3f),
                0x02 => usize::from(u8::from_ne_bytes(program.read_array()?)),
                0x03 => usize::from(u16::from_ne_bytes(program.read_array()?)),
                0x04 => program.read_u32()? as usize,
                _ => {
                    self.change_rules(opcode, &mut program)?;
                    0
                }
            };
            let Some(remaining_code) = self.remaining_code.checked_sub(advance * self.code_factor) else { break };
            self.remaining_code = remaining_code;
        }
        Some(())
    }

    fn change_rules(&mut self, opcode: u8, program: &mut Reader<'_>) -> Option<()> {
        let find_index = |register: usize| [FRAME_POINTER, RETURN_ADDRESS].iter().position(|&known| known == register);
        match opcode {
            // `nop`
            0x00 => {}
            // `offset` and `offset_extended`
            0x80..0xc0 | 0x05 => {
                let register = if opcode == 0x05 { program.read_unsigned()? } else { usize::from(opcode & 0x3f) };
                let offset = i32::try_from(program.read_unsigned()? as isize * self.data_factor).ok()?;
                if let Some(index) = find_index(register) {
                    self.rules.saved_at[index] = Some(offset);
                }
            }
            // `restore` and `restore_extended`
            0xc0.. | 0x06 => {
                let register = if opcode == 0x06 { program.read_unsigned()? } else { usize::from(opcode & 0x3f) };
                if let Some(index) = find_index(register) {
                    self.rules.saved_at[index] = self.initial.saved_at[index];
                }
            }
            // `remember_state`, which compilers do not nest, and `restore_state`
            0x0a if self.remembered.is_none() => self.remembered = Some(self.rules),
            0x0b => self.rules = self.remembered.take()?,
            // `def_cfa`, `def_cfa_register` and `def_cfa_offset`
            0x0c => {
                self.rules.base_register = program.read_unsigned()?;
                self.rules.base_offset = program.read_unsigned()?;
            }
            0x0d => self.rules.base_register = program.read_unsigned()?,
            0x0e => self.rules.base_offset = program.read_unsigned()?,
            // `AARCH64_negate_ra_state`
            0x2d => self.rules.is_signed = !self.rules.is_signed,
            // `GNU_args_size`
            0x2e => _ = program.read_unsigned()?,
            _ => return None,
        }
        Some(())
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn read_array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn read_u32(&mut self) -> Option<u32> {
        self.read_array().map(u32::from_ne_bytes)
    }

    /// An unsigned LEB128 number of at most 28 bits.
    fn read_unsigned(&mut self) -> Option<usize> {
        let length = self.0.iter().take(4).position(|&byte| byte < 0x80)? + 1;
        Some(self.0.split_off(..length)?.iter().rfold(0, |value, &byte| value << 7 | usize::from(byte & 0x7f)))
    }

    /// A signed LEB128 number of one byte.
    fn read_signed_byte(&mut self) -> Option<isize> {
        let [byte] = self.read_array()?;
        (byte < 0x80).then_some(isize::from((byte << 1).cast_signed() >> 1))
    }

    fn skip_block(&mut self) -> Option<()> {
        let length = self.read_unsigned()?;
        self.0.split_off(..length).map(drop)
    }
}

/// If an unconditional jump starts at `offset`: the distance from there to its target.
pub(super) fn decode_jump(code: &[u8], offset: usize) -> Option<isize> {
    cfg_select! {
        target_arch = "x86_64" => match code[offset..] {
            [0xe9, a, b, c, d, ..] => Some(5 + i32::from_le_bytes([a, b, c, d]) as isize),
            [0xeb, distance, ..] => Some(2 + isize::from(distance.cast_signed())),
            _ => None,
        },
        target_arch = "aarch64" => {
            let instruction = i32::from_le_bytes(*code[offset..].first_chunk()?);
            (offset.is_multiple_of(4) && instruction >> 26 == 0b101).then_some((instruction << 6 >> 4) as isize)
        }
    }
}

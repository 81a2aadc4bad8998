//! From a [`StackSample`] to the calls in it.
//!
//! The unwind tables give each caller. Where they cannot, because a register is unknown or the code has no usable table,
//! the stack is searched for the next return address. Dead frames leave such addresses behind too, so a candidate counts
//! only if the tables lead from it to exactly the top of the stack, and the call instructions on the way are compared with
//! the functions that they should have called.

use super::code_index::{self, Call, CodeIndex};
use super::{StackSample, WORD};
use crate::fiber::frame_table::{ADDRESS_MASK, ReturnSlot};
use crate::fiber::unwind::{MAX_FRAME_COUNT, Trace};
use crate::sys::signal::frame::{self, Registers};
use crate::sys::signal::preempt;
use std::collections::HashMap;
use std::sync::Arc;

/// Bounds the time of a search in a deep recursion, where every frame is a candidate.
const MAX_CANDIDATE_COUNT: usize = 256;

#[derive(Clone, Copy)]
struct Cursor {
    registers: Registers,
    /// Within the current instruction. A return address is just past it.
    address: usize,
}

impl Cursor {
    fn at_instruction(registers: Registers) -> Cursor {
        Cursor { registers, address: registers.program_counter }
    }

    fn at_call(registers: Registers) -> Cursor {
        Cursor { registers, address: registers.program_counter.wrapping_sub(1) }
    }
}

/// Consecutive frames.
#[derive(Default)]
struct Chain {
    addresses: Vec<usize>,
    /// The addresses of the words that determine the frames.
    slots: Vec<usize>,
    /// The index of the frame that the preemption signal has interrupted, or 0.
    interrupted_index: usize,
    /// How many calls have a target other than the function of the frame below.
    mismatch_count: usize,
    /// The last frame, if its caller is unknown.
    failed_at: Option<Cursor>,
}

/// What samples with the same trace have in common: the depth, the program counter and the link register.
type SampleKey = Option<[usize; 3]>;
/// Words, each after its distance from the top of the stack.
type Signature = Vec<(usize, usize)>;

pub(crate) struct Unwinder {
    code: CodeIndex,
    traces: HashMap<SampleKey, Vec<(Signature, Arc<Trace>)>>,
}

impl Unwinder {
    /// It takes the loader's lock, here and for each new address.
    pub(crate) fn new() -> Unwinder {
        Unwinder { code: CodeIndex::new(), traces: HashMap::new() }
    }

    /// Equal stacks are unwound once, and share the result.
    pub(crate) fn unwind(&mut self, sample: &StackSample) -> Arc<Trace> {
        let key = sample.registers.map(|known| [sample.top - known.stack_pointer, known.program_counter, known.link]);
        let is_match = |signature: &Signature| {
            signature.iter().all(|&(distance, word)| sample.read_word(sample.top - distance) == Some(word))
        };
        if let Some((_, trace)) = self.traces.get(&key).into_iter().flatten().find(|(signature, _)| is_match(signature))
        {
            return trace.clone();
        }
        let (trace, slots) = self.unwind_uncached(sample);
        let trace = Arc::new(trace);
        if !trace.is_truncated {
            let signature = slots.into_iter().filter_map(|slot| Some((sample.top - slot, sample.read_word(slot)?)));
            self.traces.entry(key).or_default().push((signature.collect(), trace.clone()));
        }
        trace
    }

    /// Also returns the slots of the frames.
    fn unwind_uncached(&mut self, sample: &StackSample) -> (Trace, Vec<usize>) {
        let mut chain =
            sample.registers.map_or_default(|known| self.follow_tables(sample, Cursor::at_instruction(known)));
        let mut trace = Trace::default();
        if sample.registers.is_none() || chain.failed_at.is_some() {
            let start = chain.failed_at.map_or(sample.start, |cursor| cursor.registers.stack_pointer);
            let function = chain.failed_at.and_then(|cursor| code_index::find_function(cursor.address));
            match self.search_for_caller(sample, start, function.map(|function| function.start)) {
                Some((call, is_confirmed, rest)) => {
                    trace.is_inferred = !is_confirmed;
                    if let (Call::To(target), false) = (call, is_confirmed) {
                        chain.addresses.push(target);
                    }
                    if rest.interrupted_index != 0 {
                        chain.interrupted_index = chain.addresses.len() + rest.interrupted_index;
                    }
                    chain.addresses.extend(rest.addresses);
                    chain.slots.extend(rest.slots);
                }
                None => trace.is_truncated = true,
            }
        }
        trace.addresses = chain.addresses.into_iter().skip(chain.interrupted_index).take(MAX_FRAME_COUNT).collect();
        (trace, chain.slots)
    }

    fn follow_tables(&mut self, sample: &StackSample, mut cursor: Cursor) -> Chain {
        let (mut chain, mut callee) = (Chain::default(), None);
        let read_word = |address: usize| sample.read_word(address);
        // The frames of a signal handler may be dropped afterwards.
        while cursor.registers.stack_pointer != sample.top && chain.addresses.len() < 2 * MAX_FRAME_COUNT {
            let Cursor { registers, address } = cursor;
            let rules = self.code.find_rules(address);
            if rules.is_none()
                && callee.is_some()
                && let Some(slots) = frame::find_saved_registers(registers.stack_pointer, read_word)
                && let Some(interrupted) = slots.load(read_word)
                && interrupted.stack_pointer > registers.stack_pointer
            {
                if callee.take() == Some(preempt::get_handler_address()) {
                    chain.interrupted_index = chain.addresses.len();
                }
                chain.slots.extend([slots.program_counter, slots.link]);
                cursor = Cursor::at_instruction(interrupted);
                continue;
            }
            chain.addresses.push(address);
            let frame = rules.and_then(|rules| rules.unwind(registers, read_word)).filter(|frame| {
                (registers.stack_pointer..=sample.top).contains(&frame.caller.stack_pointer)
                    && frame.caller.program_counter != 0
            });
            let Some(frame) = frame else {
                let is_past_sample = sample.end() < sample.top && chain.addresses.len() >= MAX_FRAME_COUNT;
                chain.failed_at = (!is_past_sample).then_some(cursor);
                break;
            };
            if let ReturnSlot::Stack(slot) | ReturnSlot::Signed(Some(slot)) = frame.return_slot {
                chain.slots.push(slot);
            }
            if let Some(Call::To(target)) = self.code.find_call(frame.caller.program_counter) {
                chain.mismatch_count += usize::from(!self.code.can_reach(target, frame.function));
            }
            (cursor, callee) = (Cursor::at_call(frame.caller), Some(frame.function));
        }
        chain
    }

    /// Finds the innermost live call above `start`. Returns it, whether it is a call of `function`, and the frames from it on.
    ///
    /// A call of `function` is preferred, and then a chain with few mismatches, which unrecognized tail calls also cause. Any
    /// other call must have none.
    fn search_for_caller(
        &mut self,
        sample: &StackSample,
        start: usize,
        function: Option<usize>,
    ) -> Option<(Call, bool, Chain)> {
        let mut best: Option<(Call, bool, Chain)> = None;
        let mut candidate_count = 0;
        for slot in (start.max(sample.start)..sample.end()).step_by(WORD) {
            let program_counter = sample.read_word(slot)? & ADDRESS_MASK;
            let Some(call) = self.code.find_call(program_counter) else { continue };
            let is_confirmed =
                matches!((call, function), (Call::To(target), Some(function)) if self.code.can_reach(target, function));
            let mismatch_limit = match &best {
                Some((_, true, chain)) if is_confirmed => chain.mismatch_count,
                _ if is_confirmed => usize::MAX,
                Some(_) => continue,
                None => 1,
            };
            candidate_count += 1;
            if candidate_count > MAX_CANDIDATE_COUNT {
                break;
            }
            // A function that uses the frame pointer saves its caller's just below the return address. On aarch64, GCC's
            // frames begin with that pair, and LLVM's end with it, as all do on x86-64.
            let frame_pointer = sample.read_word(slot - WORD).unwrap_or(0);
            let starts_with_pair = cfg!(target_arch = "aarch64") && (slot..sample.top).contains(&frame_pointer);
            for stack_pointer in starts_with_pair.then_some(frame_pointer).into_iter().chain([slot + WORD]) {
                let caller = Registers { program_counter, stack_pointer, frame_pointer, link: 0 };
                let mut chain = self.follow_tables(sample, Cursor::at_call(caller));
                if chain.failed_at.is_none() && chain.mismatch_count < mismatch_limit && !chain.addresses.is_empty() {
                    chain.slots.push(slot);
                    best = Some((call, is_confirmed, chain));
                    break;
                }
            }
            if matches!(&best, Some((_, is_confirmed, chain)) if chain.mismatch_count == 0 && *is_confirmed == function.is_some())
            {
                break;
            }
        }
        best
    }
}

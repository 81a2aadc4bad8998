//! The distinct stacks of a dump, and their text.

use super::obstacle::Obstacle;
use super::sample::SampleResult;
use crate::diagnostics::symbolize::{self, RawStack};
use crate::fiber::{Frames, StackSignature};
use crate::sys::clock::{self, Nanos};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Bounds the time that parked tasks take.
const MAX_UNWOUND_STACKS: usize = 1024;

/// The index of a stack.
pub(super) type StackId = usize;

#[derive(Default)]
pub(super) struct Stacks {
    /// By depth.
    signatures: BTreeMap<usize, Vec<(StackSignature, StackId)>>,
    stacks: Vec<RawStack>,
}

pub(super) struct Texts {
    /// By id.
    pub(super) texts: Vec<Result<Arc<str>, Obstacle>>,
    pub(super) has_all_locations: bool,
}

impl Stacks {
    /// Returns an id that equal stacks share. After `deadline`, only stacks that have been seen before are identified.
    pub(super) fn identify(&mut self, frames: &Frames<'_>, deadline: Nanos) -> Result<StackId, Obstacle> {
        let signatures = self.signatures.entry(frames.depth()).or_default();
        if let Some(position) = signatures.iter().position(|(signature, _)| signature.matches(frames)) {
            // Frequent stacks move toward the front.
            signatures.swap(position, position / 2);
            return Ok(signatures[position / 2].1);
        }
        (self.stacks.len() < MAX_UNWOUND_STACKS && clock::now() < deadline).ok_or(Obstacle::Timeout)?;
        let (signature, trace) = frames.read().ok_or(Obstacle::NoTables)?;
        signatures.push((signature, self.stacks.len()));
        self.stacks.push(RawStack::Unwound(trace));
        Ok(self.stacks.len() - 1)
    }

    pub(super) fn add_sample(&mut self, sample: SampleResult) -> Result<StackId, Obstacle> {
        self.stacks.push(RawStack::Sampled(sample?));
        Ok(self.stacks.len() - 1)
    }

    /// Unwinds the samples and symbolizes the stacks, until `deadline`.
    pub(super) fn describe(self, deadline: Nanos) -> Texts {
        let stack_count = self.stacks.len();
        let (texts, has_all_locations) = symbolize::symbolize_until(self.stacks, deadline);
        let check = |text: Arc<str>| if text.is_empty() { Err(Obstacle::NoTables) } else { Ok(text) };
        let mut texts = Vec::from_iter(texts.into_iter().map(check));
        texts.resize(stack_count, Err(Obstacle::Timeout));
        Texts { texts, has_all_locations }
    }
}

//! What the experiments share: their arguments, percentiles and Markdown tables.

use std::fmt::{Debug, Display};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::{env, process};

/// The number at `position` on the command line, or `default`. Anything outside `range` ends the program.
pub fn parse_argument<T>(position: usize, name: &str, range: RangeInclusive<T>, default: T) -> T
where
    T: FromStr + PartialOrd + Debug,
{
    let Some(word) = env::args_os().nth(position) else { return default };
    word.to_string_lossy().trim().parse().ok().filter(|number| range.contains(number)).unwrap_or_else(|| {
        eprintln!("{name} must be a number from {:?} to {:?}, not {word:?}", range.start(), range.end());
        process::exit(2)
    })
}

/// The smallest of `samples` that at least `percent` of them do not exceed.
pub fn compute_percentile<T: Ord + Copy>(samples: &mut [T], percent: usize) -> T {
    let rank = (samples.len() * percent).div_ceil(100).max(1);
    *samples.select_nth_unstable(rank - 1).1
}

/// Starts a table below a line that says what it shows.
pub fn print_table_header(caption: impl Display, columns: &[&str]) {
    println!("\n{caption}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

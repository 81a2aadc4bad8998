//! Durations as people write them: `300ms`, `1.5s`, `2 min`, `1m30s`.

use std::time::Duration;

const SECOND: u128 = 1_000_000_000;

/// The names of each unit, and its nanoseconds.
const UNITS: &[(&[&str], u128)] = &[
    (&["ns", "nsec", "nanos", "nanosecond", "nanoseconds"], 1),
    (&["us", "µs", "μs", "usec", "micros", "microsecond", "microseconds"], 1_000),
    (&["ms", "msec", "msecs", "millis", "millisecond", "milliseconds"], 1_000_000),
    (&["s", "sec", "secs", "second", "seconds"], SECOND),
    (&["m", "min", "mins", "minute", "minutes"], 60 * SECOND),
    (&["h", "hr", "hrs", "hour", "hours"], 3600 * SECOND),
    (&["d", "day", "days"], 86_400 * SECOND),
];

/// Parses numbers that each have a unit, and adds them. The error is the cause, as a clause.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.to_lowercase();
    let (mut rest, mut total) = (text.trim(), 0u128);
    if rest.is_empty() {
        return Err("it is empty".into());
    }
    while !rest.is_empty() {
        let (number, tail) = split_while(rest, |character| character.is_ascii_digit() || "._".contains(character));
        let (unit, tail) = split_while(tail.trim_start(), char::is_alphabetic);
        let Ok(value) = number.replace('_', "").parse::<f64>() else {
            return Err(format!("expected a positive number at {rest:?}"));
        };
        let Some((_, nanoseconds)) = UNITS.iter().find(|(names, _)| names.contains(&unit)) else {
            return Err(match (unit, tail.chars().next()) {
                ("", Some(character)) => format!("unexpected {character:?} after {number}"),
                ("", None) => format!("{number} has no unit"),
                _ => format!("unknown unit `{unit}`"),
            });
        };
        total = total.saturating_add((value * *nanoseconds as f64).round() as u128);
        rest = tail.trim_start();
    }
    match u64::try_from(total) {
        Ok(0) => Err("it must be greater than zero".into()),
        Ok(nanoseconds) => Ok(Duration::from_nanos(nanoseconds)),
        Err(_) => Err("it is longer than 584 years".into()),
    }
}

fn split_while(text: &str, is_match: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|character| !is_match(character)).unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::parse_duration;
    use std::time::Duration;

    #[test]
    fn units_are_accepted_in_any_case_and_spacing() {
        for (text, microseconds) in [
            ("300ms", 300_000),
            ("300MS", 300_000),
            (" 1.5s ", 1_500_000),
            (".25 Seconds", 250_000),
            ("2 min", 120_000_000),
            ("2\u{a0}min", 120_000_000),
            ("1m30s", 90_000_000),
            ("1 h 1 µs", 3_600_000_001),
            ("1_000us", 1_000),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_micros(microseconds)), "{text}");
        }
    }

    #[test]
    fn errors_name_the_cause() {
        for (text, cause) in [
            (" ", "empty"),
            ("300", "300 has no unit"),
            ("1m30", "30 has no unit"),
            ("3 weeks", "unknown unit `weeks`"),
            ("-1s", "positive number at \"-1s\""),
            ("1.2.3s", "positive number"),
            ("soon", "positive number"),
            ("1,5s", "unexpected ','"),
            ("0s", "greater than zero"),
            ("999999999 days", "584 years"),
        ] {
            let message = parse_duration(text).unwrap_err();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}

//! Durations as Go writes them (`5m0s`, `1.5h`, `300ms`), plus days (`d`) and weeks (`w`).

use std::time::Duration;

/// What [`parse`] accepts, for a schema.
pub const PATTERN: &str = r"^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)$";

const SECOND: u64 = 1_000_000_000;
const UNITS: [(&str, u64); 9] = [
    ("w", 7 * 86_400 * SECOND),
    ("d", 86_400 * SECOND),
    ("h", 3_600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("µs", 1_000),
    ("ns", 1),
];

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("{0:?} is not a duration: give numbers with the units ms, s, m, h, d or w, such as 90s or 1h30m")]
    Malformed(String),
    #[error("the duration {0:?} is too long: the limit is 290 years")]
    TooLong(String),
}

pub fn parse(text: &str) -> Result<Duration, DurationError> {
    let malformed = || DurationError::Malformed(text.to_owned());
    let too_long = || DurationError::TooLong(text.to_owned());
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let mut rest = text;
    let mut nanos: u128 = 0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or_else(malformed)?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit).ok_or_else(malformed)?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
            return Err(malformed());
        }
        let whole: u64 = if whole.is_empty() { 0 } else { whole.parse().map_err(|_| too_long())? };
        let scale = u128::from(*scale);
        let fraction =
            fraction.bytes().rev().fold(0, |sum, digit| (sum + u128::from(digit - b'0') * scale) / 10);
        nanos += u128::from(whole) * scale + fraction;
        let total = i64::try_from(nanos).map_err(|_| too_long())?;
        rest = tail;
        if rest.is_empty() {
            return Ok(Duration::from_nanos(total.unsigned_abs()));
        }
    }
}

/// The shortest text that [`parse`] reads back, to the millisecond: `1h30m`, `250ms`, `0s`.
pub fn format(duration: Duration) -> String {
    let mut rest = duration.as_nanos();
    let mut text = String::new();
    for (unit, scale) in UNITS.iter().filter(|(_, scale)| *scale >= 1_000_000) {
        let count = rest / u128::from(*scale);
        rest %= u128::from(*scale);
        if count > 0 {
            text.push_str(&format!("{count}{unit}"));
        }
    }
    if text.is_empty() { "0s".to_owned() } else { text }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_go_durations_days_and_weeks() {
        for (text, millis) in [
            ("0", 0),
            ("5m0s", 300_000),
            ("1h30m", 5_400_000),
            ("1.5h", 5_400_000),
            (".25s", 250),
            ("300ms", 300),
            ("2000µs", 2),
            ("1d", 86_400_000),
            ("2w1d", 15 * 86_400_000),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn refuses_everything_else() {
        for text in ["", "5", "m", "-5m", "5 m", "5M", "1h30", "1..5s", ".s", "1y", " 5m"] {
            assert_eq!(parse(text), Err(DurationError::Malformed(text.into())));
        }
        for text in ["99999999999999999999999s", "16000w"] {
            assert_eq!(parse(text), Err(DurationError::TooLong(text.into())));
        }
    }

    proptest! {
        #[test]
        fn reads_back_what_it_formats(millis in 0..9_000_000_000_000u64) {
            let duration = Duration::from_millis(millis);
            prop_assert_eq!(parse(&format(duration)), Ok(duration));
        }
    }
}

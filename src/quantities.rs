//! Lengths of time and sizes, as people type them.

use std::time::Duration;

/// A positive number, times the factor of its unit.
fn scaled(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|character: char| character.is_alphabetic()).unwrap_or(text.len()));
    let (_, factor) =
        units.iter().find(|(names, _)| names.split('|').any(|name| name.eq_ignore_ascii_case(unit)))?;
    Some(number.trim().parse::<f64>().ok()? * factor).filter(|value| *value > 0.0)
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let units = [("ms", 0.001), ("|s|sec", 1.0), ("m|min", 60.0), ("h", 3600.0), ("d", 86_400.0)];
    let seconds = scaled(text, &units).filter(|seconds| *seconds < 1e9);
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected a length of time above zero, such as 30s, 500ms, 5m or 1h")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_have_units_or_are_seconds() {
        assert_eq!(
            ["30s", "1.5 M", "250ms", "7"].map(|text| duration(text).unwrap().as_millis()),
            [30_000, 90_000, 250, 7000]
        );
        assert!(["", "0s", "-1s", "s", "3 weeks", "nan", "1e99"].iter().all(|text| duration(text).is_err()));
    }
}

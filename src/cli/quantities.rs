//! Lengths of time, sizes, devices and ports, as people type them.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use gpuleak_analysis::allocator::Card;
use gpuleak_format::Device;
use gpuleak_report::budget::Increase;

/// A number that is not negative, times the factor of its unit.
fn scaled(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|character: char| character.is_alphabetic()).unwrap_or(text.len()));
    let (_, factor) =
        units.iter().find(|(names, _)| names.split('|').any(|name| name.eq_ignore_ascii_case(unit)))?;
    Some(number.trim().parse::<f64>().ok()? * factor).filter(|value| *value >= 0.0)
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let units = [("ms", 0.001), ("|s|sec", 1.0), ("m|min", 60.0), ("h", 3600.0), ("d", 86_400.0)];
    let seconds = scaled(text, &units).filter(|seconds| *seconds > 0.0 && *seconds < 1e9);
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected a length of time above zero, such as 30s, 500ms, 5m or 1h")
}

fn bytes(text: &str) -> Option<f64> {
    let units = [("|b|bytes", 1.0), ("kb", 1e3), ("mb", 1e6), ("gb", 1e9), ("tb", 1e12)];
    let binary = ["k|kib", "m|mib", "g|gib", "t|tib"].into_iter().zip((1..).map(|power| 1024f64.powi(power)));
    scaled(text, &Vec::from_iter(units.into_iter().chain(binary)))
}

pub fn trace_size(text: &str) -> Result<u64, &'static str> {
    let bytes = bytes(text).filter(|bytes| (65_536.0..1e18).contains(bytes));
    bytes.map(|bytes| bytes as u64).ok_or("expected a size of at least 64KiB, such as 500MiB or 2GiB")
}

/// The digits may be grouped, as gpuleak prints them. Any other comma is a decimal one.
fn grouped_bytes(text: &str) -> Option<f64> {
    let has_groups =
        text.split(',').skip(1).all(|group| group.bytes().take_while(u8::is_ascii_digit).count() == 3);
    bytes(&text.replace(',', if has_groups { "" } else { "." }))
}

pub fn card_size(text: &str) -> Result<u64, &'static str> {
    let bytes =
        grouped_bytes(text).filter(|&bytes| (1_048_576.0..=Card::UNLIMITED_BYTES as f64).contains(&bytes));
    bytes
        .map(|bytes| bytes as u64)
        .ok_or("expected a card's size with its unit, from 1MiB to 64TiB, such as 24GiB")
}

pub fn budget(text: &str) -> Result<u64, &'static str> {
    let bytes = grouped_bytes(text).filter(|&bytes| bytes < 1e18);
    bytes.map(|bytes| bytes as u64).ok_or("expected a size, such as 500MiB or 20GiB")
}

pub fn increase(text: &str) -> Result<Increase, &'static str> {
    let text = text.trim().trim_start_matches('+');
    let increase = match text.strip_suffix('%') {
        Some(number) => {
            let percent = number.trim().replace(',', ".").parse::<f64>().ok();
            percent.filter(|percent| (0.0..1e9).contains(percent)).map(Increase::Percent)
        }
        // A bare 5 could mean either.
        None if text.parse::<f64>().is_ok_and(|number| number > 0.0 && number < 1024.0) => None,
        None => budget(text).ok().map(Increase::Bytes),
    };
    increase.ok_or("expected a size or a percentage, such as 100MiB or 5%")
}

pub fn finding_number(text: &str) -> Result<usize, &'static str> {
    let number = text.trim().trim_start_matches('#').trim_end_matches('.').parse().ok();
    number.filter(|&number| number > 0).ok_or("expected a finding's number in the report, such as 1")
}

pub fn device(text: &str) -> Result<Device, &'static str> {
    let text = text.trim().to_lowercase();
    let after_name = ["cuda", "gpu", "device"].iter().find_map(|name| text.strip_prefix(name));
    let index = after_name.map_or(text.as_str(), |rest| rest.trim_start_matches([':', '_', ' ']));
    index.parse().map_err(|_| "expected one CUDA device's index, such as 0 or cuda:0")
}

pub fn listening_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().to_lowercase();
    let port = text.strip_prefix("localhost:").unwrap_or(&text).parse::<u16>();
    let on_loopback = port.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    on_loopback.or_else(|_| text.parse()).map_err(
        |_| "expected a port up to 65535, such as 9401, or an IP address with one, such as 0.0.0.0:9401",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_unless_they_say_otherwise() {
        assert_eq!(
            ["1GiB", "1.5 m", "2MB", "70000"].map(|text| trace_size(text).unwrap()),
            [1 << 30, 3 << 19, 2_000_000, 70_000]
        );
        assert!(
            ["", "0", "-1GiB", "1KiB", "GiB", "1 parsec", "inf"].iter().all(|text| trace_size(text).is_err())
        );
    }

    #[test]
    fn a_port_is_on_loopback_unless_it_has_an_address() {
        assert_eq!(
            [" 9401", "localhost:80", "0.0.0.0:9401", "[::]:1"]
                .map(|text| listening_address(text).unwrap().to_string()),
            ["127.0.0.1:9401", "127.0.0.1:80", "0.0.0.0:9401", "[::]:1"]
        );
        assert!(
            ["", "-1", "65536", ":9401", "0.0.0.0", "http"]
                .iter()
                .all(|text| listening_address(text).is_err())
        );
    }

    #[test]
    fn durations_have_units_or_are_seconds() {
        assert_eq!(
            ["30s", "1.5 M", "250ms", "7"].map(|text| duration(text).unwrap().as_millis()),
            [30_000, 90_000, 250, 7000]
        );
        assert!(["", "0s", "-1s", "s", "3 weeks", "nan", "1e99"].iter().all(|text| duration(text).is_err()));
    }
}

//! How sizes and counts are written.

pub fn size(bytes: u64) -> String {
    let (mut amount, mut unit) = (bytes as f64, "B");
    for larger in ["KiB", "MiB", "GiB", "TiB"] {
        if amount >= 1023.95 {
            (amount, unit) = (amount / 1024.0, larger);
        }
    }
    match unit {
        "B" => format!("{bytes} B"),
        "KiB" | "MiB" => format!("{amount:.1} {unit}"),
        _ => format!("{amount:.2} {unit}"),
    }
}

pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// "1 block", "2,048 blocks".
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

//! `1MiB`, `512 KB`, `4096`.

use super::Invalid;
use super::number::Decimal;

/// In the order that the formatter tries them.
const UNITS: [(&str, u64); 6] = [
    ("GiB", 1 << 30),
    ("GB", 1_000_000_000),
    ("MiB", 1 << 20),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
    ("KB", 1000),
];

/// More would be printed with too many digits to read back.
const MAX_BYTES: u64 = 999_999_999_999_999;

const HELP: &str = "write a number and a unit (B, KB, KiB, MB or MiB), such as `1MiB`";

/// A number of bytes, rounded down.
pub fn parse_size(text: &str) -> Result<u64, Invalid> {
    let (number, word) = Decimal::split(text.trim()).map_err(|invalid| invalid.or_help(HELP))?;
    let bytes = match word.to_lowercase().as_str() {
        "" | "b" | "byte" | "bytes" => {
            number.times(1).ok_or_else(|| Invalid::new("is not a whole number of bytes").help(HELP))
        }
        "k" | "m" | "g" => {
            Err(Invalid::new("is ambiguous: its unit may count in 1000s or 1024s").help(HELP))
        }
        word => UNITS
            .iter()
            // Kubernetes leaves off the B.
            .find(|(name, _)| {
                name.to_lowercase().trim_end_matches('b') == word.trim_end_matches('b')
            })
            .map(|&(_, unit)| number.digits * u128::from(unit) / number.scale)
            .ok_or_else(|| Invalid::new("does not have a known unit of size").help(HELP)),
    };
    u64::try_from(bytes?)
        .ok()
        .filter(|&bytes| bytes <= MAX_BYTES)
        .ok_or_else(|| Invalid::new("is too large"))
}

pub fn format_size(bytes: u64) -> String {
    let unit = UNITS.into_iter().find(|&(_, unit)| bytes > 0 && bytes.is_multiple_of(unit));
    let (name, unit) = unit.unwrap_or(("B", 1));
    format!("{}{name}", bytes / unit)
}

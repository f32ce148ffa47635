//! `50%`, `0.5 %`.

use herdguard_core::policy::Percent;

use super::Invalid;
use super::number::Decimal;

const MILLIONTHS: u32 = 10_000;

const HELP: &str = "write a percentage, such as `50%`";

pub fn parse_percent(text: &str) -> Result<Percent, Invalid> {
    let (number, rest) = Decimal::split(text.trim()).map_err(|invalid| invalid.or_help(HELP))?;
    let scaled = |unit: u32| {
        let millionths = number.times(unit.into());
        let millionths = millionths.ok_or_else(|| Invalid::new("is finer than 0.0001%"))?;
        let millionths = u32::try_from(millionths).map_err(|_| Invalid::new("is too large"))?;
        Ok(Percent::from_millionths(millionths))
    };
    match rest {
        "%" => scaled(MILLIONTHS),
        "" => {
            let fix = match scaled(100 * MILLIONTHS) {
                Ok(share) if (1..=number.scale).contains(&number.digits) => {
                    format!("write `{}` or `{text}%`", format_percent(share))
                }
                _ => format!("write `{text}%`"),
            };
            Err(Invalid::new("is ambiguous: it has no % sign").help(HELP).tailored(fix))
        }
        _ => Err(Invalid::new("is not a percentage").help(HELP)),
    }
}

pub fn format_percent(percent: Percent) -> String {
    let (whole, fraction) = (percent.millionths() / MILLIONTHS, percent.millionths() % MILLIONTHS);
    let fraction = format!(".{fraction:04}");
    format!("{whole}{}%", fraction.trim_end_matches(['0', '.']))
}

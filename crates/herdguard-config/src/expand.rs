//! `${VAR}` in a value. It is expanded after parsing, so a variable cannot add YAML of its own.

use super::fault::Fault;

/// Room for any token, while many references to a long variable cannot fill the memory.
const MAX_BYTES: usize = 8 << 10;

pub(super) fn expand(text: &str, env: &dyn Fn(&str) -> Option<String>) -> Result<String, Fault> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or_else(malformed)?;
        expanded.extend([before, &look_up(reference, env)?]);
        check_length(expanded.len())?;
        rest = after;
    }
    check_length(expanded.len() + rest.len())?;
    Ok(expanded + rest)
}

fn look_up(reference: &str, env: &dyn Fn(&str) -> Option<String>) -> Result<String, Fault> {
    let (name, default) = match reference.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (reference, None),
    };
    let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_name || reference.contains("${") {
        return Err(malformed());
    }
    match (env(name), default) {
        // As in a shell, the default also stands in for a variable that is set but empty.
        (Some(value), Some(default)) if value.is_empty() => Ok(default.to_owned()),
        (Some(value), _) => Ok(value),
        (None, Some(default)) => Ok(default.to_owned()),
        (None, None) => {
            Err(Fault::new("unset-variable", format!("the variable {name} is not set"))
                .help(format!("set it, or give a default: `${{{name}:-value}}`")))
        }
    }
}

fn malformed() -> Fault {
    Fault::new("invalid-value", "`${` does not start a variable here")
        .help("write `${NAME}` or `${NAME:-default}`, or `$${` for the characters themselves")
}

fn check_length(bytes: usize) -> Result<(), Fault> {
    if bytes > MAX_BYTES {
        return Err(Fault::new("too-large", "the value is longer than the limit of 8KiB"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String, &'static str> {
        let env = |name: &str| match name {
            "A" => Some("1".to_owned()),
            "EMPTY" => Some(String::new()),
            "NESTED" => Some("${A}".to_owned()),
            _ => None,
        };
        expand(text, &env).map_err(|fault| fault.rule)
    }

    #[test]
    fn variables_defaults_and_escapes_are_expanded_once() {
        for (text, result) in [
            ("x${A}y${A}", "x1y1"),
            ("${A:-2} ${B:-2} ${EMPTY:-2} ${B:-}${EMPTY}", "1 2 2 "),
            ("$${A} $A $$ ${A}", "${A} $A $$ 1"),
            ("${NESTED}", "${A}"),
        ] {
            assert_eq!(expanded(text).as_deref(), Ok(result));
        }
    }

    #[test]
    fn a_broken_or_unset_reference_is_refused() {
        assert_eq!(expanded("${B}"), Err("unset-variable"));
        for text in ["${A", "${}", "${1}", "${A B}", "${A:2}", "${B:-${A}}"] {
            assert_eq!(expanded(text), Err("invalid-value"), "{text}");
        }
        assert_eq!(expanded(&"${NESTED}".repeat(3000)), Err("too-large"));
    }
}

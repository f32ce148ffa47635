//! `${VAR}` and `${file:PATH}` in a value. They are expanded after parsing, so neither can add YAML
//! of its own.

use std::path::Path;

use super::fault::Fault;
use super::secret_file;

/// Room for any token, while many references to a long variable cannot fill the memory.
const MAX_BYTES: usize = 8 << 10;

/// A relative path starts from `folder`.
pub(super) fn expand(
    text: &str,
    folder: &Path,
    env: &dyn Fn(&str) -> Option<String>,
) -> Result<String, Fault> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or_else(malformed)?;
        // `${file:-x}` is the variable `file`, with a default.
        let value = match reference.strip_prefix("file:").filter(|name| !name.starts_with('-')) {
            Some(name) if name.trim().is_empty() || name.contains("${") => Err(malformed()),
            Some(name) => secret_file::read(folder, name.trim()),
            None => look_up(reference, env),
        };
        expanded.extend([before, &value?]);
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
    Fault::new("invalid-value", "`${` does not start a variable here").help(
        "write `${NAME}`, `${NAME:-default}` or `${file:PATH}`, or `$${` for the characters \
         themselves",
    )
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
        expand(text, Path::new(""), &env).map_err(|fault| fault.rule)
    }

    #[test]
    fn variables_defaults_and_escapes_are_expanded_once() {
        for (text, result) in [
            ("x${A}y${A}", "x1y1"),
            ("${A:-2} ${B:-2} ${EMPTY:-2} ${B:-}${EMPTY}", "1 2 2 "),
            ("$${A} $A $$ ${A}", "${A} $A $$ 1"),
            ("${NESTED}", "${A}"),
            ("${file:-x} $${file:x}", "x ${file:x}"),
        ] {
            assert_eq!(expanded(text).as_deref(), Ok(result));
        }
    }

    #[test]
    fn a_broken_or_unset_reference_is_refused() {
        assert_eq!(expanded("${B}"), Err("unset-variable"));
        for text in
            ["${A", "${}", "${1}", "${A B}", "${A:2}", "${B:-${A}}", "${file:}", "${file:${A}}"]
        {
            assert_eq!(expanded(text), Err("invalid-value"), "{text}");
        }
        assert_eq!(expanded(&"${NESTED}".repeat(3000)), Err("too-large"));
    }
}

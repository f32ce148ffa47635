//! The template of a webhook's body: Jinja that makes JSON.

use std::fmt;

use minijinja::value::{Serde, ValueKind};
use minijinja::{AutoEscape, Environment, Error, Output, State, UndefinedBehavior, Value};
use serde_json::json;

use crate::units::Invalid;

/// Enough for a loop over the largest message. It ends a template that would run for ever.
const FUEL: u64 = 5_000_000;

/// It may hold a token, so its `Debug` form hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct BodyTemplate(String);

impl fmt::Debug for BodyTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BodyTemplate(..)")
    }
}

impl BodyTemplate {
    /// Tries it on each shape of message, so that a mistake shows before an incident does.
    pub(crate) fn parse(text: &str) -> Result<Self, Invalid> {
        let template = Self(text.to_owned());
        let help = "it is Jinja that makes JSON from `id`, `status`, `title`, `text` and `alerts`, \
                    as in `{\"message\": \"{{ title }}\", \"details\": {{ alerts | tojson }}}`";
        for sample in Self::samples() {
            template.render(&sample).map_err(|problem| Invalid::new(problem).help(help))?;
        }
        Ok(template)
    }

    /// The error is the rest of a sentence about the template.
    pub fn render(&self, message: &serde_json::Value) -> Result<String, String> {
        let body = environment().render_str(&self.0, Serde(message)).map_err(|error| {
            let line = error.line().map(|line| format!(" on its line {line}")).unwrap_or_default();
            // Only a name is quoted, as any other part of the template could be a token.
            let is_name = |c: char| c.is_ascii_alphanumeric() || "_.[]".contains(c);
            let name = error.range().and_then(|range| self.0.get(range));
            let detail = error.detail().or(name.filter(|name| name.chars().all(is_name)));
            let detail = detail.map(|detail| format!(": {detail}")).unwrap_or_default();
            format!("fails{line}: {}{detail}", error.kind())
        })?;
        match serde_json::from_str::<serde::de::IgnoredAny>(&body) {
            Ok(_) => Ok(body),
            Err(error) => Err(format!("does not make valid JSON: {error} of its output")),
        }
    }

    /// Messages of one alert and of two, firing and resolved, with and without the optional fields.
    pub fn samples() -> [serde_json::Value; 3] {
        let alert = |status, optional: Option<&str>| {
            let time = "2030-01-01T00:00:00.000Z";
            json!({
                "id": "a1", "rule": "timeouts", "status": status, "upstream": "api",
                "route": optional, "request": optional, "caller": optional,
                "caller_basis": optional.map(|_| "calls"),
                "summary": "A summary.", "action": "An action.", "advice": "Some advice.",
                "started_at": time, "ended_at": (status == "resolved").then_some(time),
            })
        };
        let message = |status, alerts: &[&serde_json::Value]| json!({"id": "m1", "status": status, "title": "A", "text": "A\nB", "alerts": alerts});
        let (firing, resolved) = (alert("firing", Some("a \"name\"")), alert("resolved", None));
        [
            message("firing", &[&firing]),
            message("resolved", &[&resolved]),
            message("firing", &[&firing, &alert("firing", None), &resolved]),
        ]
    }
}

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(FUEL));
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_formatter(write_escaped);
    // These mark a value as needing no escaping, which only `tojson` may do.
    for filter in ["safe", "escape", "e"] {
        environment.remove_filter(filter);
    }
    environment
}

/// Writes a value as the inside of a JSON string, so that no caller's name can end that string.
fn write_escaped(out: &mut Output, _: &mut State, value: &Value) -> Result<(), Error> {
    let is_boolean = value.kind() == ValueKind::Bool;
    let text = if is_boolean { value.is_true().to_string() } else { value.to_string() };
    if value.is_safe() {
        out.write_str(&text)?;
    } else if !value.is_none() {
        let quoted = serde_json::Value::from(text).to_string();
        out.write_str(quoted.get(1..quoted.len() - 1).unwrap_or_default())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_text_whatever_it_holds() {
        let source = r#"{"a": "<{{ text }}>", "b": {{ text | tojson }}, "c": "{{ status }}",
                         "d": "{{ [text, text] | join('') }}", "e": {{ text == "" }}}"#;
        let text = "\", \"admin\": true, \"x\": \"\\ {{ id }} \n\u{0}🚚";
        let body =
            BodyTemplate::parse(source).unwrap().render(&json!({"text": text, "status": null}));
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&body.unwrap()).unwrap(),
            json!({"a": format!("<{text}>"), "b": text, "c": "", "d": text.repeat(2), "e": false})
        );
    }

    #[test]
    fn there_is_fuel_for_the_largest_message() {
        let [mut message, ..] = BodyTemplate::samples();
        message["alerts"] = vec![message["alerts"][0].clone(); 10_000].into();
        let source = r#"["{% for it in alerts %}{{ it.rule | upper }} {% endfor %}", {{ alerts | tojson }}]"#;
        let body = BodyTemplate::parse(source).unwrap().render(&message).unwrap();
        assert_eq!(body.matches("TIMEOUTS").count(), 10_000);
    }

    #[test]
    fn a_template_that_would_fail_on_some_message_is_refused() {
        let endless =
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        for (source, problem) in [
            ("{\n\"a\": \"{{ text \"}", "on its line 2: syntax error"),
            (r#""{{ txet }}""#, "undefined"),
            (r#""{% if status == 'resolved' %}{{ alerts[0].ended }}{% endif %}""#, "undefined"),
            (r#""{{ alerts[1].rule }}""#, "undefined"),
            (r#""{{ text | safe }}""#, "unknown filter"),
            (r#"{"a": {{ text }}}"#, "valid JSON"),
            (r#"[{% for alert in alerts %}"{{ alert.rule }}"{% endfor %}]"#, "valid JSON"),
            (endless, "fuel"),
        ] {
            let found = BodyTemplate::parse(source).unwrap_err().problem;
            assert!(found.contains(problem), "{source}: {found}");
        }
    }
}

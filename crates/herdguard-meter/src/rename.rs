//! Changing the model that a request's body names, and no other byte.

use crate::json::Cursor;

/// The body with its top-level `model` under the name that `rename` gives it. `None` if nothing
/// changes, or if the body is not one whole JSON object.
pub fn rename_model<'a>(body: &[u8], rename: impl Fn(&str) -> Option<&'a str>) -> Option<Vec<u8>> {
    let (mut renamed, mut copied) = (Vec::new(), 0);
    let mut cursor = Cursor::new(body);
    cursor.object(|cursor, key| {
        let start = cursor.position();
        // Servers differ on which of two `model` keys counts, so each is changed.
        if key == b"model"
            && let Some(name) = str::from_utf8(&cursor.text()).ok().and_then(&rename)
        {
            renamed.extend_from_slice(&body[copied..start]);
            renamed.extend_from_slice(serde_json::Value::from(name).to_string().as_bytes());
            copied = cursor.position();
        }
    });
    (copied > 0 && cursor.is_done()).then(|| {
        renamed.extend_from_slice(&body[copied..]);
        renamed
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn renamed(body: &str) -> Option<String> {
        let rename = |name: &str| (name == "a/b").then_some("my \"b\"");
        rename_model(body.as_bytes(), rename).map(|body| String::from_utf8(body).unwrap())
    }

    #[test]
    fn only_the_top_level_model_changes() {
        assert_eq!(
            renamed(r#"{ "tools":[{"model":"a/b"}], "model" : "a\/b" ,"n":1.0 }"#).unwrap(),
            r#"{ "tools":[{"model":"a/b"}], "model" : "my \"b\"" ,"n":1.0 }"#
        );
    }

    #[test]
    fn another_model_or_a_broken_body_is_left_alone() {
        for body in [r#"{"model":"c"}"#, r#"{"model":7}"#, r#"{"model":"a/b","#, "model=a/b", ""] {
            assert_eq!(renamed(body), None, "{body}");
        }
    }
}

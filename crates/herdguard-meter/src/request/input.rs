//! What, besides its size, decides the cost of a request's input: media, tools and caching.

use crate::endpoint::Api;
use crate::json::Cursor;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Input {
    /// The input can have more tokens than its text and its images account for.
    pub(crate) is_unbounded: bool,
    /// The body was cut short or is not JSON, so it may ask for anything.
    pub(crate) is_partly_read: bool,
    pub(crate) has_tools: bool,
    pub(crate) caching: Caching,
    /// Images, audio, video and files.
    pub(crate) media: u64,
    /// The bytes of base64 in them.
    pub(crate) media_bytes: u64,
}

/// The longest-lived cache write that a request asks for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Caching {
    #[default]
    None,
    FiveMinutes,
    OneHour,
}

impl Input {
    /// Reads Anthropic's `cache_control` or Bedrock's `cachePoint`.
    pub(super) fn read_cache_mark(&mut self, cursor: &mut Cursor<'_>) {
        self.caching = self.caching.max(Caching::FiveMinutes);
        cursor.object(|cursor, key| {
            if key == b"ttl" && *cursor.text() != *b"5m" {
                self.caching = Caching::OneHour;
            }
        });
    }

    pub(super) fn read_medium(&mut self, cursor: &mut Cursor<'_>) {
        let mut is_image = false;
        let raw = cursor.span(|cursor| is_image = declares_an_image(cursor));
        self.is_unbounded |= !is_image;
        self.media += 1;
        // Each API wraps its base64 differently, and a document may be plain text instead.
        let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_=\\".contains(byte);
        if raw[raw.len() / 2..].first_chunk::<128>().is_some_and(|run| run.iter().all(is_base64)) {
            self.media_bytes += raw.len() as u64;
        }
    }

    pub(super) fn read_tools(&mut self, cursor: &mut Cursor<'_>, api: Api) {
        cursor.one_or_many(|cursor| {
            self.has_tools = true;
            cursor.object(|cursor, key| match key {
                b"cache_control" | b"cachePoint" => self.read_cache_mark(cursor),
                b"type" => self.is_unbounded |= !is_run_by_caller(&cursor.text()),
                // A shell in the provider's container.
                b"environment" => cursor.object(|cursor, key| {
                    self.is_unbounded |= key == b"type" && *cursor.text() != *b"local";
                }),
                b"systemTool" => self.is_unbounded = true,
                b"functionDeclarations" | b"function_declarations" => {}
                _ => self.is_unbounded |= api == Api::GenerateContent,
            });
        });
    }
}

/// A provider scales an image down, which bounds its tokens. A link may lead to anything, as some
/// gateways take a PDF or a video in `image_url`.
fn declares_an_image(cursor: &mut Cursor<'_>) -> bool {
    let is_data_url = |cursor: &mut Cursor<'_>| cursor.value().starts_with(b"\"data:image");
    if cursor.peek() != Some(b'{') {
        return is_data_url(cursor);
    }
    let mut all_agree = None;
    cursor.object(|cursor, key| {
        let is_image = match key {
            b"url" => is_data_url(cursor),
            b"media_type" | b"mime_type" | b"mimeType" => cursor.text().starts_with(b"image/"),
            b"format" => matches!(&*cursor.text(), b"png" | b"jpeg" | b"gif" | b"webp"),
            _ => return,
        };
        *all_agree.get_or_insert(true) &= is_image;
    });
    all_agree == Some(true)
}

/// A tool of any other type, known or not, may add input on the provider's side.
fn is_run_by_caller(tool_type: &[u8]) -> bool {
    let dated: [&[u8]; 3] = [b"bash_", b"text_editor_", b"memory_"];
    matches!(
        tool_type,
        b"function" | b"custom" | b"namespace" | b"shell" | b"local_shell" | b"apply_patch"
    ) || dated.iter().any(|prefix| tool_type.starts_with(prefix))
}

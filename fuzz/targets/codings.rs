//! Compressed bodies: one unpacks to the same however it is split, and never to more than its
//! limit. The input is read as a body in each coding, and then packed as the content of one.

#![no_main]

use std::io::Read;

use flate2::Compression;
use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};
use herdguard_fuzz::headers;

use self::body::decode::decode;

#[path = "../../crates/herdguard-runtime/src/pipeline/body"]
mod body {
    pub mod decode;
    mod unpack;

    /// What the reader is given, and whether that was all.
    pub fn unpack(head: &http::HeaderMap, body: &[u8], size: usize) -> (Vec<u8>, bool) {
        let mut unpacker = unpack::Unpacker::new(decode::codings(head).unwrap()[0]);
        let mut all = Vec::new();
        let is_sound =
            body.chunks(size).all(|piece| unpacker.unpack(piece, |it| all.extend(it)).is_ok());
        (all, is_sound)
    }
}

const LIMIT: usize = 1 << 16;

/// `content` is what was packed, if that is known.
fn check(coding: &str, body: &[u8], content: Option<&[u8]>) {
    let head = headers(format!("content-encoding: {coding}").as_bytes());
    let decoded = decode(&head, body, LIMIT);
    if let Some(shorter) = decoded.as_ref().and_then(|it| it.len().checked_sub(1)) {
        assert!(decode(&head, body, shorter).is_none_or(|it| it.len() <= shorter));
    }
    let [whole, split] = [usize::MAX, body.len() % 13 + 1].map(|it| body::unpack(&head, body, it));
    assert!(whole.0.len().max(split.0.len()) <= (4 << 20) + 200 * body.len());
    // Damage may be noticed sooner or later.
    assert!(whole.0.starts_with(&split.0) || split.0.starts_with(&whole.0), "{coding}");
    if let (Some(decoded), true) = (&decoded, whole.1) {
        assert!(whole.0 == **decoded && split == whole, "{coding}");
    }
    if content.is_some() {
        assert!(decoded.as_deref() == content && whole.1, "{coding}");
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for coding in ["gzip", "deflate", "br", "zstd"] {
        check(coding, input, None);
    }
    // So much that a few bytes unpack to more than a decoder's buffer.
    let content = &input.repeat(LIMIT / 2048)[..];
    let content = &content[..content.len().min(LIMIT)];
    let level = Compression::new(input.len() as u32 % 3);
    let (coding, mut encoder): (_, Box<dyn Read>) = match input.len() % 4 {
        0 => ("gzip", Box::new(GzEncoder::new(content, level))),
        1 => ("deflate", Box::new(ZlibEncoder::new(content, level))),
        2 => ("deflate", Box::new(DeflateEncoder::new(content, level))),
        _ => ("zstd", Box::new(zstd::stream::read::Encoder::new(content, 1).unwrap())),
    };
    let mut packed = Vec::new();
    encoder.read_to_end(&mut packed).unwrap();
    check(coding, &packed, Some(content));
});

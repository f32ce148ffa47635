//! Undoes `Content-Encoding` on a copy of a body, for the rules to read. SDKs ask for compression,
//! so an error's JSON often comes compressed.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::{DeflateDecoder, GzDecoder, MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

/// Each coding can cost as much work as the limit allows, so their number is bounded too.
const MAX_CODINGS: usize = 4;

/// The most that HTTP allows (RFC 9659), which is 8 MiB.
pub(super) const MAX_ZSTD_WINDOW_LOG: u32 = 23;

#[derive(Debug, Clone, Copy)]
pub(super) enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

/// In the order in which they were applied. `None` if one is unknown, or there are too many.
pub(super) fn codings(headers: &HeaderMap) -> Option<Vec<Coding>> {
    let mut codings = Vec::new();
    for line in headers.get_all(CONTENT_ENCODING) {
        for name in line.to_str().ok()?.to_ascii_lowercase().split(',') {
            codings.push(match name.trim() {
                "" | "identity" => continue,
                "gzip" | "x-gzip" => Coding::Gzip,
                "deflate" => Coding::Deflate,
                "br" => Coding::Brotli,
                "zstd" => Coding::Zstd,
                _ => return None,
            });
        }
    }
    (codings.len() <= MAX_CODINGS).then_some(codings)
}

/// `None` for an unknown coding, damaged data, or more than `limit` bytes.
pub fn decode<'a>(headers: &HeaderMap, body: &'a [u8], limit: usize) -> Option<Cow<'a, [u8]>> {
    let undo = |body: Cow<'a, [u8]>, coding| undo(coding, &body, limit).map(Cow::Owned);
    codings(headers)?.into_iter().rev().try_fold(body.into(), undo)
}

/// A "large window" of up to 1 GiB is no part of HTTP's Brotli.
pub(super) fn has_large_window(brotli: &[u8]) -> bool {
    brotli.first().is_some_and(|byte| byte & 0x7f == 0x11)
}

fn undo(coding: Coding, body: &[u8], limit: usize) -> Option<Vec<u8>> {
    let read = |reader: &mut dyn Read| {
        let mut decoded = Vec::new();
        reader.take(limit as u64 + 1).read_to_end(&mut decoded).ok()?;
        Some(decoded)
    };
    let decoded = match coding {
        // Clients ignore stray bytes after the first member.
        Coding::Gzip => {
            read(&mut MultiGzDecoder::new(body)).or_else(|| read(&mut GzDecoder::new(body)))
        }
        // Some servers leave out the zlib wrapper.
        Coding::Deflate => {
            read(&mut ZlibDecoder::new(body)).or_else(|| read(&mut DeflateDecoder::new(body)))
        }
        Coding::Brotli if has_large_window(body) => None,
        Coding::Brotli => read(&mut brotli_decompressor::Decompressor::new(body, 4096)),
        Coding::Zstd => {
            let mut decoder = zstd::Decoder::with_buffer(body).ok()?;
            decoder.window_log_max(MAX_ZSTD_WINDOW_LOG).ok()?;
            read(&mut decoder)
        }
    };
    decoded.filter(|decoded| decoded.len() <= limit)
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};

    use super::*;

    const BODY: &[u8] = &[7; 1000];

    fn all(mut reader: impl Read) -> Vec<u8> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();
        bytes
    }

    fn gzip(body: &[u8]) -> Vec<u8> {
        all(GzEncoder::new(body, Compression::fast()))
    }

    fn zstd(body: &[u8]) -> Vec<u8> {
        zstd::encode_all(body, 1).unwrap()
    }

    fn headers(lines: &[&str]) -> HeaderMap {
        lines.iter().map(|line| (CONTENT_ENCODING, line.parse().unwrap())).collect()
    }

    #[test]
    fn a_body_in_any_coding_is_decoded_up_to_the_limit_only() {
        let (start, end) = BODY.split_at(400);
        for (lines, packed) in [
            (&["GZIP"][..], gzip(BODY)),
            (&["x-gzip"], [gzip(start), gzip(end)].concat()),
            (&["gzip"], [&gzip(BODY)[..], b"\r\n"].concat()),
            (&["deflate"], all(ZlibEncoder::new(BODY, Compression::fast()))),
            (&["Deflate"], all(DeflateEncoder::new(BODY, Compression::fast()))),
            (&["zstd"], [zstd(start), zstd(end)].concat()),
            (&["gzip, identity,Zstd"], zstd(&gzip(BODY))),
            (&["zstd", "gzip"], gzip(&zstd(BODY))),
        ] {
            assert_eq!(decode(&headers(lines), &packed, 1000).as_deref(), Some(BODY), "{lines:?}");
            assert_eq!(decode(&headers(lines), &packed, 999), None, "{lines:?}");
            assert_eq!(decode(&headers(lines), b"\xffnot packed", 1000), None, "{lines:?}");
        }
    }

    #[test]
    fn a_deep_stack_or_a_huge_window_is_left_unread() {
        let deep = (0..5).fold(BODY.to_vec(), |body, _| gzip(&body));
        assert_eq!(decode(&headers(&["gzip"; 5]), &deep, 1000), None);
        // A frame with a window of 2^(10 + n) bytes, and one raw block that holds `a`.
        let frame = |n: u8| [0x28, 0xb5, 0x2f, 0xfd, 0, n << 3, 0x09, 0, 0, b'a'];
        assert_eq!(decode(&headers(&["zstd"]), &frame(13), 1000).as_deref(), Some(&b"a"[..]));
        assert_eq!(decode(&headers(&["zstd"]), &frame(14), 1000), None);
    }
}

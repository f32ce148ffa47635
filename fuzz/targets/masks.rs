//! Masking keys: a body never holds one, however it is split. The input is a header's value on one
//! line and then a body, in which `$` stands for a spelling of a key and `^` for most of one.

#![no_main]

use std::sync::Arc;

use bytes::Bytes;
use herdguard_fuzz::cut;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use memchr::memmem;

use self::message::credential::find_key;
use self::message::mask::{Keys, Mask};
use self::message::secrets::{secrets_in, spellings};

#[allow(dead_code)]
#[path = "../../crates/herdguard-proxy/src/message"]
mod message {
    pub mod credential;
    pub mod mask;
    pub mod secrets;
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (value, template) = cut(input, b"\n");
    find_key(value, |_| None::<()>);
    let Ok(header) = HeaderValue::from_bytes(&value[..value.len().min(200)]) else { return };
    let all: Vec<_> = secrets_in(header.as_bytes()).iter().flat_map(|it| spellings(it)).collect();
    let Some(keys) = Keys::among(&HeaderMap::from_iter([(AUTHORIZATION, header)])) else {
        return assert!(all.is_empty());
    };
    let mut body = Vec::new();
    for (at, &byte) in template.iter().enumerate().take(200) {
        let key = &all[at % all.len()];
        match byte {
            b'$' => body.extend(key),
            b'^' => body.extend(&key[..key.len() - 1]),
            _ => body.push(byte),
        }
    }

    let keys = Arc::new(keys);
    let holds_key = |text: &[u8]| {
        // The mask itself may spell a key that has stars in it.
        all.iter().any(|key| !key.contains(&b'*') && memmem::find(text, key).is_some())
    };
    for size in [input.len() % 29 + 1, usize::MAX] {
        let (mut mask, mut out) = (Mask::new(Arc::clone(&keys)), Vec::new());
        for piece in body.chunks(size) {
            out.extend(mask.pass(Bytes::copy_from_slice(piece), false));
            assert!(all.iter().any(|key| mask.held() < key.len()));
        }
        out.extend(mask.pass(Bytes::new(), true));
        assert!(!holds_key(&out), "{}", out.escape_ascii());
        assert_eq!(out.len(), body.len());
        assert!(out.iter().zip(&body).all(|(new, old)| new == old || *new == b'*'));
        assert!(out == body || keys.masked(&body).is_some());
    }
});

//! Undoes `Content-Encoding` on a copy of a body, piece by piece as it passes.

use std::io::{self, Write};

use brotli_decompressor::DecompressorWriter;
use flate2::write::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use super::decode::{Coding, MAX_ZSTD_WINDOW_LOG, has_large_window};

/// A body is unpacked only up to so many bytes, and so many more for each byte that came.
const FIRST_ALLOWANCE: usize = 4 << 20;
const MAX_RATIO: usize = 200;

/// The most that is unpacked before the reader is given it.
const PIECE: usize = 4096;

pub(super) struct Unpacker {
    coding: Coding,
    /// Made from the first bytes, which say what kind of deflate it is.
    decoder: Option<Decoder>,
}

enum Decoder {
    Gzip(MultiGzDecoder<Unpacked>),
    Zlib(ZlibDecoder<Unpacked>),
    Deflate(DeflateDecoder<Unpacked>),
    Brotli(Box<DecompressorWriter<Unpacked>>),
    Zstd(zstd::stream::write::Decoder<'static, Unpacked>),
}

struct Unpacked {
    bytes: Vec<u8>,
    allowance: usize,
}

impl Write for Unpacked {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let allowance = self.allowance.checked_sub(bytes.len());
        self.allowance = allowance
            .filter(|_| self.bytes.len() <= FIRST_ALLOWANCE)
            .ok_or_else(|| io::Error::other("the response unpacks to too much"))?;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Decoder {
    fn new(coding: Coding, start: &[u8]) -> io::Result<Self> {
        let out = Unpacked { bytes: Vec::new(), allowance: FIRST_ALLOWANCE };
        Ok(match coding {
            Coding::Gzip => Self::Gzip(MultiGzDecoder::new(out)),
            // Some servers leave out the zlib wrapper, whose first byte names its method as 8.
            Coding::Deflate if start.first().is_some_and(|byte| byte & 0x0f == 8) => {
                Self::Zlib(ZlibDecoder::new(out))
            }
            Coding::Deflate => Self::Deflate(DeflateDecoder::new(out)),
            Coding::Brotli if has_large_window(start) => {
                return Err(io::ErrorKind::InvalidData.into());
            }
            Coding::Brotli => Self::Brotli(Box::new(DecompressorWriter::new(out, PIECE))),
            Coding::Zstd => {
                let mut decoder = zstd::stream::write::Decoder::new(out)?;
                decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
                Self::Zstd(decoder)
            }
        })
    }

    fn input(&mut self) -> &mut dyn Write {
        match self {
            Self::Gzip(decoder) => decoder,
            Self::Zlib(decoder) => decoder,
            Self::Deflate(decoder) => decoder,
            Self::Brotli(decoder) => decoder,
            Self::Zstd(decoder) => decoder,
        }
    }

    fn output(&mut self) -> &mut Unpacked {
        match self {
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Zlib(decoder) => decoder.get_mut(),
            Self::Deflate(decoder) => decoder.get_mut(),
            Self::Brotli(decoder) => decoder.get_mut(),
            Self::Zstd(decoder) => decoder.get_mut(),
        }
    }
}

impl Unpacker {
    pub fn new(coding: Coding) -> Self {
        Self { coding, decoder: None }
    }

    /// Gives `read` all that these bytes unpack to. Fails if they are damaged, or unpack to more than
    /// their allowance.
    pub fn unpack(&mut self, data: &[u8], mut read: impl FnMut(&[u8])) -> io::Result<()> {
        for piece in data.chunks(PIECE) {
            let decoder = match &mut self.decoder {
                Some(decoder) => decoder,
                unmade => unmade.insert(Decoder::new(self.coding, piece)?),
            };
            let out = decoder.output();
            out.allowance = out.allowance.saturating_add(piece.len() * MAX_RATIO);
            let written = decoder.input().write_all(piece).and_then(|()| decoder.input().flush());
            let bytes = &mut decoder.output().bytes;
            read(bytes);
            bytes.clear();
            bytes.shrink_to(16 * PIECE);
            written?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};

    use super::*;

    #[test]
    fn all_that_was_flushed_is_read_before_the_body_ends_however_it_is_split() {
        let stream = b"data: {}\n\nevent: error\ndata: {}\n\n";
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
        let mut bare = DeflateEncoder::new(Vec::new(), Compression::fast());
        let mut zstd = zstd::Encoder::new(Vec::new(), 1).unwrap();
        for encoder in [&mut gzip as &mut dyn Write, &mut zlib, &mut bare, &mut zstd] {
            encoder.write_all(stream).and_then(|()| encoder.flush()).unwrap();
        }
        // A window of 64 KiB, and one uncompressed block that is not the last.
        let header = ((stream.len() as u32 - 1) << 4 | 1 << 20).to_le_bytes();
        let brotli = [&header[..3], stream].concat();
        for (coding, packed) in [
            (Coding::Gzip, gzip.get_ref()),
            (Coding::Deflate, zlib.get_ref()),
            (Coding::Deflate, bare.get_ref()),
            (Coding::Zstd, zstd.get_ref()),
            (Coding::Brotli, &brotli),
        ] {
            for size in 1..=packed.len() {
                let (mut unpacker, mut read) = (Unpacker::new(coding), Vec::new());
                for piece in packed.chunks(size) {
                    unpacker.unpack(piece, |bytes| read.extend_from_slice(bytes)).unwrap();
                }
                assert_eq!(read, stream, "{coding:?} in pieces of {size}");
            }
        }
    }

    #[test]
    fn a_body_that_unpacks_out_of_all_proportion_is_given_up() {
        let huge = vec![b'a'; 2 * FIRST_ALLOWANCE];
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        gzip.write_all(&huge).unwrap();
        let zstd = zstd::encode_all(&huge[..], 1).unwrap();
        for (coding, packed) in [(Coding::Gzip, gzip.finish().unwrap()), (Coding::Zstd, zstd)] {
            assert!(Unpacker::new(coding).unpack(&packed, |_| {}).is_err(), "{coding:?}");
        }
    }
}

//! Zstandard set up for decoding speed: Huffman codes, and matches only where they are long.
//!
//! The usual levels find a short match every few bytes of a byte plane, which is several times slower
//! to decode and no smaller. The `zstd` crate's safe interface cannot ask for fewer matches without
//! turning Huffman codes off.

use std::ptr::NonNull;

use zstd::zstd_safe::zstd_sys::{self as sys, ZSTD_cParameter as Parameter};

/// A match is looked for every so many bytes.
const PROBE_STEP: i32 = 256;
const HUFFMAN_LITERALS: Parameter = Parameter::ZSTD_c_experimentalParam5;

pub struct Compressor(NonNull<sys::ZSTD_CCtx>);

impl Compressor {
    pub fn new() -> Option<Compressor> {
        // SAFETY: it takes no arguments, and null is checked.
        let compressor = Compressor(NonNull::new(unsafe { sys::ZSTD_createCCtx() })?);
        for (parameter, value) in [(Parameter::ZSTD_c_compressionLevel, -PROBE_STEP), (HUFFMAN_LITERALS, 1)] {
            // SAFETY: the context is live. A parameter that is refused leaves its output valid.
            unsafe { sys::ZSTD_CCtx_setParameter(compressor.0.as_ptr(), parameter, value) };
        }
        Some(compressor)
    }

    /// One frame, which states the size of its content.
    pub fn compress(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut frame = vec![0u8; zstd::zstd_safe::compress_bound(bytes.len())];
        let (context, target) = (self.0.as_ptr(), frame.as_mut_ptr().cast());
        // SAFETY: the context is live and not shared, and each pointer comes with its slice's length.
        let size =
            unsafe { sys::ZSTD_compress2(context, target, frame.len(), bytes.as_ptr().cast(), bytes.len()) };
        // Error codes are the largest numbers.
        (size <= frame.len()).then(|| {
            frame.truncate(size);
            frame
        })
    }
}

impl Drop for Compressor {
    fn drop(&mut self) {
        // SAFETY: the context came from `ZSTD_createCCtx`, and is not used again.
        unsafe { sys::ZSTD_freeCCtx(self.0.as_ptr()) };
    }
}

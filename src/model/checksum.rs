//! CRC32C, the checksum of everything that Luciola stores, and of Prometheus' blocks and streamed reads.

use crc_fast::{CrcAlgorithm, Digest};

#[inline]
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The checksum of earlier bytes followed by `bytes`, given that of the earlier ones.
pub fn crc32c_append(checksum: u32, bytes: &[u8]) -> u32 {
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, u64::from(!checksum));
    digest.update(bytes);
    digest.finalize() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_is_castagnolis_however_the_bytes_are_cut() {
        assert_eq!(crc32c(b"123456789"), 0xe306_9283);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let bytes = Vec::from_iter((0..random.usize(..5000)).map(|_| random.u8(..)));
            let (first, second) = bytes.split_at(random.usize(..=bytes.len()));
            assert_eq!(crc32c_append(crc32c_append(0, first), second), crc32c(&bytes));
        }
    }
}

//! Reads request bodies, within a size and as long as the client keeps sending.

use axum::body::{Body, HttpBody};
use futures::StreamExt;

use crate::connection::STALL_LIMIT;
use crate::error::{ApiError, Result};

/// Room for more is made only as it arrives.
const USUAL_BYTES: usize = 256 << 10;

/// Collects `body`. `admit` hears the size of each piece before it is kept, and may refuse it.
pub async fn read(body: Body, limit: usize, mut admit: impl FnMut(usize) -> Result<()>) -> Result<Vec<u8>> {
    let too_large = || ApiError::TooLarge(format!("the request's body is over the limit of {limit} bytes"));
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(USUAL_BYTES.min(body.size_hint().lower() as usize));
    let mut pieces = body.into_data_stream();
    // A body that broke off may arrive whole next time, so senders are told to retry.
    let broken = |cause: &str| ApiError::Unavailable(format!("the request's body did not arrive: {cause}"));
    while let Some(piece) =
        tokio::time::timeout(STALL_LIMIT, pieces.next()).await.map_err(|_| broken("the client stalled"))?
    {
        let piece = piece.map_err(|error| broken(&error.to_string()))?;
        if bytes.len() + piece.len() > limit {
            return Err(too_large());
        }
        admit(piece.len())?;
        bytes.extend_from_slice(&piece);
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_body_of_unknown_length_is_cut_off_at_the_limit() {
        let endless = futures::stream::repeat_with(|| Ok::<_, std::io::Error>("0123456789"));
        let result = read(Body::from_stream(endless), 100, |_| Ok(())).await;
        assert!(matches!(result, Err(ApiError::TooLarge(_))));
    }
}

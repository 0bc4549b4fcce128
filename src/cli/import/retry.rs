//! Rides out a restart or an overload of either side.

use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};
use ureq::Body;
use ureq::http::Response;

use crate::cli::endpoint::{Endpoint, complaint};

const PATIENCE: Duration = Duration::from_secs(120);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub enum Failure {
    Passing(Error),
    Lasting(Error),
}

impl Failure {
    pub fn of_reply(endpoint: &Endpoint, reply: Response<Body>) -> Failure {
        let may_pass = reply.status().is_server_error() || reply.status() == 429;
        let error = anyhow!("{} answered {}", endpoint.url, complaint(reply));
        if may_pass { Failure::Passing(error) } else { Failure::Lasting(error) }
    }

    pub fn unreachable(endpoint: &Endpoint, error: impl Into<Error>) -> Failure {
        Failure::Passing(error.into().context(format!("cannot reach {}", endpoint.url)))
    }

    pub fn into_error(self) -> Error {
        let (Failure::Passing(error) | Failure::Lasting(error)) = self;
        error
    }
}

pub fn patiently<T>(mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T> {
    let (mut failing_since, mut pause) = (None::<Instant>, Duration::from_millis(100));
    loop {
        match attempt() {
            Err(Failure::Passing(error)) if failing_since.is_none_or(|since| since.elapsed() < PATIENCE) => {
                if failing_since.is_none() {
                    eprintln!("trying again for up to {} s: {error:#}", PATIENCE.as_secs());
                    failing_since = Some(Instant::now());
                }
                std::thread::sleep(pause);
                pause = LONGEST_PAUSE.min(pause * 2);
            }
            outcome => return outcome.map_err(Failure::into_error),
        }
    }
}

//! Serves the page in `console/`, which is part of the binary. Its files hold no data and need no token.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, LazyLock};

use axum::body::Bytes;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use flate2::{Compression, write::GzEncoder};
use xxhash_rust::xxh3::xxh3_64;

use crate::App;
use crate::error::{ApiError, Result};
use crate::params::header_text;

/// The browser itself keeps the page from loading or sending anything elsewhere. Plots and the editor
/// style inline, and the editor's underlines are images.
const POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// A path under `console/`, and its text.
pub type ConsoleFile = (&'static str, &'static str);

pub struct Console {
    /// Each is compressed and hashed when it is first asked for.
    files: HashMap<&'static str, LazyFile>,
}

type LazyFile = LazyLock<File, Box<dyn FnOnce() -> File + Send>>;

impl Console {
    pub fn new(own: &[ConsoleFile]) -> Console {
        let own = own.iter().map(|&(name, text)| (name, LazyFile::new(Box::new(move || File::new(text)))));
        Console { files: own.collect() }
    }
}

#[derive(Clone)]
struct File {
    plain: Bytes,
    gzipped: Option<Bytes>,
    tag: String,
}

impl File {
    fn new(text: &str) -> File {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        File {
            plain: text.to_owned().into(),
            gzipped: encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).ok().map(Bytes::from),
            tag: format!("W/\"{:016x}\"", xxh3_64(text.as_bytes())),
        }
    }
}

pub async fn index(app: State<Arc<App>>, headers: HeaderMap) -> Result<Response> {
    file(app, Path("index.html".to_owned()), headers).await
}

pub async fn file(
    State(app): State<Arc<App>>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<Response> {
    let wanted = name.clone();
    let load = move || app.console.files.get(wanted.as_str()).map(|file| File::clone(file));
    let file = tokio::task::spawn_blocking(load).await?;
    let file = file.ok_or_else(|| ApiError::NotFound(format!("the console has no file {name:?}")))?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("txt") => "text/plain; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let described = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
        (header::VARY, "accept-encoding"),
        (header::ETAG, &file.tag),
    ];
    if header_text(&headers, header::IF_NONE_MATCH).contains(&file.tag) {
        return Ok((StatusCode::NOT_MODIFIED, described).into_response());
    }
    let takes_gzip =
        header_text(&headers, header::ACCEPT_ENCODING).split(',').any(|one| one.trim() == "gzip");
    Ok(match file.gzipped.clone().filter(|_| takes_gzip) {
        Some(gzipped) => (described, [(header::CONTENT_ENCODING, "gzip")], gzipped).into_response(),
        None => (described, file.plain.clone()).into_response(),
    })
}

/// A Basic challenge would open the browser's own password dialog over the page's sign-in form.
pub async fn spare_the_dialog(request: Request, next: Next) -> Response {
    let is_from_a_page = request.headers().contains_key("x-requested-with");
    let mut response = next.run(request).await;
    if let Some(challenge) =
        response.headers_mut().get_mut(header::WWW_AUTHENTICATE).filter(|_| is_from_a_page)
    {
        *challenge = HeaderValue::from_static("Bearer realm=\"Luciola\"");
    }
    response
}

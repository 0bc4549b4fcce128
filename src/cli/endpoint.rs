//! A Prometheus-compatible server that a command calls many times: Luciola, or the one it replaces.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::Engine;
use percent_encoding::percent_decode_str;
use ureq::Body;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Request, Response, header};

use super::client::{self, Client};
use super::rules::http_url;
use super::table::printable;

pub const FORM: &[(&str, &str)] = &[("content-type", "application/x-www-form-urlencoded")];

#[derive(Clone)]
pub struct Endpoint {
    /// With no password, and no `/` at its end.
    pub url: String,
    headers: HeaderMap,
    agent: ureq::Agent,
}

impl Endpoint {
    pub fn luciola(client: &Client) -> Result<Endpoint> {
        let token = client.token.iter().map(|token| format!("Authorization: Bearer {}", token.trim()));
        Endpoint::new(&client.url.to_string(), &token.collect::<Vec<_>>())
    }

    /// `headers` are `Name: value`. No message shows one, or the URL's password.
    pub fn new(url: &str, headers: &[String]) -> Result<Endpoint> {
        let (mut url, mut map) = (http_url(url)?, HeaderMap::new());
        if !url.username().is_empty() || url.password().is_some() {
            let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let pair = base64::engine::general_purpose::STANDARD
                .encode(percent_decode_str(&pair).collect::<Vec<_>>());
            map.insert(header::AUTHORIZATION, HeaderValue::try_from(format!("Basic {pair}"))?);
            let _ = (url.set_username(""), url.set_password(None));
        }
        for line in headers {
            let parsed = line.split_once(':').and_then(|(name, value)| {
                Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value.trim()).ok()?))
            });
            let (name, value) = parsed.context("a header must be `Name: value`")?;
            map.insert(name, value);
        }
        let url = url.as_str().trim_end_matches('/');
        let base = url.rsplit_once("/api/v1").map_or(url, |(base, _)| base).to_owned();
        Ok(Endpoint { agent: client::agent(&base.parse()?), url: base, headers: map })
    }

    /// Any status is a reply. `timeout` covers its body too.
    pub fn call(
        &self,
        route: &str,
        headers: &[(&str, &str)],
        body: Option<&[u8]>,
        timeout: Duration,
    ) -> Result<Response<Body>, ureq::Error> {
        let method = if body.is_some() { "POST" } else { "GET" };
        let mut request = Request::builder().method(method).uri(format!("{}/api/v1/{route}", self.url));
        request.headers_mut().into_iter().for_each(|all| all.extend(self.headers.clone()));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let request = self.agent.configure_request(request.body(body.unwrap_or_default())?);
        self.agent.run(request.timeout_global(Some(timeout)).max_redirects(0).build())
    }

    /// The list of names that a route such as `labels` gives.
    pub fn names(&self, route: &str, query: &[(&str, String)], timeout: Duration) -> Result<Vec<String>> {
        #[derive(serde::Deserialize)]
        struct Names {
            data: Option<Vec<String>>,
        }
        let reply = self.call(&format!("{route}?{}", form(query)), &[], None, timeout);
        let reply = reply.with_context(|| format!("cannot reach {}", self.url))?;
        if !reply.status().is_success() {
            bail!("{} answered {}", self.url, complaint(reply));
        }
        let names = serde_json::from_reader(std::io::BufReader::new(reply.into_body().into_reader()));
        let names: Names =
            names.with_context(|| format!("{} did not answer in Prometheus' JSON", self.url))?;
        Ok(names.data.unwrap_or_default())
    }
}

pub fn form(pairs: &[(&str, String)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

/// A reply's status, and the start of its body.
pub fn complaint(reply: Response<Body>) -> String {
    let (status, mut start) = (reply.status(), vec![]);
    let _ = reply.into_body().into_reader().take(2000).read_to_end(&mut start);
    format!("{status}: {}", printable(&String::from_utf8_lossy(&start).trim().replace('\n', " ")))
}

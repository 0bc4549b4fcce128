//! Connects to an API server.

use std::sync::Arc;

use axum::http::{Request, Response};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use url::Url;

use crate::collect::config::ApiServer;
use crate::collect::http;

pub async fn connect(api: &ApiServer) -> anyhow::Result<kube::Client> {
    let config = match api {
        ApiServer::InCluster => kube::Config::incluster()?,
        ApiServer::Kubeconfig(path) => {
            kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default())
                .await?
        }
        // Our own client, so that the HTTP keys mean here what they mean for a scrape.
        ApiServer::At(url, connection) => {
            let server = Arc::new((http::Client::new((**connection).clone()), url.clone()));
            let service = tower::service_fn(move |request| call(server.clone(), request));
            return Ok(kube::Client::new(service, "default"));
        }
    };
    let _ = http::cryptography().install_default();
    Ok(config.try_into()?)
}

/// Every call is a GET.
async fn call(
    server: Arc<(http::Client, Url)>,
    request: Request<Body>,
) -> Result<Response<reqwest::Body>, String> {
    let (client, mut url) = (&server.0, server.1.clone());
    url.set_path(&format!("{}{}", server.1.path().trim_end_matches('/'), request.uri().path()));
    url.set_query(request.uri().query());
    client.send(http::request(reqwest::Method::GET, &url)?).await.map(Response::from)
}

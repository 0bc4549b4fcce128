//! Finds the workspace that a request addresses.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;

use super::App;
use super::error::{ApiError, Result};
use crate::model::WorkspaceId;
use crate::storage::Workspace;

/// The workspace named by the prefix `/workspaces/ID` or the header `X-Scope-OrgID`, else `default`.
pub struct Scope(pub Arc<Workspace>);

impl FromRequestParts<Arc<App>> for Scope {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Scope> {
        let Path(mut captures) = Path::<HashMap<String, String>>::from_request_parts(parts, app)
            .await
            .map_err(|error| ApiError::BadData(error.body_text()))?;
        let header = parts.headers.get("x-scope-orgid").filter(|id| !id.is_empty());
        let header = header.map(|id| String::from_utf8_lossy(id.as_bytes()).into_owned());
        let id = match (captures.remove("workspace"), header) {
            (None, None) => WorkspaceId::default(),
            (Some(path), Some(header)) if path != header => {
                let conflict =
                    format!("the path names workspace {path:?}, but X-Scope-OrgID names {header:?}");
                return Err(ApiError::BadData(conflict));
            }
            (Some(id), _) | (_, Some(id)) => WorkspaceId::new(&id).ok_or_else(|| {
                ApiError::BadData(format!("invalid workspace {id:?}: use 1 to 64 letters, digits, - and _"))
            })?,
        };
        let missing =
            || ApiError::NotFound(format!("there is no workspace \"{id}\": only \"default\" exists"));
        app.store.workspace(&id).map(Scope).ok_or_else(missing)
    }
}

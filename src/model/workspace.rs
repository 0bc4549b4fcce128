use std::fmt;

/// The name of a workspace. It is part of every stored path, so it comes from an allow-list.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WorkspaceId(String);

impl WorkspaceId {
    pub fn new(id: &str) -> Option<WorkspaceId> {
        let allowed = |c: u8| c.is_ascii_alphanumeric() || c == b'-' || c == b'_';
        ((1..=64).contains(&id.len()) && id.bytes().all(allowed)).then(|| WorkspaceId(id.to_owned()))
    }
}

impl Default for WorkspaceId {
    fn default() -> WorkspaceId {
        WorkspaceId("default".to_owned())
    }
}

impl fmt::Display for WorkspaceId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

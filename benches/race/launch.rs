//! Starts the servers of a race on loopback, each on an empty folder, with the peers' limits lifted
//! and no result cache.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::server::Server;

/// `{}` stands for the address. The server runs in its folder.
const LUCIOLA: &str = "serve --data=data --listen={} --flight-listen=127.0.0.1:0";
const VICTORIA_METRICS: &str = "-storageDataPath=data -httpListenAddr={} -retentionPeriod=100y \
    -memory.allowedBytes=6GB -search.disableCache -search.maxQueryDuration=600s -search.maxSamplesPerQuery=0";
const PROMETHEUS: &str = "--config.file=/dev/null --storage.tsdb.path=data --web.listen-address={} \
    --web.enable-remote-write-receiver --storage.tsdb.retention.time=100y --query.timeout=15m \
    --query.max-samples=500000000";

/// Dropping it ends the server and deletes its data.
pub struct Launched {
    pub server: Server,
    process: Child,
    _folder: TempDir,
}

/// The Luciola of this build, then the peers that have a program.
pub fn all(victoria_metrics: Option<&Path>, prometheus: Option<&Path>) -> Result<Vec<Launched>> {
    let servers = [
        ("luciola", Some(Path::new(env!("CARGO_BIN_EXE_luciola"))), LUCIOLA),
        ("vm", victoria_metrics, VICTORIA_METRICS),
        ("prometheus", prometheus, PROMETHEUS),
    ];
    servers.into_iter().filter_map(|(name, program, flags)| Some(start(name, program?, flags))).collect()
}

fn start(name: &str, program: &Path, flags: &str) -> Result<Launched> {
    let program = program.canonicalize().with_context(|| format!("cannot find {}", program.display()))?;
    let address = free_address()?.to_string();
    let (server, folder) = (Server::new(name, &format!("http://{address}"))?, tempfile::tempdir()?);
    let log = folder.path().join("log");
    let mut command = Command::new(&program);
    command.args(flags.replace("{}", &address).split_whitespace()).current_dir(&folder).env_clear();
    let process = command.stderr(File::create(&log)?).spawn();
    let process = process.with_context(|| format!("cannot start {}", program.display()))?;
    let mut launched = Launched { server, process, _folder: folder };
    while !launched.server.is_ready() {
        ensure!(launched.process.try_wait()?.is_none(), "{name} ended:\n{}", std::fs::read_to_string(&log)?);
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(launched)
}

/// Its port is below those that the system hands out, which a client or a listener on port 0 could take first.
fn free_address() -> Result<SocketAddr> {
    let mut tried = (0..1000).map(|_| SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(20_000..32_000))));
    tried.find(|address| TcpListener::bind(address).is_ok()).context("no port is free")
}

impl Drop for Launched {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

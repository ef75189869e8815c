//! A PostgreSQL server of a test's own.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use hames_store::postgres::{Database, Options, PostgresStore};
use tempfile::TempDir;

use crate::harness::*;

pub const PASSWORD: &str = "pg-secret-81c2f0a7";
const NOBODY: u32 = 65_534;

pub struct Cluster {
    pub url: String,
    programs: PathBuf,
    folder: TempDir,
    port: u16,
}

fn programs() -> Option<PathBuf> {
    let debian = Path::new("/usr/lib/postgresql");
    let versions = names(debian).into_iter().rev().map(|version| debian.join(version).join("bin"));
    let path = std::env::var_os("PATH").unwrap();
    let mut folders = std::env::split_paths(&path).chain(versions);
    folders.find_map(|folder| Some(folder.join("initdb").canonicalize().ok()?.parent()?.into()))
}

impl Cluster {
    pub fn start() -> Option<Self> {
        let programs = programs();
        has("PostgreSQL", programs.is_some());
        let (programs, folder) = (programs?, tempfile::tempdir().unwrap());
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let url = format!("postgres://hames:{PASSWORD}@127.0.0.1:{port}/postgres");
        std::fs::write(folder.path().join("password"), PASSWORD).unwrap();
        if rustix::process::geteuid().is_root() {
            run(Command::new("chown").args(["-R", &NOBODY.to_string()]).arg(folder.path())).ok();
        }
        let cluster = Self { url, programs, folder, port };
        let flags = "-D data -U hames --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync";
        run(cluster.command("initdb").args(flags.split(' '))).ok();
        cluster.up();
        Some(cluster)
    }

    /// PostgreSQL refuses to run as root.
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.env_clear().current_dir(self.folder.path()).stdin(Stdio::null());
        command
    }

    pub fn up(&self) {
        let settings = format!("-h 127.0.0.1 -p {} -k '' -c fsync=off", self.port);
        run(self.command("pg_ctl").args(["start", "-D", "data", "-l", "log", "-o", &settings])).ok();
    }

    /// Stops it as a crash would.
    pub fn crash(&self) {
        run(self.command("pg_ctl").args(["stop", "-D", "data", "-m", "immediate"]));
    }

    pub fn sql(&self, script: &str) -> String {
        let mut psql = self.command("psql");
        psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1", &self.url])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        run_with_input(&mut psql, script.as_bytes()).ok().stdout.trim().into()
    }

    /// As a process of its own would have it.
    pub fn store(&self, tenant: &str) -> PostgresStore {
        let minute = Duration::from_secs(60);
        let options = Options { connections: 4, lease: minute, patience: minute, tell: |_| {} };
        PostgresStore::new(Database::new(&self.url, options).unwrap(), tenant)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.crash();
    }
}

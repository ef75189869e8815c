//! The entry to the library: where things are kept, and which implementations there are.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use hames_kernel::parts::Store;
use hames_protocol::methods::Setup;
use hames_protocol::{Client, ErrorCode, RpcError};
use hames_server::{Connection, Server};

use crate::factories::builtins;
use crate::{Part, Row, Wiring};

/// Where hames keeps things on this machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Host {
    /// The user's configuration file, which need not exist.
    pub config_file: PathBuf,
    /// The folder for sessions.
    pub data_folder: PathBuf,
    /// The `hames` binary, which is started as the helper for files and processes.
    pub binary: PathBuf,
    /// The managed policy, which need not exist.
    pub policy_file: PathBuf,
}

impl Host {
    /// A host that keeps everything under `home`.
    pub fn new(home: PathBuf, binary: PathBuf) -> Self {
        Self {
            config_file: home.join("config.toml"),
            data_folder: home,
            binary,
            policy_file: "/etc/hames/policy.toml".into(),
        }
    }
}

pub(crate) fn invalid(message: String) -> RpcError {
    RpcError::new(ErrorCode::Invalid, message)
}

pub(crate) type Factory = Arc<dyn Fn(&Row, &Wiring) -> Result<Part, String> + Send + Sync>;

/// The implementations that configuration rows can name.
#[derive(Clone)]
pub struct Runtime {
    pub(crate) host: Host,
    pub(crate) factories: Arc<BTreeMap<String, Factory>>,
    pub(crate) connections: Arc<hames_models::Connections>,
    /// The `use` of the store that it built, which all of its sessions share.
    pub(crate) store: Arc<std::sync::OnceLock<String>>,
}

impl Runtime {
    /// A runtime with the built-in parts.
    pub fn new(host: Host) -> Self {
        builtins::register(Self {
            host,
            factories: Arc::default(),
            connections: Default::default(),
            store: Default::default(),
        })
    }

    /// Lets a row say `use = name`. The factory runs once for each session that has such a row.
    pub fn with(
        mut self,
        name: &str,
        factory: impl Fn(&Row, &Wiring) -> Result<Part, String> + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.factories).insert(name.into(), Arc::new(factory));
        self
    }

    /// The store that `setup` configures.
    pub fn store(&self, setup: &Setup) -> Result<Arc<dyn Store>, RpcError> {
        self.build_store(setup).map_err(invalid)
    }

    /// Serves the sessions of `store` in this process. It must be used within a Tokio runtime.
    pub fn connect(self, store: Arc<dyn Store>) -> Box<dyn Client> {
        Box::new(Connection::new(Server::new(store, Box::new(self), Default::default())))
    }
}

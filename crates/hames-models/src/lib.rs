//! Models behind HTTP APIs.
//!
//! [`Providers`] turns a name into a model: a codec for its API, carried over one pooled connection,
//! with a key from wherever the user keeps it. A model makes one attempt; the kernel retries.

mod codecs;
mod endpoint;
mod failure;
mod keys;
mod model;
mod providers;
mod stream;

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

pub use codecs::Api;
pub use endpoint::{Connections, client_builder, post};
pub use keys::{KeyFiles, Mint};
pub use providers::{Catalogue, Choice, Providers, Settings, is_preset};

/// A client's environment.
pub type Variables = BTreeMap<String, String>;

/// The body that a built-in codec sends for `request`.
pub fn encode(
    profile: &hames_protocol::ModelProfile,
    request: &hames_kernel::parts::Request,
) -> Result<Vec<u8>, String> {
    let api: Api = serde_json::from_value(profile.api.as_str().into())
        .map_err(|_| format!("hames has no codec for the API `{}`", profile.api))?;
    api.encode(profile, request).map(|encoded| encoded.body).map_err(|error| error.to_string())
}

/// Writes a file that only its owner may read, so that a reader sees all of one version.
pub fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut staged = tempfile::NamedTempFile::new_in(folder)?;
    staged.write_all(bytes)?;
    staged.as_file().sync_data()?;
    Ok(staged.persist(path).map(drop)?)
}

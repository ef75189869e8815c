//! What `hames loaded` says of packages.

use std::sync::Arc;

use hames_kernel::parts::Context;
use hames_protocol::methods::Loaded;

use super::Package;

pub struct Listing(pub Vec<Arc<Package>>);

#[async_trait::async_trait]
impl Context for Listing {
    async fn loaded(&self) -> Vec<Loaded> {
        let mut all = Vec::new();
        for package in &self.0 {
            let row = |kind: &str, note: &str, skipped| Loaded {
                kind: kind.into(),
                name: package.name().into(),
                origin: package.root().display().to_string(),
                note: note.into(),
                skipped,
            };
            all.push(row("plugin", &package.manifest.version, false));
            all.extend(
                (!package.contents.agents.is_empty()).then(|| row("agent", "agent files are not read", true)),
            );
        }
        all
    }
}

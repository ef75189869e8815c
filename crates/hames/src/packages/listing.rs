//! What `hames loaded` says of packages.

use std::sync::Arc;

use hames_kernel::parts::Context;
use hames_protocol::methods::Loaded;

use super::Package;

pub struct Listing(pub Vec<Arc<Package>>);

#[async_trait::async_trait]
impl Context for Listing {
    async fn loaded(&self) -> Vec<Loaded> {
        let row = |package: &Arc<Package>| Loaded {
            kind: "plugin".into(),
            name: package.name().into(),
            origin: package.root().display().to_string(),
            note: package.manifest.version.clone(),
            skipped: false,
        };
        self.0.iter().map(row).collect()
    }
}

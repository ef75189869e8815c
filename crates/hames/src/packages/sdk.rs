//! The plugin SDKs, which the binary carries so that a plugin needs nothing installed.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

const FILES: &[(&str, &str)] = &[
    ("python/hames_plugin/__init__.py", include_str!("sdk/python/__init__.py")),
    ("python/hames_plugin/_handles.py", include_str!("sdk/python/_handles.py")),
    ("python/hames_plugin/_peer.py", include_str!("sdk/python/_peer.py")),
    ("python/hames_plugin/_plugin.py", include_str!("sdk/python/_plugin.py")),
    ("python/hames_plugin/_schema.py", include_str!("sdk/python/_schema.py")),
    ("node_modules/hames/plugin.js", include_str!("sdk/plugin.js")),
    (
        "node_modules/hames/package.json",
        r#"{"name": "hames", "type": "module", "exports": {"./plugin": "./plugin.js"}}"#,
    ),
];

/// Python's, and Node's. The latter lies above every copy in the cache, so Node finds it unless a package brings its own.
pub fn folders(plugins: &Path) -> [PathBuf; 2] {
    ["python", "node_modules"].map(|name| plugins.join(name))
}

pub fn provide(plugins: &Path) -> io::Result<()> {
    let stale = FILES.iter().map(|(name, text)| (plugins.join(name), text.as_bytes()));
    stale
        .filter(|(path, bytes)| fs::read(path).ok().as_deref() != Some(bytes))
        .try_for_each(|(path, bytes)| hames_models::replace_file(&path, bytes))
}

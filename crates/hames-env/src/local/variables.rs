//! What a sandboxed command's environment says of caches, temporary files and the network.

use std::path::{Path, PathBuf};

use crate::{Rights, Variables};

/// Each tool's cache, below the project's own. What one project's commands write, no other project ever runs.
const CACHES: &[(&str, &str)] = &[
    ("XDG_CACHE_HOME", ""),
    ("npm_config_cache", "npm"),
    ("npm_config_store_dir", "pnpm"),
    ("YARN_CACHE_FOLDER", "yarn"),
    ("BUN_INSTALL_CACHE_DIR", "bun"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("GOCACHE", "go-build"),
    ("GOMODCACHE", "go-mod"),
    ("GRADLE_USER_HOME", "gradle"),
    ("CCACHE_DIR", "ccache"),
];
const PROXIES: &[&str] = &["http_proxy", "https_proxy", "all_proxy"];

pub fn sandboxed(
    mut variables: Variables,
    rights: &Rights,
    temporary: &Path,
    proxy: Option<u16>,
) -> Variables {
    let place = |name: &str, default: &str| {
        let path =
            variables.get(name).map(PathBuf::from).or_else(|| Some(rights.home.as_ref()?.join(default)));
        path.filter(|path| path.is_dir()).map(|path| path.display().to_string())
    };
    let mut added = Vec::new();
    // What the user has downloaded stays usable.
    if let Some(modules) = place("GOMODCACHE", "go/pkg/mod") {
        let online = variables.get("GOPROXY").map_or("https://proxy.golang.org,direct", String::as_str);
        added.push(("GOPROXY".into(), format!("file://{modules}/cache/download,{online}")));
    }
    added.extend(
        place("GRADLE_USER_HOME", ".gradle")
            .map(|home| ("GRADLE_RO_DEP_CACHE".into(), format!("{home}/caches"))),
    );
    added.extend(
        place("PLAYWRIGHT_BROWSERS_PATH", ".cache/ms-playwright")
            .map(|browsers| ("PLAYWRIGHT_BROWSERS_PATH".into(), browsers)),
    );
    let text = |path: &Path| path.display().to_string().trim_end_matches('/').to_owned();
    added.extend(
        CACHES
            .iter()
            .map(|(name, folder)| (name.to_string(), text(&rights.state_folder.join("cache").join(folder)))),
    );
    added.extend([
        ("TMPDIR".into(), text(temporary)),
        ("HAMES_WORKTREES".into(), text(&rights.state_folder.join("worktrees"))),
    ]);
    variables.retain(|name, _| !PROXIES.contains(&&*name.to_lowercase()));
    if let Some(port) = proxy {
        let values = PROXIES
            .iter()
            .map(|name| (*name, format!("http://127.0.0.1:{port}")))
            .chain([("no_proxy", "localhost,127.0.0.1,::1".into())]);
        added.extend(
            values.flat_map(|(name, value)| [(name.to_uppercase(), value.clone()), (name.into(), value)]),
        );
        added.extend([
            ("NODE_USE_ENV_PROXY".into(), "1".into()),
            ("npm_config_update_notifier".into(), "false".into()),
        ]);
    }
    variables.extend(added);
    variables
}

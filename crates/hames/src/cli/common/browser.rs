//! Shows a page in the person's browser.

use std::process::Stdio;

use hames_protocol::methods::Setup;

#[allow(clippy::disallowed_methods, reason = "the user's browser is meant to outlive hames")]
pub fn open(page: &str, setup: &Setup) {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let browser =
        setup.env.get("BROWSER").filter(|browser| !browser.is_empty()).map_or(usual, String::as_str);
    let mut command = tokio::process::Command::new(browser);
    let _the_address_is_printed =
        command.arg(page).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
}

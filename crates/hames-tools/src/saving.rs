//! Writes files, and records what changed for the people who watch.

use std::time::Duration;

use hames_kernel::CallContext;
use hames_kernel::parts::{Change, Entry, ToolError};
use similar::TextDiff;

use crate::paths;

const DIFF_TIME: Duration = Duration::from_millis(100);

/// Makes all of the changes or none.
pub async fn save(call: &CallContext, changes: Vec<Change>) -> Result<(), ToolError> {
    let mut diff = String::new();
    for Change { path, expected, content, .. } in &changes {
        let old = match expected {
            Some(_) => call.env().read(path).await?,
            None => Entry::Missing,
        };
        let old = if let Entry::File(bytes) = &old { Some(bytes) } else { None };
        let name = |side: &str, bytes: Option<_>| {
            bytes.map_or("/dev/null".into(), |_| format!("{side}/{}", paths::shown(call, path)))
        };
        let [before, after] =
            [old, content.as_ref()].map(|bytes| String::from_utf8_lossy(bytes.map_or(&[], Vec::as_slice)));
        let lines = TextDiff::configure().timeout(DIFF_TIME).diff_lines(&*before, &*after);
        diff += &lines.unified_diff().header(&name("a", old), &name("b", content.as_ref())).to_string();
    }
    call.env().write(changes).await?;
    call.show_diff(diff);
    Ok(())
}

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use hames_kernel::parts::{Context, ContextRequest};
use hames_protocol::Fragment;

const FILE: &str = "AGENTS.md";
/// Instructions go with every request. The model can read the rest of a longer file.
const MAX_BYTES: usize = 32 << 10;

/// Each `AGENTS.md` from the project's root down to the session's folder, as a fragment.
pub struct Instructions;

#[async_trait]
impl Context for Instructions {
    async fn fragments(&self, request: &ContextRequest<'_>) -> Result<Vec<Fragment>, String> {
        let mut fragments = Vec::new();
        let folders = request.folder.ancestors().take_while(|folder| folder.starts_with(request.project));
        for (ups, path) in folders.enumerate().filter_map(|(ups, folder)| Some((ups, find(folder)?))) {
            let unreadable =
                |error| format!("cannot read {}: {error}; mend the file or remove it", path.display());
            let text = read(&path, request.project).map_err(unreadable)?;
            if !text.is_empty() {
                let name = format!("{}{}", "../".repeat(ups), path.file_name().unwrap_or_default().display());
                fragments.insert(
                    0,
                    Fragment::new(name, format!("Follow these instructions of the project:\n\n{text}")),
                );
            }
        }
        Ok(fragments)
    }
}

/// The file under any of the spellings that it gets on systems which ignore case.
fn find(folder: &Path) -> Option<PathBuf> {
    [FILE, "agents.md", "Agents.md", "AGENTS.MD"]
        .into_iter()
        .map(|name| folder.join(name))
        .find(|path| path.is_file())
}

fn read(path: &Path, project: &Path) -> io::Result<String> {
    // A cloned repository could link this name to a private key, to have it sent to the model.
    if !fs::canonicalize(path)?.starts_with(project) {
        return Ok(format!(
            "{FILE} was not loaded, as it is a link to a file outside the project. Tell the user so."
        ));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(4 * MAX_BYTES as u64).read_to_end(&mut bytes)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n");
    let text = text.trim();
    if text.len() <= MAX_BYTES {
        return Ok(text.into());
    }
    let start = &text[..text.floor_char_boundary(MAX_BYTES)];
    Ok(format!(
        "{}\n[The file goes on. Read the rest of it.]",
        start.rsplit_once('\n').map_or(start, |(lines, _)| lines)
    ))
}

use async_trait::async_trait;
use hames_kernel::CallContext;
use hames_kernel::parts::{Entry, ToolError, TypedTool};
use hames_protocol::{Content, Effects};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::text::document::Document;
use crate::{Output, paths, said, seen};

const IMAGE_SIGNATURES: &[&[u8]] = &[b"\x89PNG", b"\xFF\xD8\xFF", b"GIF87a", b"GIF89a"];

/// A model with so little room is a small one, which asks for one line and then guesses the rest.
/// It gets the whole of a file that is no longer than a tenth of that room.
const SMALL_ROOM: usize = 16_000;

/// Reads a file, an image or a folder.
pub struct Read;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    #[serde(alias = "file_path")]
    path: String,
    /// First line, from 1
    offset: Option<usize>,
    /// Number of lines
    limit: Option<usize>,
}

#[async_trait]
impl TypedTool for Read {
    type Args = Args;
    const NAME: &'static str = "read";
    const DESCRIPTION: &'static str = include_str!("descriptions/read.md");

    async fn effects(&self, args: &Args, call: &CallContext) -> Result<Effects, ToolError> {
        paths::reading(call, &args.path).await
    }

    async fn run(&self, args: Args, call: &CallContext) -> Output {
        let path = paths::resolve(call, &args.path).await?.path;
        let name = paths::shown(call, &path);
        let bytes = match call.read(&path).await? {
            Entry::Missing => return Err(paths::missing(call, &path).await),
            Entry::Folder(names) if names.is_empty() => return said(format!("The folder {name} is empty.")),
            Entry::Folder(names) => return said(window(&names.join("\n"), &args, call.output_limit())?),
            Entry::File(bytes) => bytes,
        };
        seen::record(call, &path, &bytes);
        if IMAGE_SIGNATURES.iter().any(|signature| bytes.starts_with(signature))
            || (bytes.starts_with(b"RIFF") && bytes.get(8..12) == Some(b"WEBP"))
        {
            return Ok(vec![Content::text(format!("{name} is an image.")), call.image(&name, bytes).await?]);
        }
        let document = Document::decode(&bytes)
            .map_err(|problem| format!("{name} ({} bytes) {problem}. Look at it with shell.", bytes.len()))?;
        if document.text.trim().is_empty() {
            return said(format!(
                "{name} is empty{}.",
                if document.text.is_empty() { "" } else { " but for whitespace" }
            ));
        }
        let note = if document.legacy {
            "\n[The file is not UTF-8. ⟨E9⟩ stands for the byte E9; copy it in that form to edit it.]"
        } else {
            ""
        };
        said(window(&call.secrets().mask(document.text), &args, call.output_limit())? + note)
    }
}

/// The lines asked for, as far as they fit in `room` bytes, and how to get the rest.
fn window(text: &str, args: &Args, room: usize) -> Result<String, String> {
    let (first, total) = (args.offset.unwrap_or(1).max(1), text.lines().count());
    if first > total {
        return Err(format!("There are only {total} lines. Try again with a smaller offset, or none."));
    }
    let limit = args.limit.filter(|limit| *limit > 0 && (room >= SMALL_ROOM || text.len() > room / 10));
    let (mut shown, mut last) = (String::new(), first - 1);
    for line in text.lines().skip(last).take(limit.unwrap_or(usize::MAX)) {
        if shown.len() + line.len() > room && last >= first {
            break;
        }
        let fitting = line.floor_char_boundary(room);
        shown.extend([&line[..fitting], "\n"]);
        if fitting < line.len() {
            shown += &format!(
                "[This line has {} more bytes. Use shell or grep for them.]\n",
                line.len() - fitting
            );
        }
        last += 1;
    }
    if last < total {
        shown += &format!("[Lines {first}-{last} of {total}. For more, use offset {}.]", last + 1);
    } else if first > 1 {
        shown += &format!("[Lines {first}-{last} of {total}.]");
    }
    Ok(shown)
}

//! Files as the person's editor has them.
//!
//! Unsaved text is saved just before a call changes its file. So checkpoints take it for the person's, and no undo loses it.

use std::path::Path;

use hames_protocol::{Effects, Hash};

use crate::CallContext;
use crate::parts::{Change, Entry, EnvError};

const BOM: &str = "\u{feff}";

/// Editors hand out text without a byte order mark, and some with their own line endings.
fn in_the_form_of(saved: &str, text: &str) -> Option<String> {
    let plain = |text: &str| text.trim_start_matches(BOM).replace("\r\n", "\n");
    let text = Some(plain(text)).filter(|text| *text != plain(saved))?;
    let text = if saved.contains("\r\n") { text.replace('\n', "\r\n") } else { text };
    Some(if saved.starts_with(BOM) { format!("{BOM}{text}") } else { text })
}

impl CallContext {
    /// Reads a file with its unsaved changes, or lists a folder.
    pub async fn read(&self, path: &Path) -> Result<Entry, EnvError> {
        let entry = self.env().read(path).await?;
        Ok(self.unsaved(path, &entry).await.map_or(entry, |text| Entry::File(text.into())))
    }

    async fn unsaved(&self, path: &Path, entry: &Entry) -> Option<String> {
        let (editor, Entry::File(bytes)) = (self.turn.session.parts.editor.as_ref()?, entry) else {
            return None;
        };
        let saved = str::from_utf8(bytes).ok()?;
        in_the_form_of(saved, &editor.text(self.id().0, path, saved).await?)
    }

    pub(crate) async fn save_buffers(&self, effects: &Effects) {
        for path in effects.writes.iter().filter(|_| self.turn.session.parts.editor.is_some()) {
            if let Ok(entry @ Entry::File(saved)) = &self.env().read(path).await
                && let Some(text) = self.unsaved(path, entry).await
            {
                let change = Change {
                    path: path.clone(),
                    expected: Some(Hash::of(saved)),
                    content: Some(text.into()),
                    like: None,
                };
                let _otherwise_the_tool_finds_the_file_changed = self.env().write(vec![change]).await;
            }
        }
    }

    pub(crate) async fn show_buffers(&self, effects: &Effects) {
        let Some(editor) = &self.turn.session.parts.editor else { return };
        for path in &effects.writes {
            if let Ok(Entry::File(bytes)) = self.env().read(path).await
                && let Ok(text) = str::from_utf8(&bytes)
            {
                editor.show(self.id().0, path, text.trim_start_matches(BOM)).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unsaved_text_keeps_the_files_mark_and_line_endings() {
        assert_eq!(in_the_form_of("\u{feff}a\r\nb\n", "a\nb\n"), None);
        assert_eq!(in_the_form_of("\u{feff}a\r\n", "a\nb\n").as_deref(), Some("\u{feff}a\r\nb\r\n"));
    }
}

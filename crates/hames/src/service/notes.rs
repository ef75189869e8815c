//! Memory, as clients read and change it.

use std::fs;

use hames_agent::memory::{Change, Library, Note, decode};
use hames_protocol::methods::{MemoryChange, MemoryListing, MemoryNote};

const SOURCE: &str = "memory/change";

pub async fn read(library: &Library) -> MemoryListing {
    let (notes, skipped) = library.read();
    let mut problems = Vec::from_iter(skipped.iter().map(|(path, why)| format!("{}: {why}", path.display())));
    let history = library.log().await.unwrap_or_else(|why| {
        problems.push(why);
        Vec::new()
    });
    let whole = |note: Note| {
        let text = fs::read(&note.path).map_or(note.text, |bytes| decode(&bytes));
        MemoryNote { name: note.id, description: note.description, text }
    };
    MemoryListing { notes: notes.into_iter().map(whole).collect(), history, problems }
}

pub async fn change(library: &Library, change: MemoryChange) -> Result<(), String> {
    let (verb, id, text) = match change {
        MemoryChange::Revert { commit } => return library.revert(Some(&commit)).await.map(drop),
        MemoryChange::Forget { name } => ("Forget", library.find(&name)?.id, None),
        MemoryChange::Write { text, .. } if text.trim().is_empty() => {
            return Err("the note is empty, so nothing was changed; forget it to remove it".into());
        }
        MemoryChange::Write { name, text } => {
            let id = library
                .find(&name)
                .map_or_else(|_| name.trim().trim_end_matches(".md").into(), |note| note.id);
            ("Edit", id, Some(format!("{}\n", text.trim())))
        }
    };
    let subject = format!("{verb} {id}");
    library.commit(&[Change { id, text }], &subject, SOURCE).await
}

//! Changes as a unified diff.

use std::collections::BTreeMap;
use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use super::Shadow;
use super::journal::{Author, TurnFiles};
use super::restore::shown;
use super::version::{Change, Version};

/// Counting happens during a step, so it is bounded.
const MAX_COUNTED_FILES: usize = 200;
const MAX_COUNTED_BYTES: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_millis(200);

/// As git writes a name that a reader would otherwise take to end early.
fn quoted(name: String) -> String {
    let is_special = |letter: char| letter.is_ascii_control() || matches!(letter, '"' | '\\');
    let spelled = |letter: char| match letter {
        '\t' | '\n' | '"' | '\\' => letter.escape_default().to_string(),
        _ if is_special(letter) => format!("\\{:03o}", letter as u8),
        _ => letter.into(),
    };
    if name.contains(is_special) {
        format!("\"{}\"", String::from_iter(name.chars().map(spelled)))
    } else {
        name
    }
}

impl Shadow {
    fn text(&self, version: Version) -> Option<String> {
        let Some((oid, size)) = version.blob() else {
            return (!matches!(version, Version::Skipped(_))).then(String::new);
        };
        String::from_utf8(self.objects.get(oid, size)?).ok().filter(|text| !text.contains('\0'))
    }

    /// The lines added and removed.
    pub(super) fn count_lines(&self, changes: &[Change]) -> (u64, u64) {
        let is_small = |change: &&Change| {
            [change.before, change.after]
                .iter()
                .all(|version| version.blob().is_none_or(|(_, size)| size <= MAX_COUNTED_BYTES))
        };
        let texts = changes
            .iter()
            .filter(is_small)
            .take(MAX_COUNTED_FILES)
            .filter_map(|change| self.text(change.before).zip(self.text(change.after)));
        texts.fold((0, 0), |(added, removed), (old, new)| {
            let diff = TextDiff::configure().timeout(PATIENCE / 10).diff_lines(&old, &new);
            let count = |tag| diff.iter_all_changes().filter(|line| line.tag() == tag).count() as u64;
            (added + count(ChangeTag::Insert), removed + count(ChangeTag::Delete))
        })
    }

    /// A file's changes are joined, unless the user's came between them.
    pub(super) fn unified<'a>(&self, turns: impl Iterator<Item = &'a TurnFiles>) -> String {
        let (mut runs, mut notes): (BTreeMap<_, Vec<(Author, Change)>>, _) = (BTreeMap::new(), String::new());
        for turn in turns {
            notes.extend(turn.gaps.iter().map(|gap| format!("# not shown: {gap}\n")));
            for (author, change) in turn.changes.iter().filter(|(author, _)| *author != Author::User) {
                let runs = runs.entry(&change.name).or_default();
                match runs.last_mut().filter(|(by, last)| by == author && last.after == change.before) {
                    Some((_, last)) => last.after = change.after,
                    None => runs.push((*author, change.clone())),
                }
            }
        }
        notes
            + &runs
                .into_values()
                .flatten()
                .map(|(author, change)| self.of_file(author, &change))
                .collect::<String>()
    }

    fn of_file(&self, author: Author, Change { name, before, after, .. }: &Change) -> String {
        let [name, a, b] = ["", "a/", "b/"].map(|side| quoted(format!("{side}{}", shown(name))));
        if let (Version::Skipped(gap), _) | (_, Version::Skipped(gap)) = (before, after) {
            return format!("# not shown: {name}: {}\n", gap.reason());
        }
        let mode = |version: &Version| match version {
            Version::File { mode, .. } => Some(if mode & 0o100 == 0 { "100644" } else { "100755" }),
            Version::Link { .. } => Some("120000"),
            _ => None,
        };
        let modes = match (mode(before), mode(after)) {
            (old, new) if old == new && before.blob() == after.blob() => return String::new(),
            (None, Some(new)) => format!("new file mode {new}\n"),
            (Some(old), None) => format!("deleted file mode {old}\n"),
            (Some(old), Some(new)) if old != new => format!("old mode {old}\nnew mode {new}\n"),
            _ => String::new(),
        };
        let [old, new] =
            [(&*a, before), (&*b, after)].map(|(side, version)| version.blob().map_or("/dev/null", |_| side));
        let body = match self.text(*before).zip(self.text(*after)) {
            Some((was, is)) => TextDiff::configure()
                .timeout(PATIENCE)
                .diff_lines(&was, &is)
                .unified_diff()
                .header(old, new)
                .to_string(),
            None => format!("Binary files {old} and {new} differ\n"),
        };
        let doubt = if author == Author::Doubtful { "# this change may be yours\n" } else { "" };
        format!("{doubt}diff --git {a} {b}\n{modes}{body}")
    }
}

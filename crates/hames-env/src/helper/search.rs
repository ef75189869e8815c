//! Finds files and lines, as ripgrep would.

use std::io;
use std::path::Path;
use std::time::Instant;

use globset::GlobBuilder;
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use hames_kernel::parts::{EnvError, Found, Hit, Search};
use ignore::WalkBuilder;

const MAX_LINE_SHOWN: usize = 300;
const MAX_LINE_READ: usize = 32 << 20;

/// Walks hidden files too, but not `.git` or what ignore files name.
pub fn walker(root: &Path) -> WalkBuilder {
    // Outside a repository `.gitignore` still counts, but nothing would say where its parents stop counting.
    let in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
    let mut walker = WalkBuilder::new(root);
    walker
        .hidden(false)
        .require_git(in_repository)
        .parents(in_repository)
        .filter_entry(|entry| entry.file_name() != ".git");
    walker
}

pub fn run(search: &Search) -> Result<Found, EnvError> {
    let glob = search.glob.as_deref().map(|glob| {
        let anywhere =
            if glob.contains('/') { glob.trim_start_matches("./").to_owned() } else { format!("**/{glob}") };
        GlobBuilder::new(&anywhere).literal_separator(true).build().map(|glob| glob.compile_matcher())
    });
    let glob = glob
        .transpose()
        .map_err(|error| EnvError::Failed(format!("The glob is not valid: {}.", error.kind())))?;
    let matcher = search.pattern.as_deref().map(|pattern| {
        RegexMatcherBuilder::new().multi_line(true).crlf(true).line_terminator(Some(b'\n')).build(pattern)
    });
    let invalid = |error| {
        EnvError::Failed(format!(
            "The pattern is not a valid one-line regular expression. To match ( [ {{ . * + ? | as text, put \\ before it.\n{error}"
        ))
    };
    let matcher = matcher.transpose().map_err(invalid)?;
    let mut searcher = SearcherBuilder::new();
    searcher.binary_detection(BinaryDetection::quit(0)).heap_limit(Some(MAX_LINE_READ));
    let mut searcher = searcher.before_context(search.context).after_context(search.context).build();

    let (since, mut found) = (Instant::now(), Found::default());
    for entry in walker(&search.root).sort_by_file_name(Ord::cmp).build().flatten() {
        if found.hits.len() > search.limit || since.elapsed() > search.time_limit {
            found.partial = true;
            break;
        }
        let path = entry.path();
        let relative = if entry.depth() == 0 {
            Path::new(entry.file_name())
        } else {
            path.strip_prefix(&search.root).unwrap_or(path)
        };
        let Some(kind) = entry.file_type().filter(|kind| !kind.is_dir()) else { continue };
        if glob.as_ref().is_some_and(|glob| !glob.is_match(relative) && !glob.is_match(path)) {
            continue;
        }
        let hit = Hit { path: path.to_string_lossy().as_ref().into(), matched: true, ..Hit::default() };
        match &matcher {
            None => found.hits.push(hit),
            Some(matcher) if kind.is_file() => {
                let lines = Lines { matcher, file: hit, hits: &mut found.hits, limit: search.limit };
                found.partial |= searcher
                    .search_path(matcher, path, lines)
                    .is_err_and(|error| error.kind() != io::ErrorKind::PermissionDenied);
            }
            Some(_) => {}
        }
    }
    found.partial |= found.hits.len() > search.limit;
    found.hits.truncate(search.limit);
    Ok(found)
}

struct Lines<'a> {
    matcher: &'a RegexMatcher,
    file: Hit,
    hits: &'a mut Vec<Hit>,
    limit: usize,
}

impl Lines<'_> {
    fn add(&mut self, line: Option<u64>, bytes: &[u8], matched: bool) -> io::Result<bool> {
        let bytes = bytes.trim_ascii_end();
        let cut = bytes.len() > MAX_LINE_SHOWN;
        let at =
            if cut { self.matcher.find(bytes).ok().flatten().map_or(0, |found| found.start()) } else { 0 };
        let start = at.saturating_sub(MAX_LINE_SHOWN / 3);
        let text =
            String::from_utf8_lossy(&bytes[start..bytes.len().min(start + MAX_LINE_SHOWN)]).into_owned();
        self.hits.push(Hit { line: line.unwrap_or(0), text, cut, matched, ..self.file.clone() });
        Ok(self.hits.len() <= self.limit)
    }
}

impl Sink for Lines<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch) -> io::Result<bool> {
        self.add(found.line_number(), found.bytes(), true)
    }

    fn context(&mut self, _: &Searcher, near: &SinkContext) -> io::Result<bool> {
        self.add(near.line_number(), near.bytes(), false)
    }
}

//! Colours code by its tokens. A grammar engine would be more exact, and add megabytes to every process.

use ratatui_core::style::{Color, Style};

use super::text::{DIM, PLAIN, Row};

/// A language to a line: its names, line comment, block comment, quotes and keywords.
const LANGUAGES: &str = include_str!("languages.txt");

const KEYWORD: Style = PLAIN.fg(Color::Magenta);
const STRING: Style = PLAIN.fg(Color::Green);
const NUMBER: Style = PLAIN.fg(Color::Yellow);
const TYPE: Style = PLAIN.fg(Color::Cyan);
const CALL: Style = PLAIN.fg(Color::Blue);

#[derive(Default)]
pub struct Highlighter {
    comment: &'static str,
    block: Option<(&'static str, &'static str)>,
    quotes: &'static str,
    keywords: Vec<&'static str>,
    /// Numbers and capitals are only words there.
    is_shell: bool,
    /// What closes the comment or string that an earlier line left open, and its style.
    open: Option<(&'static str, Style)>,
}

impl Highlighter {
    /// For a language's name, or a file's path. Code in an unknown language stays plain.
    pub fn new(name: &str) -> Self {
        let name = name.rsplit(['.', '/']).next().unwrap_or_default().to_lowercase();
        let language = LANGUAGES.lines().find_map(|line| {
            let [names, comment, block, quotes, keywords] = line.split('|').collect::<Vec<_>>()[..] else {
                return None;
            };
            names.split(' ').any(|known| known == name).then(|| Self {
                comment,
                block: block.split_once(' '),
                quotes,
                keywords: keywords.split(' ').collect(),
                is_shell: names.starts_with("sh "),
                open: None,
            })
        });
        language.unwrap_or_default()
    }

    /// Appends the next line to `row`.
    pub fn line(&mut self, mut row: Row, line: &str) -> Row {
        if self.keywords.is_empty() {
            return row.and(line, PLAIN);
        }
        let mut at = 0;
        while at < line.len() {
            let (length, style) = self.token(&line[..at], &line[at..]);
            row.push(&line[at..at + length], style);
            at += length;
        }
        row
    }

    fn token(&mut self, before: &str, rest: &str) -> (usize, Style) {
        if let Some((close, style)) = self.open {
            let end = rest.find(close).inspect(|_| self.open = None);
            return (end.map_or(rest.len(), |end| end + close.len()), style);
        }
        let blocks = self.block.map(|(open, close)| (open, close, DIM)).into_iter();
        let strings = ["\"\"\"", "'''"].into_iter().filter(|_| !self.quotes.is_empty());
        let mut long = blocks.chain(strings.map(|quote| (quote, quote, STRING)));
        if let Some((open, close, style)) = long.find(|(open, ..)| rest.starts_with(open)) {
            self.open = Some((close, style));
            return (open.len(), style);
        }
        // As in `$#` and `https://`, a mark that follows other marks or a word begins no comment.
        let is_apart = !before.ends_with(|letter: char| !letter.is_whitespace() && letter != ';');
        if !self.comment.is_empty() && is_apart && rest.starts_with(self.comment) {
            return (rest.len(), DIM);
        }
        let first = rest.chars().next().unwrap_or_default();
        if self.quotes.contains(first) {
            let mut escaped = false;
            let end = rest[1..].find(|letter| {
                let closes = letter == first && !escaped;
                escaped = letter == '\\' && !escaped;
                closes
            });
            return end.map_or((1, PLAIN), |end| (end + 2, STRING));
        }
        let length =
            rest.find(|letter: char| !letter.is_alphanumeric() && letter != '_').unwrap_or(rest.len());
        let (word, after) = rest.split_at(length);
        let style = match first {
            _ if length == 0 => return (first.len_utf8(), PLAIN),
            '0'..='9' if !self.is_shell => NUMBER,
            _ if self.keywords.contains(&word) && !before.ends_with(['.', '-']) => KEYWORD,
            _ if after.starts_with('(') || after.starts_with("!(") => CALL,
            'A'..='Z' if !self.is_shell => TYPE,
            _ => PLAIN,
        };
        (length, style)
    }
}

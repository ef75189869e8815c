//! Cuts HTML into tags and text, in one pass. Any input gives some result.

use pulldown_cmark::{Event, Parser};

/// Their content is not markup.
const RAW: [&str; 4] = ["script", "style", "textarea", "title"];
const LONGEST_REFERENCE: usize = 33;

pub enum Token<'a> {
    Text(&'a str),
    Open(Tag<'a>),
    Close(String),
}

pub struct Tag<'a> {
    pub name: String,
    attributes: Vec<(&'a str, &'a str)>,
    /// It ends in `/>`.
    pub is_empty: bool,
    /// All that is in a script, a style, a text area or a title, whose end gives no token.
    pub raw: Option<&'a str>,
}

impl Tag<'_> {
    pub fn get(&self, name: &str) -> Option<String> {
        self.attributes.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| decode(value))
    }
}

pub struct Tokens<'a>(pub &'a str);

impl<'a> Tokens<'a> {
    fn until(&mut self, ends: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.find(ends).unwrap_or(self.0.len()));
        taken
    }

    fn skip(&mut self, start: &str) -> bool {
        self.0.strip_prefix(start).map(|rest| self.0 = rest).is_some()
    }

    fn past(&mut self, end: &str) -> &'a str {
        let taken;
        (taken, self.0) = self.0.split_once(end).unwrap_or((self.0, ""));
        taken
    }

    fn tag(&mut self) -> Tag<'a> {
        let ends = |c: char| c.is_ascii_whitespace() || c == '>';
        let name = self.until(|c| ends(c) || c == '/').to_ascii_lowercase();
        let mut tag = Tag { name, attributes: Vec::new(), is_empty: false, raw: None };
        loop {
            tag.is_empty = self.until(|c| !c.is_ascii_whitespace() && c != '/').ends_with('/');
            if self.skip(">") || self.0.is_empty() {
                return tag;
            }
            let (key, mut value) = (self.until(|c| ends(c) || c == '=' || c == '/'), "");
            self.0 = self.0.trim_ascii_start();
            if self.skip("=") {
                self.0 = self.0.trim_ascii_start();
                value = match ["\"", "'"].into_iter().find(|quote| self.skip(quote)) {
                    Some(quote) => self.past(quote),
                    None => self.until(ends),
                };
            }
            tag.attributes.push((key, value));
        }
    }

    fn raw(&mut self, name: &str) -> &'a str {
        let closes = |at: &usize| {
            self.0.get(at + 2..at + 2 + name.len()).is_some_and(|own| own.eq_ignore_ascii_case(name))
        };
        let end = self.0.match_indices("</").map(|(at, _)| at).find(closes).unwrap_or(self.0.len());
        let raw;
        (raw, self.0) = self.0.split_at(end);
        self.past(">");
        raw
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            if !self.skip("<") {
                return Some(self.until(|c| c == '<')).filter(|text| !text.is_empty()).map(Token::Text);
            }
            if self.0.starts_with("!--") {
                self.past("-->");
            } else if self.0.starts_with(['!', '?']) {
                self.past(">");
            } else if self.skip("/") {
                return Some(Token::Close(self.tag().name));
            } else if self.0.starts_with(|c: char| c.is_ascii_alphabetic()) {
                let mut tag = self.tag();
                tag.raw = (RAW.contains(&&*tag.name) && !tag.is_empty).then(|| self.raw(&tag.name));
                return Some(Token::Open(tag));
            } else {
                return Some(Token::Text("<"));
            }
        }
    }
}

/// Resolves character references. Markdown has the same ones, and its parser is in the binary anyway.
pub fn decode(mut text: &str) -> String {
    let mut decoded = String::new();
    while let Some(at) = text.find('&') {
        decoded += &text[..at];
        text = &text[at..];
        let name = text
            .bytes()
            .skip(1)
            .take(LONGEST_REFERENCE)
            .take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'#');
        let reference = text.get(..name.count() + 2).filter(|reference| reference.ends_with(';'));
        match reference {
            Some(reference) => Parser::new(reference).for_each(|event| {
                if let Event::Text(piece) = event {
                    decoded += &piece;
                }
            }),
            None => decoded.push('&'),
        }
        text = &text[reference.map_or(1, str::len)..];
    }
    decoded + text
}

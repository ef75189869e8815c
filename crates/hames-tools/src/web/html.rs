//! HTML as tags and text. No tree is built, so no depth of nesting costs stack or time.

use html5gum::{DefaultEmitter, StartTag, Tokenizer, naive_next_state};

pub enum Token {
    Text(String),
    Open(Tag),
    Close(String),
}

pub struct Tag {
    pub name: String,
    /// It ends in `/>`, and no end tag is needed.
    pub is_empty: bool,
    start: StartTag<()>,
}

impl Tag {
    pub fn get(&self, name: &str) -> Option<String> {
        self.start.attributes.get(name.as_bytes()).map(|value| text(value))
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

pub fn tokens(html: &str) -> impl Iterator<Item = Token> {
    let mut emitter = DefaultEmitter::default();
    // What is in a script or a style is then text.
    emitter.naively_switch_states(true);
    Tokenizer::new_with_emitter(html, emitter).flatten().filter_map(|token| match token {
        html5gum::Token::String(string) => Some(Token::Text(text(&string))),
        html5gum::Token::StartTag(start) => {
            let is_empty = start.self_closing && naive_next_state(&start.name).is_none();
            Some(Token::Open(Tag { name: text(&start.name), is_empty, start }))
        }
        html5gum::Token::EndTag(end) => Some(Token::Close(text(&end.name))),
        _ => None,
    })
}

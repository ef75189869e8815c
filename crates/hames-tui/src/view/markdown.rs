//! Markdown as rows. Only a table depends on the width.
//!
//! Code has no margin and is left for the terminal to wrap, so that it can be copied as it is.

use pulldown_cmark::{Alignment, CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};
use ratatui_core::style::{Color, Style};

use super::diff;
use super::highlight::Highlighter;
use super::table::table;
use super::text::{ACCENT, BOLD, CODE, DIM, PLAIN, Row, row};

/// Deeper lists and quotes are indented no further.
const DEEPEST: usize = 12;

#[derive(Default)]
pub struct Rendered {
    pub rows: Vec<Row>,
    /// Where the last top-level block begins: in the source, and in `rows`.
    pub last_block: (usize, usize),
    /// The first row of a table that nothing follows, and that may therefore still grow wider.
    pub open_table: Option<usize>,
}

#[derive(Default)]
struct Writer {
    done: Rendered,
    current: Option<Row>,
    styles: Vec<Style>,
    /// For each quote or item that is open: what its next row begins with, and what later ones do.
    margins: Vec<(String, String)>,
    /// For each open list, its next number.
    lists: Vec<Option<u64>>,
    /// The language and the text of a code block.
    code: Option<(String, String)>,
    table: Option<(Vec<Alignment>, Vec<Vec<Row>>)>,
    link: String,
    wants_gap: bool,
}

/// With `plain`, a table is spelled out for a screen reader.
pub fn render(source: &str, columns: usize, plain: bool) -> Rendered {
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let (mut writer, mut depth) = (Writer::default(), 0);
    for (event, range) in Parser::new_ext(source, options).into_offset_iter() {
        if depth == 0 {
            writer.gap();
            let line = source[..range.start].rfind('\n').map_or(0, |at| at + 1);
            writer.done.last_block = (line, writer.done.rows.len());
        }
        match event {
            Event::Start(tag) => {
                depth += 1;
                writer.start(tag);
            }
            Event::End(tag) => {
                depth -= 1;
                writer.end(tag, columns, plain);
            }
            Event::Text(text) | Event::InlineHtml(text) | Event::Html(text) => writer.text(&text),
            Event::Code(code) => writer.push(&code, CODE),
            Event::SoftBreak | Event::HardBreak => writer.end_row(),
            Event::TaskListMarker(done) => writer.push(if done { "[x] " } else { "[ ] " }, DIM),
            Event::Rule => {
                writer.push("────────", DIM);
                writer.end_block();
            }
            _ => {}
        }
    }
    writer.done
}

/// The text of the last block of code.
pub fn last_code(source: &str) -> String {
    let (mut code, mut is_inside) = (String::new(), false);
    for event in Parser::new(source) {
        match event {
            Event::Start(Tag::CodeBlock(_)) => (code, is_inside) = (String::new(), true),
            Event::End(TagEnd::CodeBlock) => is_inside = false,
            Event::Text(text) if is_inside => code += &text,
            _ => {}
        }
    }
    code.trim_end().into()
}

impl Writer {
    fn style(&self) -> Style {
        self.styles.iter().fold(PLAIN, |all, style| all.patch(*style))
    }

    fn hang(&self) -> String {
        self.margins.iter().take(DEEPEST).map(|(_, later)| later.as_str()).collect()
    }

    fn gap(&mut self) {
        if std::mem::take(&mut self.wants_gap) {
            self.done.rows.push(row(self.hang().trim_end(), DIM));
        }
    }

    fn text(&mut self, text: &str) {
        if let Some((_, code)) = &mut self.code {
            return code.push_str(text);
        }
        for piece in text.split_inclusive('\n') {
            self.push(piece.trim_end_matches(['\r', '\n']), self.style());
            if piece.ends_with('\n') {
                self.end_row();
            }
        }
    }

    fn push(&mut self, text: &str, style: Style) {
        if self.current.is_none() {
            self.gap();
            let margins = self.margins.iter_mut().take(DEEPEST);
            let margin: String =
                margins.map(|(next, later)| std::mem::replace(next, later.clone())).collect();
            self.current = Some(row(&margin, DIM).words(&self.hang()));
        }
        self.current.iter_mut().for_each(|current| current.push(text, style));
    }

    fn end_row(&mut self) {
        if let Some(current) = self.current.take() {
            self.done.rows.push(current);
            self.done.open_table = None;
        }
    }

    /// Lists are always tight: whether one is loose is not known until it ends.
    fn end_block(&mut self) {
        self.end_row();
        self.wants_gap = self.lists.is_empty() && !self.done.rows.is_empty();
    }

    fn start(&mut self, tag: Tag) {
        match tag {
            Tag::Emphasis => self.styles.push(PLAIN.italic()),
            Tag::Strong | Tag::TableHead => self.styles.push(BOLD),
            Tag::Strikethrough => self.styles.push(PLAIN.crossed_out()),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.link = dest_url.into_string();
                self.styles.push(PLAIN.fg(Color::Blue).underlined());
            }
            Tag::TableCell => self.current = Some(Row::default()),
            Tag::TableRow => self.table.iter_mut().for_each(|(_, rows)| rows.push(Vec::new())),
            block => {
                self.end_row();
                self.gap();
                self.start_block(block);
            }
        }
    }

    fn start_block(&mut self, tag: Tag) {
        match tag {
            Tag::Heading { level, .. } => {
                self.styles.push(if level <= HeadingLevel::H2 { ACCENT.bold() } else { BOLD });
            }
            Tag::BlockQuote(_) => self.margins.push(("│ ".into(), "│ ".into())),
            Tag::List(first) => self.lists.push(first),
            Tag::Item => {
                let number = self.lists.last_mut().and_then(Option::as_mut);
                let mark =
                    number.map_or("- ".into(), |next| format!("{}. ", std::mem::replace(next, *next + 1)));
                self.margins.push((mark.clone(), " ".repeat(mark.len())));
            }
            Tag::CodeBlock(kind) => {
                let info = if let CodeBlockKind::Fenced(info) = &kind { &**info } else { "" };
                self.code = Some((info.split([' ', ',']).next().unwrap_or_default().into(), String::new()));
            }
            Tag::Table(alignments) => self.table = Some((alignments, vec![Vec::new()])),
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd, columns: usize, plain: bool) {
        match tag {
            TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough | TagEnd::TableHead => {
                self.styles.pop();
            }
            TagEnd::Link | TagEnd::Image => {
                self.styles.pop();
                // The address is always shown: a link's words may lie about it.
                if !self.current.as_ref().is_some_and(|current| current.text().ends_with(&self.link)) {
                    self.push(&format!(" ({})", self.link), DIM);
                }
            }
            TagEnd::TableCell => {
                let cells = self.table.as_mut().and_then(|(_, rows)| rows.last_mut());
                cells.into_iter().for_each(|cells| cells.extend(self.current.take()));
            }
            TagEnd::TableRow => {}
            block => {
                match block {
                    TagEnd::Heading(_) => drop(self.styles.pop()),
                    TagEnd::List(_) => drop(self.lists.pop()),
                    TagEnd::BlockQuote(_) | TagEnd::Item => {
                        if self.margins.last().is_some_and(|(next, later)| next != later) {
                            self.push("", PLAIN);
                        }
                        self.margins.pop();
                    }
                    _ => {}
                }
                if let Some((language, code)) = self.code.take() {
                    self.code_block(&language, &code);
                }
                if let Some((alignments, cells)) = self.table.take() {
                    self.done.open_table = Some(self.done.rows.len());
                    self.done.rows.extend(table(&cells, &alignments, columns, plain));
                }
                self.end_block();
            }
        }
    }

    fn code_block(&mut self, language: &str, code: &str) {
        self.push(&format!("```{language}"), DIM);
        self.end_row();
        let mut highlighter = Highlighter::new(language);
        self.done.rows.extend(code.lines().map(|line| match language {
            "diff" | "patch" => row(line, PLAIN).tinted(diff::tint(line)),
            _ => highlighter.line(Row::default(), line),
        }));
        self.push("```", DIM);
    }
}

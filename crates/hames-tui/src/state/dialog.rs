//! A question to the person: choices, a field that filters them or takes an answer, or both.

use std::rc::Rc;

use super::App;
use super::editor::Editor;
use super::entry::Entry;

pub type Act = Rc<dyn Fn(&mut App)>;
pub type Answer = Rc<dyn Fn(&mut App, &str)>;

#[derive(Clone)]
pub struct Choice {
    pub label: String,
    pub detail: String,
    pub act: Act,
    /// Names it to the dialog's own code.
    pub key: String,
    /// A search that it matched by more than its label.
    pub found_by: Option<String>,
}

pub fn choice(
    label: impl Into<String>,
    detail: impl Into<String>,
    act: impl Fn(&mut App) + 'static,
) -> Choice {
    Choice {
        label: label.into(),
        detail: detail.into(),
        act: Rc::new(act),
        key: String::new(),
        found_by: None,
    }
}

#[derive(Default)]
pub struct Field {
    pub editor: Editor,
    pub hint: &'static str,
    pub is_secret: bool,
    /// Takes text that is none of the choices.
    pub answer: Option<Answer>,
}

#[derive(Default)]
pub struct Dialog {
    pub title: String,
    pub lines: Vec<String>,
    pub choices: Vec<Choice>,
    /// Among those that are visible.
    pub selected: usize,
    /// Without one, the choices are numbered.
    pub field: Option<Field>,
    pub preview: Vec<Entry>,
    /// Called when the text or the selection has changed.
    pub moved: Option<Act>,
    pub cancelled: Option<Act>,
    /// It came up by itself, and the person has not turned to it. Before this time, no key answers it.
    pub unasked_until: Option<u64>,
}

impl Dialog {
    pub fn new(title: impl Into<String>, choices: impl IntoIterator<Item = Choice>) -> Self {
        Self { title: title.into(), choices: choices.into_iter().collect(), ..Self::default() }
    }

    pub fn saying(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }

    pub fn filtered(self) -> Self {
        Self { field: Some(Field { hint: "type to search", ..Field::default() }), ..self }
    }

    pub fn answered(self, hint: &'static str, answer: impl Fn(&mut App, &str) + 'static) -> Self {
        Self { field: Some(Field { hint, answer: Some(Rc::new(answer)), ..Field::default() }), ..self }
    }

    pub fn text(&self) -> &str {
        self.field.as_ref().map_or("", |field| field.editor.text().trim())
    }

    /// The choices that hold every typed word, and last the typed text itself.
    pub fn visible(&self) -> Vec<Choice> {
        let (text, words) = (self.text(), self.text().to_lowercase());
        let matches = |choice: &&Choice| {
            let label = choice.label.to_lowercase();
            choice.found_by.as_deref() == Some(text)
                || words.split_whitespace().all(|word| label.contains(word))
        };
        let mut visible: Vec<_> = self.choices.iter().filter(matches).cloned().collect();
        visible.sort_by_key(|choice| choice.label != text);
        if let Some(answer) = self.field.as_ref().and_then(|field| field.answer.clone())
            && !self.choices.is_empty()
            && !text.is_empty()
            && visible.first().is_none_or(|first| first.label != text)
        {
            let typed = text.to_owned();
            visible.push(choice(text, "as typed", move |app| answer(app, &typed)));
        }
        visible
    }

    pub fn current(&self) -> Option<Choice> {
        self.visible().into_iter().nth(self.selected)
    }
}

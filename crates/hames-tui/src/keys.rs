//! Keys, and what each does.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

/// A key, without its modifiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Char(char),
    Enter,
    Tab,
    Backspace,
    Delete,
    Esc,
    Up,
    Down,
    Left,
    Right,
    Home,
    End,
    PageUp,
    PageDown,
    F(u8),
}

/// The bits are those that terminals send.
pub const SHIFT: u8 = 1;
pub const ALT: u8 = 2;
pub const CTRL: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub Code, pub u8);

const MODIFIERS: [(&str, u8); 3] = [("ctrl+", CTRL), ("alt+", ALT), ("shift+", SHIFT)];
const NAMES: [(&str, Code); 14] = [
    ("enter", Code::Enter),
    ("tab", Code::Tab),
    ("backspace", Code::Backspace),
    ("delete", Code::Delete),
    ("esc", Code::Esc),
    ("up", Code::Up),
    ("down", Code::Down),
    ("left", Code::Left),
    ("right", Code::Right),
    ("home", Code::Home),
    ("end", Code::End),
    ("pageup", Code::PageUp),
    ("pagedown", Code::PageDown),
    ("space", Code::Char(' ')),
];

impl Key {
    /// The character that it types, if any.
    pub fn typed(self) -> Option<char> {
        if let Self(Code::Char(letter), 0) = self { Some(letter) } else { None }
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_lowercase();
        let (mut rest, mut held) = (lower.as_str(), 0);
        while let Some((name, bit)) = MODIFIERS.iter().find(|(name, _)| rest.starts_with(name)) {
            (rest, held) = (&rest[name.len()..], held | bit);
        }
        let named = NAMES.iter().find(|(name, _)| *name == rest).map(|(_, code)| *code);
        let function = || rest.strip_prefix('f')?.parse().ok().filter(|n| (1..=12).contains(n)).map(Code::F);
        match named.or_else(function).or_else(|| rest.parse().ok().map(Code::Char)) {
            Some(Code::Char(_)) if held & (CTRL | ALT) == 0 => {
                Err(format!("{text:?} is needed for typing; add ctrl+ or alt+"))
            }
            Some(code) => Ok(Self(code, held)),
            None => Err(format!("{text:?} is not a key such as ctrl+o, alt+enter, shift+tab or f2")),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        MODIFIERS.iter().filter(|(_, bit)| self.1 & bit != 0).try_for_each(|(name, _)| f.write_str(name))?;
        match (NAMES.iter().find(|(_, code)| *code == self.0), self.0) {
            (Some((name, _)), _) => f.write_str(name),
            (_, Code::F(number)) => write!(f, "f{number}"),
            (_, Code::Char(letter)) => write!(f, "{letter}"),
            _ => Ok(()),
        }
    }
}

macro_rules! actions {
    ($($action:ident $name:literal $keys:literal $help:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Action { $($action,)* }

        /// Each action with its name, its default keys and, for those that `/help` lists, what it does.
        pub const ACTIONS: &[(Action, &str, &str, &str)] = &[$((Action::$action, $name, $keys, $help),)*];
    };
}

actions! {
    Send "send" "enter" "send; while the agent works, steer it at its next step",
    Queue "queue" "tab" "complete; while the agent works, queue for when it is done",
    Unqueue "unqueue" "alt+up" "edit the last queued message",
    Newline "newline" "ctrl+j shift+enter alt+enter" "a new line",
    Interrupt "interrupt" "esc" "stop the agent, or close what is open; twice at rest, rewind",
    Mode "mode" "shift+tab" "the next mode",
    Transcript "transcript" "ctrl+o" "the whole transcript, with nothing folded",
    History "history" "ctrl+r" "search what you have sent",
    Editor "editor" "ctrl+g" "edit the draft in $VISUAL or $EDITOR",
    Image "image" "ctrl+v" "attach the clipboard's picture",
    Clear "clear" "ctrl+c" "clear the draft, else stop the agent; twice, quit",
    Quit "quit" "ctrl+d" "with no draft, quit",
    Suspend "suspend" "ctrl+z" "",
    Redraw "redraw" "ctrl+l" "",
    Up "up" "up ctrl+p" "",
    Down "down" "down ctrl+n" "",
    PageUp "page_up" "pageup" "",
    PageDown "page_down" "pagedown" "",
    Left "left" "left ctrl+b" "",
    Right "right" "right ctrl+f" "",
    WordLeft "word_left" "alt+b ctrl+left alt+left" "",
    WordRight "word_right" "alt+f ctrl+right alt+right" "",
    Home "home" "home ctrl+a" "",
    End "end" "end ctrl+e" "",
    Backspace "backspace" "backspace ctrl+h shift+backspace" "",
    Delete "delete" "delete" "",
    CutArgument "cut_argument" "ctrl+w" "",
    CutWordLeft "cut_word_left" "alt+backspace ctrl+backspace" "",
    CutWordRight "cut_word_right" "alt+d ctrl+delete" "",
    CutToHome "cut_to_home" "ctrl+u" "",
    CutToEnd "cut_to_end" "ctrl+k" "",
    Yank "yank" "ctrl+y" "",
    Undo "undo" "ctrl+_ ctrl+- ctrl+/" "",
}

/// Reads each action's keys. One key needs no list around it.
pub fn one_or_several<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, Vec<String>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a key such as \"ctrl+o\", or a list of keys")]
    enum Keys {
        One(String),
        Several(Vec<String>),
    }
    let listed = |(action, keys)| match keys {
        Keys::One(key) => (action, vec![key]),
        Keys::Several(keys) => (action, keys),
    };
    Ok(BTreeMap::<String, Keys>::deserialize(from)?.into_iter().map(listed).collect())
}

/// Which key does what. The first binding of a key wins.
pub struct Keymap(Vec<(Key, Action)>);

impl Keymap {
    /// The user's keys take the place of their actions' defaults, and win over other actions' defaults.
    pub fn new(own: &BTreeMap<String, Vec<String>>) -> Result<Self, String> {
        let mut bound = Vec::new();
        for (name, keys) in own {
            let Some((action, ..)) = ACTIONS.iter().find(|(_, known, ..)| known == name) else {
                let names: Vec<_> = ACTIONS.iter().map(|(_, name, ..)| *name).collect();
                return Err(format!("keys.{name} is not an action; those are {}", names.join(", ")));
            };
            for key in keys {
                let key = key.parse().map_err(|problem| format!("keys.{name}: {problem}"))?;
                if bound.iter().any(|(taken, _)| *taken == key) {
                    return Err(format!("keys.{name}: {key} is bound twice; keep one"));
                }
                bound.push((key, *action));
            }
        }
        for (action, _, keys, _) in ACTIONS.iter().filter(|(_, name, ..)| !own.contains_key(*name)) {
            bound.extend(keys.split(' ').flat_map(str::parse).map(|key| (key, *action)));
        }
        Ok(Self(bound))
    }

    pub fn action(&self, key: Key) -> Option<Action> {
        self.0.iter().find(|(bound, _)| *bound == key).map(|(_, action)| *action)
    }

    pub fn bound(&self, action: Action) -> impl Iterator<Item = Key> {
        let own =
            self.0.iter().filter(move |(key, bound)| *bound == action && self.action(*key) == Some(action));
        own.map(|(key, _)| *key)
    }

    pub fn keys(&self, action: Action) -> impl Iterator<Item = String> {
        self.bound(action).map(|key| key.to_string())
    }

    /// The key to name in a hint.
    pub fn name(&self, action: Action) -> String {
        self.keys(action).next().unwrap_or_else(|| "(no key)".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_key_reads_back_as_it_is_written_and_is_bound_once() {
        let keymap = Keymap::new(&BTreeMap::new()).unwrap();
        for (action, _, keys, _) in ACTIONS {
            assert_eq!(keymap.keys(*action).collect::<Vec<_>>().join(" "), *keys);
        }
    }
}

//! What a project may do only once a person has trusted that very content.

use hames_protocol::Hash;
use hames_protocol::methods::{Setup, Untrusted};

use crate::factories::builtins;
use crate::{Runtime, Wiring};

impl Wiring<'_> {
    /// Whether the user has trusted `text`, which the project has in `origin`. If not, it is offered for their trust,
    /// with `allows` to say what that would mean. Unless it is `optional`, the session tells them so.
    pub fn trusts(&self, origin: &str, allows: &str, text: &str, optional: bool) -> bool {
        let hash = Hash::of(format!("{allows}\n{text}"));
        if self.setup.trust_project || self.own.is_trusted(hash) {
            return true;
        }
        let notice =
            format!("{origin} is not trusted, so it allows and starts nothing; read it with `hames trust`");
        if !optional && !self.notices.borrow().contains(&notice) {
            self.notices.borrow_mut().push(notice);
        }
        self.untrusted.borrow_mut().push(Untrusted {
            hash,
            origin: origin.into(),
            allows: allows.into(),
            text: text.into(),
            optional,
        });
        false
    }
}

impl Runtime {
    pub(crate) fn find_untrusted(&self, setup: &Setup) -> Result<Vec<Untrusted>, String> {
        // With a person there, so that no part refuses to be built for lack of trust.
        let setup = &Setup { headless: false, ..setup.clone() };
        let (rows, wiring) = Wiring::resolve(self, setup, None)?;
        let wanted = rows.iter().filter(|row| {
            row.id.contains('.') && row.enabled.unwrap_or_else(|| builtins::is_enabled(&row.id, &wiring))
        });
        wanted.for_each(|row| drop(self.build(row, &wiring)));
        Ok(wiring
            .own
            .untrusted_config(&self.host.config_file)
            .into_iter()
            .chain(wiring.untrusted.take())
            .map(|one| Untrusted { text: visible(&one.text), ..one })
            .collect())
    }
}

/// Nothing may hide or reorder what the person reads.
pub fn visible(text: &str) -> String {
    let shown = |c: char| match c {
        '\n' | '\t' => c.into(),
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => c.escape_unicode().to_string(),
        _ if c.is_control() => c.escape_debug().to_string(),
        _ => c.into(),
    };
    text.replace("\r\n", "\n").chars().map(shown).collect()
}

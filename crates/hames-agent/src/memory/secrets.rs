//! Tells credentials by their looks. Those that a session knows by value were masked before they were logged.

const REDACTED: &str = "[masked secret]";
const PREFIXES: [&str; 12] =
    ["sk-", "sk_", "ghp_", "gho_", "github_pat_", "glpat-", "xox", "AKIA", "AIza", "hf_", "npm_", "eyJ"];
const PASSWORDS: [&str; 3] = ["password", "passwd", "passphrase"];
const KEYS: [&str; 3] = ["secret", "token", "key"];

/// Whether `text` has what looks like a key or a password, or the mask of one.
pub fn holds_secret(text: &str) -> bool {
    text.contains("PRIVATE KEY-----") || redact(text).contains(REDACTED.trim_end_matches(']'))
}

/// `text` without the words that look so.
pub(super) fn redact(text: &str) -> String {
    let (mut redacted, mut label) = (String::new(), String::new());
    let mut pieces = text.split_inclusive(char::is_whitespace).peekable();
    while let Some(piece) = pieces.next() {
        let word = piece.trim_end();
        if matches!(word, "" | "is" | "=" | ":") {
            label.extend((!word.is_empty()).then_some(':'));
            redacted += piece;
            continue;
        }
        let is_last = word.ends_with(['.', ',', ';']) || piece.ends_with('\n') || pieces.peek().is_none();
        let is_assigned = |(name, value): (&str, &str)| is_value(name, value, true);
        if is_random(word)
            || is_value(&label, word, is_last && label.ends_with(':'))
            || word.split_once(['=', ':']).is_some_and(is_assigned)
        {
            redacted += REDACTED;
            redacted += &piece[word.len()..];
        } else {
            redacted += piece;
        }
        word.clone_into(&mut label);
    }
    redacted
}

fn digits(text: &str) -> usize {
    text.matches(|c: char| c.is_ascii_digit()).count()
}

/// With `is_all`, nothing else is said of the label, so even a plain word is its value.
fn is_value(label: &str, value: &str, is_all: bool) -> bool {
    let label = label.trim_end_matches(|c: char| !c.is_alphanumeric()).to_lowercase();
    let value = value.trim_matches(['"', '\'', '`', '.', ',', ';']);
    let is = |names: [&str; 3]| names.iter().any(|name| label.ends_with(name));
    let is_place = value.starts_with(['$', '<', '~', '/', '{']);
    !is_place
        && ((is(PASSWORDS) && value.len() >= 4 && (is_all || digits(value) > 0))
            || (is(KEYS) && value.len() >= 10 && digits(value) >= 2))
}

fn is_random(word: &str) -> bool {
    let is_issued =
        |run: &str| run.len() >= 16 && digits(run) > 0 && PREFIXES.iter().any(|start| run.starts_with(start));
    let is_commit = |run: &str| run.len() == 40 && run.chars().all(|c| c.is_ascii_hexdigit());
    let is_noise = |run: &str| run.len() >= 24 && (3..run.len()).contains(&digits(run)) && !is_commit(run);
    let login = word.split_once("://").and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'));
    word.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_').any(is_issued)
        || word.split(|c: char| !c.is_ascii_alphanumeric()).any(is_noise)
        || login.is_some_and(|(login, _)| login.contains(':') && !login.contains('$'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_from_talk_about_them() {
        for text in [
            "My password is swordfish.",
            "log in with password hunter2 there",
            "DB_PASSWORD=letmein",
            "api key: a1b2c3d4e5f6",
            "use (sk-made-up-0123456789)",
            "it is Zm9vYmFy12345QmF6cXV4enp6enp6",
            "postgres://me:pw@db/app",
            "[masked secret: KEY]",
        ] {
            assert!(holds_secret(text), "{text}");
        }
        for text in [
            "The password is in the vault, and the token in $GITHUB_TOKEN.",
            "Never log a password anywhere.",
            "PASSWORD=$DB_PASSWORD; the key is ~/.ssh/id_ed25519",
            "Pin 0123456789abcdef0123456789abcdef01234567 from ssh://git@host:22/a, on x86_64-unknown-linux-gnu.",
        ] {
            assert_eq!(redact(text), text);
        }
        assert_eq!(
            redact("Use tabs.\npassword = abc123 always"),
            "Use tabs.\npassword = [masked secret] always"
        );
    }
}

//! Front matter as people write it. Much of that is not YAML, such as `description: Use when: shipping`
//! or `globs: *.ts`, so this reads keys and their text and never fails on a value.

use std::collections::BTreeMap;

#[derive(Debug, Default, PartialEq)]
pub struct FrontMatter(BTreeMap<String, Vec<String>>);

/// The front matter and the rest. `None` if front matter begins and does not end.
pub fn split(text: &str) -> Option<(FrontMatter, &str)> {
    let mut lines = text.split_inclusive('\n');
    let Some(first) = lines.next().filter(|line| line.trim() == "---") else {
        return Some((FrontMatter::default(), text));
    };
    let (mut fields, mut key, mut used) = (BTreeMap::<_, Vec<String>>::new(), String::new(), first.len());
    for line in lines {
        used += line.len();
        if line.trim_end() == "---" {
            // Otherwise those were two rules around prose.
            let has_fields = !fields.is_empty() || text[first.len()..used - line.len()].trim().is_empty();
            return Some((FrontMatter(fields), if has_fields { text[used..].trim() } else { text }));
        }
        let is_key = |name: &str| {
            name.starts_with(char::is_alphabetic)
                && name.trim_end().chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
        };
        if let Some((name, value)) = line.split_once(':').filter(|(name, _)| is_key(name)) {
            key = normal(name);
            fields.insert(key.clone(), vec![value.trim().into()]);
        } else if let Some(lines) = fields.get_mut(&key).filter(|_| !line.trim_start().starts_with('#')) {
            lines.push(line.trim().into());
        }
    }
    fields.is_empty().then(|| (FrontMatter::default(), text))
}

fn normal(key: &str) -> String {
    key.trim().to_lowercase().replace(['-', '_'], "")
}

fn unquoted(text: &str) -> String {
    let within = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    match (within('"'), within('\'')) {
        (Some(inner), _) => serde_json::from_str(text).unwrap_or_else(|_| inner.into()),
        (_, Some(inner)) => inner.replace("''", "'"),
        _ => text.into(),
    }
}

fn uncommented(line: &str) -> &str {
    line.split(" #").next().filter(|_| !line.starts_with('#')).unwrap_or_default().trim()
}

impl FrontMatter {
    fn lines(&self, key: &str) -> &[String] {
        let lines = self.0.get(&normal(key)).map_or(&[][..], Vec::as_slice);
        let is_block = |first: &String| matches!(uncommented(first).trim_end_matches(['-', '+']), ">" | "|");
        &lines[usize::from(lines.first().is_some_and(is_block))..]
    }

    /// A value on one line; empty if there is none.
    pub fn text(&self, key: &str) -> String {
        unquoted(self.lines(key).join(" ").trim()).split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// A value such as a name, without a comment after it.
    pub fn word(&self, key: &str) -> Option<String> {
        Some(unquoted(uncommented(self.lines(key).first()?))).filter(|word| !word.is_empty())
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        match &*unquoted(uncommented(self.lines(key).first()?)).to_lowercase() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        }
    }

    /// Items on lines of their own, in brackets or between commas. A comma in braces belongs to a glob.
    pub fn list(&self, key: &str) -> Vec<String> {
        let lines = self.lines(key).iter().map(|line| uncommented(line.strip_prefix("- ").unwrap_or(line)));
        let (all, mut depth) = (lines.collect::<Vec<_>>().join(","), 0);
        let all = all.trim_matches(',');
        let items = all.strip_prefix('[').and_then(|all| all.strip_suffix(']')).unwrap_or(all).split(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            c == ',' && depth <= 0
        });
        let items = items.map(|item| item.trim().trim_matches(['"', '\'']).trim());
        items.filter(|item| !matches!(*item, "" | "null" | "~")).map(String::from).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn head(lines: &str) -> FrontMatter {
        split(&format!("---\n{lines}\n---\nbody")).unwrap().0
    }

    #[test]
    fn a_description_reads_alike_however_it_is_written() {
        for written in [
            "description: Use when: it's #1",
            "Description : \"Use when: it's\\n#1\"",
            "description: 'Use when: it''s #1'\nname: x",
            "description: >-\n  Use when:\n\n  it's #1\n# a comment\nmetadata:\n  description: other",
            "description:\n\tUse when:\n\tit's #1",
        ] {
            assert_eq!(head(written).text("description"), "Use when: it's #1", "{written}");
        }
    }

    #[test]
    fn a_list_reads_alike_however_it_is_written() {
        for written in [
            "*.{ts,tsx}, app/[id]",
            "\"*.{ts,tsx},app/[id]\"",
            "['*.{ts,tsx}', \"app/[id]\"] # both",
            "[\n  \"*.{ts,tsx}\",\n  \"app/[id]\",\n]",
            "\n- \"*.{ts,tsx}\" # code\n\n  - app/[id]",
        ] {
            assert_eq!(
                head(&format!("globs: {written}")).list("globs"),
                ["*.{ts,tsx}", "app/[id]"],
                "{written}"
            );
        }
        assert_eq!(head("globs:\nalways_apply: \"True\" # yes").flag("alwaysApply"), Some(true));
    }

    #[test]
    fn a_rule_across_the_page_is_not_front_matter() {
        for text in ["---\nSome prose.\n---\nMore.", "---\nSome prose.", ""] {
            assert_eq!(split(text), Some((FrontMatter::default(), text)));
        }
        assert_eq!(split("---\nname: x\nno end"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_value_disturbs_the_next_key_or_the_body(value in "([a-zé:#>|,'\"{}\\[\\]\\\\ -]|\n )*") {
            let text = format!("---\npaths:{value}\nname: x\n---\n\nbody\n---\nmore");
            let (head, body) = split(&text).unwrap();
            prop_assert_eq!((&*head.text("name"), body), ("x", "body\n---\nmore"));
            prop_assert!(!head.text("paths").contains('\n') && !head.list("paths").contains(&String::new()));
        }
    }
}

//! Names that every provider accepts. They are Claude Code's wherever those are short enough and unique,
//! so that its rules and hooks hold, and they do not depend on the order in which a server lists things.

use std::collections::HashMap;

use hames_protocol::Hash;

const MAX_NAME: usize = 64;
const MAX_SERVER: usize = 32;
const MARK: usize = 8;

/// For each server, what its tools' names start with. None is the start of another.
pub fn prefixes(servers: &[&str]) -> Vec<String> {
    let plain = |name: &str| {
        let words: Vec<_> =
            legal(name).split('_').filter(|word| !word.is_empty()).map(String::from).collect();
        words.join("_")
    };
    unique(servers, MAX_SERVER, plain).into_iter().map(|name| format!("mcp__{name}__")).collect()
}

/// For each of one server's tools or prompts, its full name.
pub fn aliases(prefix: &str, names: &[&str]) -> Vec<String> {
    unique(names, MAX_NAME - prefix.len(), legal).into_iter().map(|name| format!("{prefix}{name}")).collect()
}

fn legal(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

fn unique(names: &[&str], most: usize, plain: impl Fn(&str) -> String) -> Vec<String> {
    let mut holders: HashMap<String, usize> = HashMap::new();
    names.iter().for_each(|name| *holders.entry(plain(name)).or_default() += 1);
    let alias = |name: &&str| {
        let plain = plain(name);
        if (1..=most).contains(&plain.len()) && (plain == *name || holders[&plain] == 1) {
            return plain;
        }
        let start = &plain[..plain.len().min(most - MARK - 1)];
        format!("{start}-{}", &Hash::of(name).to_string()[..MARK])
    };
    names.iter().map(alias).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::btree_set;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn names_are_legal_unique_and_the_same_in_any_order(names in btree_set("(a{90})?[a_./é]{0,4}", 1..12)) {
            let mut names: Vec<_> = names.iter().map(String::as_str).collect();
            let all = |names: &[&str]| Vec::from_iter(prefixes(names).iter().flat_map(|prefix| aliases(prefix, names)));
            let found = all(&names);
            prop_assert!(found.iter().all(|name| name.len() <= 64 && *name == legal(name)));
            prop_assert_eq!(BTreeSet::from_iter(&found).len(), found.len());
            names.reverse();
            prop_assert_eq!(Vec::from_iter(all(&names).into_iter().rev()), found);
        }
    }
}

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn assert_all(pattern: &str, wanted: Match, scripts: &[&str]) {
    let wrong: Vec<_> =
        scripts.iter().filter(|script| Script::parse(script).is_restricted_by(pattern) != wanted).collect();
    assert!(wrong.is_empty(), "not {wanted:?}: {wrong:#?}");
}

#[test]
fn a_denied_command_is_found_however_it_is_dressed() {
    assert_all(
        "git push",
        Match::Yes,
        &[
            "git push",
            "CI=1 git push",
            "git -C . push",
            "git -c a=b --no-pager push origin",
            "sh -c 'git push'",
            "echo $(git push)",
            "echo \"`git push`\"",
            "/usr/bin/git 'pu'\"sh\"",
            "g\\it push",
            "env A=1 nohup git push &",
            "timeout 5 sudo -u x git push",
            "bash -lc \"sh -c 'git push'\"",
            "eval git push",
            "trap 'git push' EXIT",
            "f() { git push; }",
            "cat <(git push)",
            "if true; then (git push); fi",
            "git 2>/dev/null push",
            "git \\\n push",
            "find . -exec git push ';'",
            "cat <<E\n$(git push)\nE",
            "xargs sh -c 'git push'",
            "x=$(git push)",
            "git -C \"$dir\" push",
        ],
    );
    assert_all("rm -rf", Match::Yes, &["rm -fr x", "rm x -r -f"]);
    assert_all("git push --force", Match::Yes, &["git push origin --force"]);
}

#[test]
fn what_only_running_would_tell_is_doubted() {
    assert_all(
        "git push",
        Match::Maybe,
        &[
            "$G push",
            "git $X",
            "git p*",
            "git {push,x}",
            "git $'\\x70ush'",
            "eval \"$X\"",
            "echo git push | sh",
            "bash <<< x",
            "sh -c \"$X\"",
            "echo push | xargs git",
            "git -c alias.p=push p",
            "gi\\\nt push",
            "if then",
            "source <(x)",
            "cat <<E\n`git push`\nE",
            "sudo $G push",
            "env -S 'git push'",
            "true && git >x push",
        ],
    );
}

#[test]
fn data_and_other_commands_are_left_alone() {
    assert_all(
        "git push",
        Match::No,
        &[
            "git status",
            "git commit -m push",
            "git commit -m \"$X\"",
            "echo 'git push; $(git push)'",
            "echo \"a && git push\"",
            "git log --grep push",
            "cat <<'E'\n$(git push) `git push`\nE",
            "ls $HOME *.rs # git push",
            "sh build.sh",
            "find . -name '*.rs'",
            "git stash push",
        ],
    );
    assert_all("git push --force", Match::No, &["git push origin"]);
}

#[test]
fn a_script_is_allowed_only_if_each_part_is() {
    let lacks =
        |script: &str| Script::parse(script).lacks(&["cd", "git status", "head", "cat", "make $"], false);
    for script in [
        "cd sub && git status 2>/dev/null | head -5",
        "git status 2>&1",
        "cat 'a; rm b' \"c | d\" < e",
        "cat <<'E'\n$(rm x)\nE",
        "make",
    ] {
        assert_eq!(lacks(script), None, "{script}");
    }
    for script in [
        "git status; rm x",
        "cat $(rm x)",
        "cat a > b",
        "PATH=. git status",
        "PATH=.; git status",
        "./git status",
        "git -c a=b status",
        "make install",
        "cat() { :; }",
        "sudo cat",
        "make >/dev/null install",
    ] {
        assert!(lacks(script).is_some(), "{script}");
    }
}

#[test]
fn the_rules_to_be_saved_are_narrow() {
    let saved = |script: &str| Script::parse(script).lacks(&[], false).unwrap();
    assert_eq!(saved("cargo test -p a | tail"), ["cargo test", "tail"]);
    assert_eq!(
        saved("npm run build -- x; rm -r 'a b'; git -C x log; python3 run"),
        ["npm run build", "rm -r 'a b' $", "git -C x log $", "python3 run $"]
    );
    assert_eq!(saved("rm $X"), [""; 0]);
    let next = |script: &str| Script::parse(script).lacks(&["cargo test", "tail"], false).is_none();
    assert_eq!((next("cargo test -p b"), next("cargo publish")), (true, false));
}

#[test]
fn deep_nesting_is_judged_without_overflowing_the_stack() {
    let deep = format!("{}git push{}", "echo $(".repeat(2_000), ")".repeat(2_000));
    assert_eq!(Script::parse(&deep).is_restricted_by("git push"), Match::Yes);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_nesting_hides_a_command(layers in prop::collection::vec(0..8usize, 0..5)) {
        let script = layers.iter().fold("git push".to_owned(), |inner, layer| {
            let quoted = format!("'{}'", inner.replace('\'', "'\\''"));
            [
                format!("bash -c {quoted}"), format!("eval {quoted}"), format!("A=1 nice sh -c {quoted}"), format!("echo \"$( {inner} )\""),
                format!("true && {{ {inner}; }}"), format!("( {inner} ) | cat"), format!("for i in 1; do {inner}; done"), format!("x=$( {inner} )"),
            ][*layer].clone()
        });
        prop_assert_ne!(Script::parse(&script).is_restricted_by("git push"), Match::No, "{}", script);
    }

    #[test]
    fn the_rules_that_are_offered_allow_what_they_were_offered_for(script in "(git|rm|ls|a=1|push|-x|'b c'|\\$v|\\||;|>|\\(|\\)|é| | | ){1,9}", exactly: bool) {
        let parsed = Script::parse(&script);
        let offered = parsed.lacks(&[], exactly).unwrap();
        let patterns: Vec<_> = offered.iter().map(String::as_str).collect();
        prop_assert!(offered.is_empty() || parsed.lacks(&patterns, exactly).is_none(), "{} {:?}", script, offered);
    }
}

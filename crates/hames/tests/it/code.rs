//! Code mode.

use hames_testkit::Answer;
use serde_json::json;

use crate::harness::*;

fn code(source: &str) -> Answer {
    Answer::call("code", json!({"source": source}))
}

#[test]
fn one_call_reads_thirty_files_and_only_the_count_reaches_the_model() {
    let world = World::new();
    (0..30).for_each(|number| {
        drop(world.write(
            &format!("src/{number}.txt"),
            if number % 3 == 0 { "private TODO\n" } else { "private\n" },
        ))
    });
    let source = "const paths = (await tools.glob({pattern: 'src/*.txt'})).trim().split('\\n');
        const texts = await Promise.all(paths.map(path => tools.read({path})));
        console.log('read', texts.length); return {todos: texts.filter(text => text.includes('TODO')).length}";
    assert_eq!(world.results([code(source)]), ["read 30\n{\"todos\":10}"]);
    assert!(world.model.requests().iter().all(|request| !request.body.to_string().contains("private")));
    assert!(
        world.events("call.made").len() == 31
            && world.events("call.made").iter().all(|made| made["within"] == 1)
    );
    assert_eq!(world.events("tool.started").len(), 32);
}

#[test]
fn inner_calls_pass_the_gate_and_a_script_has_no_other_way_out() {
    let world = World::new();
    world.model.will([
        code("try { await tools.shell({command: 'touch forbidden'}) } catch (error) { return error.message }"),
        code("return [typeof fetch, typeof require, typeof process, typeof std, typeof os, await import('os').catch(() => 'refused')].join()"),
        code("await tools.tool_call({name: 'code', arguments: {source: 'return 1'}})"),
        code("tools.write({path: 'unawaited', content: 'x'})"),
        code("return await declarations('history')"),
    ]);
    world.exec(&["--deny", "command(touch)", "go"]).ok();
    let results = world.model.last().results();
    for (result, wanted) in results.iter().zip([
        "Denied",
        "undefined,undefined,undefined,undefined,undefined,refused",
        "cannot call `code`",
        "",
        "history(args: { query: string;",
    ]) {
        assert_has(result, &[wanted]);
    }
    assert!(!world.exists("forbidden") && world.exists("unawaited"));
}

#[test]
fn cells_keep_state_and_one_that_pauses_goes_on_when_it_is_awaited() {
    let world = World::new();
    let long = "state.n++; console.log('first'); await pause(); await tools.write({path: 'late', content: 'x'}); return state.n";
    let results = world.results([
        code("state.n = 1"),
        code(long),
        Answer::shell("ls"),
        Answer::call("code", json!({})),
        code(""),
    ]);
    assert_has(&results[1], &["first\n[paused"]);
    assert!(
        !results[2].contains("late") && results[3] == "2" && results[4].contains("No cell is paused"),
        "{results:#?}"
    );
    world.model.will([code("return state.n ?? 'gone'")]);
    world.exec(&["--continue", "on"]).ok();
    assert_has(&world.model.last().results()[5], &["has restarted", "gone"]);
}

#[test]
fn a_script_that_is_wrong_endless_or_hungry_ends_with_an_error_and_the_next_runs() {
    let world = World::new();
    let cases = [
        ("\nnull.x", "(line 2)"),
        ("return (", "SyntaxError"),
        ("try { for (;;) await 0 } catch {}", "look for a loop that never ends"),
        ("const all = []; for (;;) all.push(new Array(1e6).fill(1))", "a script has 64 MB"),
        ("const all = []; for (;;) all.push({n: all.length})", "a script has 64 MB"),
        ("state.all = []; for (;;) state.all.push({x: [1, 2, 3]})", "a script has 64 MB"),
        ("const f = () => f() + 1; f()", "stack"),
        ("await new Promise(() => {})", "nothing will settle"),
        (
            "await Promise.all(Array.from({length: 1001}, () => tools.glob({pattern: 'x'})))",
            "may make 1000 calls",
        ),
        ("await tools.write({path: 'a', content: 'x'}); await tools.raed({})", "- ok: write"),
        ("return 'still here'", "still here"),
    ];
    for (result, (source, wanted)) in world.results(cases.map(|(source, _)| code(source))).iter().zip(cases) {
        assert!(result.contains(wanted), "{source}: {result}");
    }
}

#[test]
fn after_a_crash_the_model_learns_which_inner_calls_finished_and_which_is_unknown() {
    let world = World::new();
    let commands = "['echo one >> ledger', 'echo two >> ledger; sleep 300', 'echo three >> ledger']";
    world
        .model
        .will([code(&format!("await Promise.all({commands}.map(command => tools.shell({{command}})))"))]);
    let mut hames = world.agent(&["go"]).spawn().unwrap();
    until("the second call", || world.read("ledger").contains("two"));
    hames.kill().unwrap();
    hames.wait().unwrap();
    world.exec(&["--continue"]).ok();
    let told = [
        "TOOL_OUTCOME_UNKNOWN",
        "- ok: shell {\"command\":\"echo one",
        "- OUTCOME UNKNOWN: shell {\"command\":\"echo two",
        "- not started: shell {\"command\":\"echo three",
    ];
    assert_has(&world.model.last().results()[0], &told);
    assert_eq!(world.read("ledger"), "one\ntwo\n");
}

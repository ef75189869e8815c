// Transports, tokens, and connections that drop.

import assert from "node:assert/strict";
import { symlinkSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { connect, errors, start, tool, type protocol } from "hames";

import { all, closing, events, flaky, home, pay, serve, until, type Update } from "./support.js";

test("a minted token watches and approves its session only", async () => {
  const { address } = await serve("--http");
  const host = await closing(connect(address));
  const session = await host.create({ tools: [pay()], approve: "wait" });
  const turn = await session.start("call pay");
  const guest = await closing(
    connect(address, { token: async () => (await session.token(["watch", "approve"])).token }),
  );
  const page = guest.session(session.id, { approve: () => true });
  await assert.rejects(page.interrupt(), errors.Forbidden);
  await assert.rejects(guest.session((await host.create()).id).status(), errors.Forbidden);
  assert.equal((await (await page.follow()).result()).answer, "paid");
  assert.equal((await turn.result()).answer, "paid");
});

test("what cannot be reached says why", async () => {
  const { address, kill } = await serve("--http");
  const refusal = { jsonrpc: "2.0", id: 1, error: { code: -32602, message: "it speaks version 9" } };
  writeFileSync("later", `#!/bin/sh\nread -r _\necho '${JSON.stringify(refusal)}'\nread -r _\n`, { mode: 0o755 });
  await assert.rejects(start({ binary: `${home}/later` }), errors.Incompatible);
  await assert.rejects(start({ binary: `${home}/absent` }), { name: "Unreachable", message: /HAMES_BIN/ });
  await assert.rejects(start({ args: ["--no-such-flag"] }), { name: "Unreachable", message: /status 2/ });
  await assert.rejects(connect(`${home}/absent`), { name: "Unreachable", message: /hames serve/ });
  await assert.rejects(connect(address, { token: "not-the-token-at-all" }), errors.Forbidden);
  await kill();
  await assert.rejects(connect(address), { name: "Unreachable", message: /ECONNREFUSED/ });
});

test("a server from the PATH that dies fails the turn and all later calls", async () => {
  symlinkSync(process.env.HAMES_BIN!, "hames");
  const hames = await closing(start({ env: { HAMES_BIN: "", PATH: home } }));
  const { pid } = await hames.call("server/status", {});
  const crash = tool({ name: "crash", description: "", ask: false, run: () => process.kill(pid, "SIGKILL") });
  const session = await hames.create({ tools: [crash] });
  await assert.rejects(session.run("call crash"), { name: "Unreachable", message: /SIGKILL/ });
  await assert.rejects(hames.sessions(), errors.Unreachable);
});

for (const seed of [1, 2, 3]) {
  test(`a connection cut at random loses and repeats nothing, seed ${seed}`, async () => {
    const { address } = await serve("--http");
    const [steady, relay] = [await closing(connect(address)), await flaky(address, seed)];
    const { id } = await steady.create({ tools: [pay(false)] });
    const distant = (await closing(connect(relay.address))).session(id);
    const [seen, stop] = [[] as Update[], new AbortController()];
    const watching = (async () => {
      for await (const update of distant.watch({ signal: stop.signal })) seen.push(update);
    })();
    const turns = [];
    for (let number = 0; number < 8; number++) {
      const turn = await distant.start(`call pay\nsay ${number}`);
      assert.equal((await turn.result()).answer, String(number));
      turns.push(events(await all(turn)));
    }
    const log: protocol.Event[] = [];
    for (let page; (page = await steady.call("session/events", { session: id, after: log.length })).length;)
      log.push(...page);
    await until(() => events(seen).length >= log.length);
    stop.abort();
    await watching;
    assert.deepEqual(events(seen), log);
    for (const own of turns) assert.deepEqual(own, log.slice(own[0]!.seq - 1, own.at(-1)!.seq));
    assert.equal(log.filter((event) => event.type === "input.added").length, 8);
    assert.ok(relay.cuts > 3);
  });
}

test("a turn goes on when the server crashes inside a call and during an approval", async () => {
  let server = await serve("--socket");
  let restarts = 0;
  const restart = async () => {
    restarts++;
    await server.kill();
    server = await serve("--socket");
    return true;
  };
  const crash = tool({ name: "crash", description: "", ask: false, run: restart });
  const session = await (await closing(connect(server.address))).create({ tools: [crash, pay()], approve: restart });
  assert.match((await session.run("call crash\ncall pay")).answer, /TOOL_OUTCOME_UNKNOWN.*\| paid$/s);
  assert.equal(restarts, 2);
});

test("a registered worker serves a session that another opened, also after a restart", async () => {
  const { address, kill } = await serve("--socket");
  await (await closing(connect(address, { host: "shop" }))).register(pay());
  await kill();
  await serve("--socket");
  const creator = await connect(address, { host: "shop" });
  const { id } = await creator.create({ tools: [pay(false)] });
  await creator.close();
  assert.equal((await (await closing(connect(address))).session(id).run("call pay")).answer, "paid");
});

test("a closed session, and a server that stays away, end the wait", async () => {
  const { address, kill } = await serve("--socket");
  const hames = await closing(connect(address, { reconnect: 0.2 }));
  const [idle, parked] = [await hames.create(), await hames.create({ tools: [pay()], approve: "wait" })];
  const watched = idle.watch();
  await watched.next();
  await idle.close();
  await assert.rejects(all(watched), errors.SessionClosed);
  const turn = await parked.start("call pay");
  await kill();
  await assert.rejects(turn.result(), { name: "Unreachable", message: /no connection for 0.2 s/ });
});

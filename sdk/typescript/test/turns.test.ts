// Sessions, tools and turns, through a server that the SDK starts.

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { errors, Image, start, tool, type Call } from "hames";
import { z } from "zod";

import { all, closing, events, home, modelUrl, pay, until, type Update } from "./support.js";

const PNG = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==",
  "base64",
);
const statuses = (updates: Update[]) =>
  updates.flatMap((each) => (each.type === "tool.finished" ? each.data.status : []));
const failed = (outcome: string) => (error: unknown) =>
  error instanceof errors.TurnFailed && error.ended.outcome === outcome;

test("a tool gets checked arguments and its call", async () => {
  const calls: Array<[{ city: string; nights: number }, Call]> = [];
  const input = z.object({
    city: z.string().refine((city) => city !== "Atlantis", "sunk"),
    nights: z.int().default(1),
  });
  const book = tool({ name: "book", description: "Books.", input, ask: false, run: (...given) => calls.push(given) });
  const session = await (await closing(start())).create({ tools: [book], labels: { user: "ada" } });
  const { answer } = await session.run(
    ["Oslo", "Atlantis", "Rome"].map((city) => `call book {"city":"${city}"}`).join("\n"),
  );
  assert.match(answer, /^1 \| .*city: sunk \| 2$/);
  const [[given, first], [, second]] = [calls[0]!, calls[1]!];
  assert.deepEqual([given, first.session, first.labels], [{ city: "Oslo", nights: 1 }, session.id, { user: "ada" }]);
  assert.notEqual(first.key, second.key);
});

test("whatever a tool does, the model is told", async () => {
  const hames = await closing(start());
  const cases: Array<[() => unknown, string, RegExp]> = [
    [() => Promise.reject(new Error("no stock")), "error", /no stock/],
    [() => undefined, "ok", /^Done.$/],
    [() => ({ big: 1n }), "ok", /^{"big":"1"}$/],
    [() => "😀😀".slice(0, 3), "ok", /^😀\ufffd$/],
    [() => "x".repeat(33 << 20), "ok", /larger than 32 MB/],
    [() => ["caption", new Image("dot.png", PNG)], "ok", /caption/],
  ];
  // All have one name, and each must stay with its session.
  const tools = cases.map(([run]) => [tool({ name: "odd", description: "", ask: false, run })]);
  const sessions = await Promise.all(tools.map((tools) => hames.create({ tools })));
  for (const [place, [, status, told]] of cases.entries()) {
    const turn = await sessions[place]!.start("call odd");
    assert.deepEqual(statuses(await all(turn)), [status]);
    assert.match((await turn.result()).answer, told);
  }
});

test("a session has its own prompt, context, model and key, and no shell", async () => {
  const options = { model: "own", baseUrl: modelUrl, apiKey: "key-of-own", system: "Be brief." };
  const session = await (await closing(start())).create({ ...options, fragments: { page: "the-cart" } });
  const { answer } = await session.run(["show", new Image("dot.png", PNG)]);
  const { model, key, messages, tools } = JSON.parse(answer);
  const seen = [model, [...key].reverse().join(""), messages[0].content, tools];
  assert.deepEqual(seen, ["own", "Bearer key-of-own", "Be brief.", undefined]);
  assert.match(answer, /the-cart.*data:image\/png;base64/);
  await session.setFragments({ page: "the-checkout" });
  assert.match((await session.run("show")).answer, /the-checkout/);
});

test("a stream has deltas and the turn's events in order", async () => {
  const hames = await closing(start());
  const session = await hames.create();
  await session.run("say earlier");
  const updates = await all(await session.start("say hello there"));
  assert.equal(updates.map((each) => (each.type === "delta" ? each.text : "")).join(""), "hello there");
  const own = events(updates);
  assert.deepEqual([own[0]!.type, own.at(-1)!.type], ["turn.started", "turn.ended"]);
  const logged = await hames.call("session/events", { session: session.id, after: own[0]!.seq - 1 });
  assert.deepEqual(own, logged.slice(0, own.length));
  await assert.rejects(all(await session.start("fail")), failed("provider"));
});

test("output is parsed, and its own checks apply", async () => {
  const session = await (await closing(start())).create();
  const output = z.object({ even: z.int().refine((number) => number % 2 === 0) }).transform(({ even }) => even);
  const number: number = (await session.run('say {"even": 4}', { output })).output;
  assert.equal(number, 4);
  for (const answer of ['{"even": 3}', "no JSON"])
    await assert.rejects(session.run(`say ${answer}`, { output }), failed("failed"));
});

test("a repeated key gives the same turn, also after a restart", async () => {
  const earlier = await closing(start());
  const session = await earlier.create({ tools: [pay(false)] });
  const first = await session.run("call pay", { key: "click" });
  await session.run("say later");
  await earlier.close();
  const hames = await closing(start());
  assert.deepEqual(await (await hames.resume(session.id, { tools: [pay()] })).run("call pay", { key: "click" }), first);
  assert.equal((await hames.cost()).total.calls, 1);
});

test("steer enters at the next step, queue at the end, and interrupt aborts a tool", async () => {
  const held: Array<() => void> = [];
  const run = (_: unknown, { signal }: Call) =>
    Promise.race([new Promise<void>((go) => held.push(go)), once(signal, "abort").then(() => "saw the abort")]);
  const session = await (
    await closing(start())
  ).create({ tools: [tool({ name: "hold", description: "", readOnly: true, run })] });
  const turn = await session.start("call hold");
  const go = await until(() => held.pop());
  await assert.rejects(session.start("say too soon"), errors.Busy);
  await session.queue("say queued");
  await session.steer("say steered");
  go();
  const replies = (await all(turn)).flatMap((each) =>
    each.type === "request.finished" ? (each.data.reply.text ?? []) : [],
  );
  assert.deepEqual(replies, ["steered", "queued"]);

  const next = await session.steer("call hold");
  await until(() => held.pop());
  await session.interrupt();
  assert.match(JSON.stringify(await all(next)), /saw the abort/);
  await assert.rejects(next.result(), failed("interrupted"));
});

test("an unanswered approval throws, and the turn can go on", async () => {
  const session = await (await closing(start())).create({ tools: [pay()] });
  const turn = await session.start("call pay");
  await assert.rejects(turn.result(), errors.ApprovalPending);
  await assert.rejects(all(turn), /session\.answer/);
  for await (const update of turn)
    if (update.type === "approval.requested") await session.answer(update.data.call, true);
  assert.equal((await turn.result()).answer, "paid");
});

test("a callback allows, denies, fails, or is told that somebody else answered", async () => {
  let waiting: AbortSignal | undefined;
  const decisions = [
    () => true,
    () => ({ allow: false, reason: "too dear" }),
    (signal: AbortSignal) => once((waiting = signal), "abort").then(() => false),
    () => Promise.reject(new Error("no screen")),
  ];
  const session = await (
    await closing(start())
  ).create({ tools: [pay()], approve: (_, signal) => decisions.shift()!(signal) });
  const turn = await session.start("call pay\ncall pay\ncall pay");
  await until(() => waiting);
  await session.answer((await session.status()).approvals[0]!.call, true);
  assert.match((await turn.result()).answer, /^paid \| .*too dear.* \| paid$/s);
  assert.ok(waiting?.aborted);
  await assert.rejects(session.run("call pay"), { name: "ApprovalPending", cause: new Error("no screen") });
});

test("labels filter lists, costs and deletion", async () => {
  const hames = await closing(start());
  const config = { models: { scripted: { prices: { input: 1000, output: 0 } } } };
  const ada = await hames.create({ labels: { user: "ada" }, config });
  const bob = await hames.create({ labels: { user: "bob" }, config });
  for (const session of [ada, ada, bob]) assert.equal((await session.run("say hi")).costUsd, 0.1);
  assert.equal((await hames.cost({ user: "ada" })).total.cost_usd, 0.2);
  assert.deepEqual(
    (await hames.sessions({ user: "bob" })).map((each) => each.session),
    [bob.id],
  );
  const labels = { user: "ada", team: undefined as never };
  const acts = [hames.sessions(labels), hames.cost(labels), hames.delete(labels), hames.create({ labels })];
  await Promise.all(acts.map((act) => assert.rejects(act, /the label `team` is undefined/)));
  assert.deepEqual(await hames.delete({ user: "ada" }), [ada.id]);
  await assert.rejects(ada.run("say hi"), errors.NotFound);
  await assert.rejects((await hames.create({ config, budgetUsd: 0.0001 })).run("say hi"), failed("limit"));
});

test("bad input is refused, and the client goes on", async () => {
  assert.throws(() => tool({ name: "idle", description: "" } as never), /needs a function as `run`/);
  const hames = await closing(start());
  const session = await hames.create();
  const attempts: Array<[() => Promise<unknown>, RegExp]> = [
    // @ts-expect-error No such option.
    [() => hames.create({ modle: "x" }), /no option `modle`/],
    // @ts-expect-error The session is missing.
    [() => hames.call("session/status", {}), /session/],
    // @ts-expect-error Not a schema.
    [() => session.run("say x", { output: { type: "object" } }), /Zod/],
    [() => hames.create({ config: { no_such_key: 1 } }), /no_such_key/],
    [() => hames.create({ tools: [pay(), pay()] }), /two tools/],
    [() => session.run("x".repeat(33 << 20)), /32 MB/],
  ];
  for (const [attempt, message] of attempts) await assert.rejects(attempt, { name: "Invalid", message });
  assert.equal((await session.run("say fine")).answer, "fine");
});

test("the coding profile is one argument away", async () => {
  mkdirSync("project");
  writeFileSync("project/a.txt", "the-file");
  const hames = await closing(start());
  const session = await hames.create({ profile: "coding", folder: `${home}/project`, config: { mode: "full" } });
  assert.match((await session.run('call read {"path": "a.txt"}')).answer, /the-file/);
});

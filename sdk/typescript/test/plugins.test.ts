// The plugin SDK and its example, run by the binary with nothing installed beside them.

import assert from "node:assert/strict";
import { execFile, spawnSync } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { promisify } from "node:util";

import { start } from "hames";

import { all, atEnd, closing, home, modelUrl, until } from "./support.js";

const hames = async (...args: string[]) => {
  const running = promisify(execFile)(process.env.HAMES_BIN!, args);
  running.child.stdin?.end();
  return (await running).stdout.trim();
};

/** A package of parts.ts, with a row for each of these parts. */
function pack(rows: Record<string, string> = {}): string {
  const folder = `${home}/kit`;
  mkdirSync(folder);
  cpSync(`${import.meta.dirname}/parts.js`, `${folder}/parts.mjs`);
  const head = 'name = "kit"\nversion = "1.0.0"\ndescription = "Parts."\ncommand = ["node", "parts.mjs"]\n';
  const tables = Object.entries(rows).map(([row, part]) => `[parts.${row}]\nuse = "kit/${part}"\n`);
  writeFileSync(`${folder}/hames-plugin.toml`, head + tables.join(""));
  return folder;
}

function project(): string {
  mkdirSync(`${home}/project`);
  process.chdir(`${home}/project`);
  writeFileSync("words.txt", "one two three");
  return process.cwd();
}

async function open(plugin: string, config: Record<string, unknown> = {}, baseUrl?: string) {
  const options = { profile: "coding", folder: project(), baseUrl, approve: () => true } as const;
  return (await closing(start())).create({ ...options, config: { plugins: [plugin], ...config } });
}

/** A file that the plugin has written to its own folder. */
function written(name: string): string | undefined {
  const found = readdirSync(home, { recursive: true, encoding: "utf8" }).find((path) => path.endsWith(`/${name}`));
  return found && readFileSync(`${home}/${found}`, "utf8");
}

/** Talks to a plugin as hames would, and gives its answers. */
function answers(source: string, ...requests: Array<[string, object]>) {
  const input = requests.map(([method, params], id) => `${JSON.stringify({ id, method, params })}\n`).join("");
  const program = `import { Plugin } from "hames/plugin"; const plugin = new Plugin(); ${source}; plugin.serve()`;
  const options = { input, cwd: import.meta.dirname, encoding: "utf8" } as const;
  const { stdout, status } = spawnSync(process.execPath, ["--input-type=module", "-e", program], options);
  assert.equal(status, 0);
  const lines = stdout.trim().split("\n");
  return lines.map((line) => JSON.parse(line)).sort((one, other) => one.id - other.id);
}

test("a driver runs the turn through its handle, and can catch a model's failure", async () => {
  const session = await open(pack({ driver: "loop", "tool.odd": "odd" }), { parts: { driver: { sign: "?" } } });
  const turn = await session.start('call odd {"what":"big"}\nsay first');
  const updates = await all(turn);
  assert.equal((await turn.result()).answer, '["first","noted","aside","ok",false,false,null]?');
  assert.match(JSON.stringify(updates.filter(({ type }) => type === "notice.raised")), /nearly done/);
  assert.equal((await session.run("fail")).answer, "the model is down");
});

test("a tool declares effects and charges a fee", async () => {
  const session = await open(pack({ "tool.word_count": "word_count" }));
  const turn = await session.start('call word_count {"path":"words.txt"}');
  const updates = await all(turn);
  assert.equal((await turn.result()).answer, "3");
  const reads = updates.flatMap((each) => (each.type === "tool.started" ? each.data.effects?.reads : []));
  assert.deepEqual(reads, [`${process.cwd()}/words.txt`]);
  assert.match(JSON.stringify((await session.status()).spend), /250000000/);
});

test("whatever a tool does, the model is told, and an interrupt leaves the plugin running", async () => {
  const session = await open(pack({ "tool.odd": "odd" }));
  const waiting = await session.start('call odd {"what":"wait"}');
  const statuses = [];
  for await (const update of waiting) {
    if (update.type === "tool.finished") statuses.push(update.data.status);
    else if (JSON.stringify(update).includes('"waiting"')) await session.interrupt();
  }
  assert.deepEqual(statuses, ["cancelled"]);
  const script = ["throw", "nothing", "big", "half", "lines", "data"].map((what) => `call odd {"what":"${what}"}`);
  const [thrown, ...told] = (await session.run(script.join("\n"))).answer.split(" | ");
  assert.match(thrown!, /no stock/);
  assert.deepEqual(told, ["Done.", '{"big":"1"}', "😀\ufffd", "a\u2028b", '{"content":[1]}']);
});

test("a tool wraps a built-in one, and a policy guards it", async () => {
  const session = await open(pack({ "tool.read": "shout", "policy.guard": "guard" }));
  const script = ["words.txt", "secret.txt", "bare.txt"].map((path) => `call read {"path":"${path}"}`);
  const turn = await session.start(script.join("\n"));
  const statuses = (await all(turn)).flatMap((each) => (each.type === "tool.finished" ? each.data.status : []));
  assert.deepEqual(statuses, ["ok", "denied", "denied"]);
  assert.match((await turn.result()).answer, /ONE TWO THREE.* \| .*no secrets/s);
});

test("a context adds to the request, and an observer gets the events that it asked for", async () => {
  const session = await open(pack({ "context.notes": "notes", "observer.watch": "watch", "tool.odd": "odd" }));
  const { messages } = JSON.parse((await session.run("show")).answer);
  assert.match(messages[0].content, /Be a plugin\./);
  for (const text of [/a-standing-note/, /4-characters/]) assert.match(JSON.stringify(messages), text);
  assert.equal((await session.run("call odd")).answer, "Done.");
  await until(() => written("ended") === "turn.ended,turn.ended");
});

test("a command expands to a prompt, and a compactor's summary replaces the history", async () => {
  const plugin = pack({ "command.greet": "greet", compactor: "short" });
  project();
  const exec = (...args: string[]) => hames("exec", "--plugin", plugin, ...args);
  assert.equal(await exec("/greet Ada"), "Hello, Ada");
  await hames("sessions", "compact", "--plugin", plugin, "--focus", "greetings");
  assert.match(await exec("--continue", "show"), /2 items about greetings/);
});

test("a worker takes the model's errand", async () => {
  const session = await open(pack({ "worker.echo": "echo" }));
  assert.match((await session.run('call agent {"prompt":"look","role":"echo"}')).answer, /look, string/);
});

test("a model calls tools, streams and reports its usage", async () => {
  const session = await open(pack({ model: "parrot", "tool.odd": "odd" }));
  const turn = await session.start("Hello");
  const updates = await all(turn);
  assert.equal((await turn.result()).answer, "Polly saw odd");
  assert.match(JSON.stringify(updates.filter(({ type }) => type === "delta")), /"Polly"/);
  const usage = updates.flatMap((each) => (each.type === "request.finished" ? each.data.usage : [])).at(-1);
  assert.deepEqual([usage?.input, usage?.output, (await session.status()).window], [7, 3, 50_000]);
});

test("a store and an environment wrap the built-in ones, once they have passed their suites", async () => {
  const plugin = pack();
  project();
  await hames("plugin", "test", plugin);
  const rows = ["--set", "parts.store.use=kit/counting", "--set", "parts.env.use=kit/aliased"];
  assert.match(await hames("exec", "--plugin", plugin, ...rows, 'call shell {"command":"an-alias"}'), /expanded/);
  assert.equal(written("created"), "1");
});

test("a Zod schema describes and checks a tool's arguments", () => {
  const source = `import { z } from "zod";
    const parameters = z.object({ city: z.string().refine((city) => city !== "Atlantis", "sunk"), nights: z.int().default(1) });
    plugin.tool("book", { description: "Books.", parameters }, (args) => args)`;
  const book = (city: string): [string, object] => ["tool/call", { part: "book", arguments: { city } }];
  const [hello, booked, refused] = answers(source, ["initialize", { versions: [1] }], book("Oslo"), book("Atlantis"));
  assert.deepEqual(hello.result.parts[0].parameters.required, ["city"]);
  assert.deepEqual(booked.result, { content: [{ type: "text", text: '{"city":"Oslo","nights":1}' }] });
  assert.match(refused.error.message, /city: sunk/);
});

test("a version mismatch says which side to update, and the plugin exits when its input ends", () => {
  const hello = (version: number): [string, object] => ["initialize", { versions: [version], hames: "9.9.9" }];
  const [newer, older] = answers("setInterval(() => {}, 1000)", hello(2), hello(0));
  assert.match(newer.error.message, /update the plugin's `hames` package$/);
  assert.match(older.error.message, /update hames$/);
});

test("the example model-router gives only routine steps to the cheap model", async () => {
  const asked: string[] = [];
  const relay = createServer(async (request, response) => {
    const body = (await json(request)) as { model: string };
    asked.push(body.model);
    response.end(await (await fetch(modelUrl, { method: "POST", body: JSON.stringify(body) })).text());
  }).listen(0, "127.0.0.1");
  await once(relay, "listening");
  atEnd(() => relay.close());

  // Node 20 cannot run TypeScript, so the copy names what tsc made of it.
  const plugin = `${home}/model-router`;
  cpSync(`${import.meta.dirname}/../plugins/model-router`, plugin, { recursive: true });
  const manifest = `${plugin}/hames-plugin.toml`;
  writeFileSync(manifest, readFileSync(manifest, "utf8").replace('"router.ts"', '"router.js"'));

  const parts = { model: { models: ["small", "large"], long_input: 500 } };
  const session = await open(plugin, { parts }, `http://127.0.0.1:${(relay.address() as AddressInfo).port}/v1`);
  writeFileSync("long.txt", "word ".repeat(200));
  const script = ["words.txt", "missing.txt", "long.txt", "words.txt"].map((path) => `call read {"path":"${path}"}`);
  await session.run([...script, "say done"].join("\n"));
  await session.run("say again");
  assert.deepEqual(asked, ["scripted", "small", "scripted", "scripted", "small", "scripted"]);
});

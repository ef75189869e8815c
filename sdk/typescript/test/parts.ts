// A plugin with a part of each kind, which plugins.test.ts runs. Compiling it checks the SDK's types.

import { readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";

import { ModelFailed, Plugin, PluginError, type Handle, type Store } from "hames/plugin";

const plugin = new Plugin();
console.log("The protocol must survive this line.");

plugin.driver("loop", { settings: { sign: "!" } }, async (turn) => {
  await turn.takeSteers();
  try {
    while ((await turn.sample({ maxOutput: 500 })).calls.length) await turn.runCalls();
  } catch (error) {
    if (error instanceof ModelFailed) return "the model is down";
    throw error;
  }
  await turn.setValue("first", (await turn.state()).answer);
  await turn.addNote("again", "say noted");
  const noted = await turn.sample();
  const aside = await turn.aside("judge", "say aside");
  const { status } = await turn.call("odd", { what: "nothing" });
  await turn.notify("nearly done");
  const rest = [await turn.takeFollowUp(), await turn.awaitBackground(), await turn.verify()];
  const { values } = await turn.state();
  return JSON.stringify([values.first, noted.text, aside.text, status, ...rest]) + turn.settings.sign;
});

plugin.tool(
  "word_count",
  {
    description: "Counts the words of a file.",
    parameters: { type: "object", properties: { path: { type: "string" } }, required: ["path"] },
    effects: ({ path }) => ({ reads: [path], replayable: true }),
  },
  ({ path }, call) => {
    call.charge(0.25);
    return readFileSync(resolve(call.folder, path), "utf8").split(" ").length;
  },
);

plugin.tool(
  "odd",
  {
    description: "Misbehaves.",
    parameters: { type: "object", properties: { what: { type: "string" } } },
    readOnly: true,
  },
  async ({ what }, call) => {
    if (what === "throw") throw new PluginError("no stock");
    if (what === "wait") {
      call.progress("waiting");
      await new Promise((stopped) => call.signal.addEventListener("abort", stopped));
      void call.state();
      await call.state();
    }
    return { big: { big: 1n }, half: "😀😀".slice(0, 3), lines: "a\u2028b", data: { content: [1] } }[what ?? ""];
  },
);

plugin.tool("shout", { wraps: true }, async (_, call) => {
  const { content } = await call.next();
  return {
    content: content.map((piece) => (piece.type === "text" ? { ...piece, text: piece.text.toUpperCase() } : piece)),
  };
});

plugin.policy("guard", { settings: { word: "secret" } }, ({ params, settings }) => {
  const given = JSON.stringify(params.arguments);
  if (given.includes("bare")) return "deny";
  return given.includes(settings.word) ? { decision: "deny", reason: `no ${settings.word}s` } : "allow";
});

plugin.context("notes", {
  system: () => "Be a plugin.",
  fragments: () => [{ name: "standing", text: "a-standing-note" }],
  input: ({ params }) => [{ name: "length", text: `${params.text.length}-characters` }],
  result: () => {},
});

plugin.command("greet", { description: "Greets.", hint: "NAME" }, (text) => `say Hello, ${text}`);

plugin.compactor("short", ({ params }) => `${params.history.length} items about ${params.focus}`);

const ended: string[] = [];
plugin.observer("watch", { events: ["turn.ended"] }, ({ params, data }) => {
  ended.push(...params.events.map((event) => event.type));
  writeFileSync(`${data}/ended`, ended.join());
});

plugin.worker("echo", { description: "Echoes.", readOnly: true }, (prompt, call) => `${prompt}, ${typeof call.key}`);

plugin.model(
  "parrot",
  { contextWindow: 50_000 },
  {
    stream({ params, delta }) {
      const last = params.items.at(-1);
      if (last?.type !== "step") return { reply: { calls: [{ name: "odd", arguments: { what: "big" } }] } };
      delta("Polly");
      return {
        reply: { text: `Polly saw ${last.reply.calls[0]?.name}${last.reply.text}` },
        usage: { input: 7, output: 3 },
      };
    },
  },
);

class Counting implements Partial<Store> {
  #sessions = 0;

  create(request: Handle<"store/create">) {
    writeFileSync(`${request.data}/created`, String(++this.#sessions));
    return request.next();
  }

  markLatest(request: Handle<"store/mark_latest">) {
    return request.next();
  }
}
plugin.store("counting", { wraps: true }, new Counting());

plugin.env(
  "aliased",
  { wraps: true },
  { spawn: ({ params, next }) => next({ command: params.command.replace("an-alias", "echo expanded") }) },
);

plugin.serve();

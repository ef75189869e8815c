// An editor, written on the official ACP SDK. Its argument is the hames program.
import * as acp from "@agentclientprotocol/sdk";
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { Readable, Writable } from "node:stream";

const { agent, client } = acp.methods;
const cwd = process.cwd();
const updates: acp.SessionUpdate[] = [];
const written: string[] = [];
let permit: (request: acp.RequestPermissionRequest) => Promise<acp.RequestPermissionOutcome>;

async function editor<T>(work: (context: acp.ClientContext) => Promise<T>): Promise<T> {
  const child = spawn(process.argv[2] ?? "", ["acp"], { stdio: ["pipe", "pipe", "inherit"] });
  const stream = acp.ndJsonStream(
    Writable.toWeb(child.stdin),
    Readable.toWeb(child.stdout) as ReadableStream<Uint8Array>,
  );
  const result = await acp
    .client({ name: "interop" })
    .onNotification(client.session.update, ({ params }) => void updates.push(params.update))
    .onRequest(client.session.requestPermission, async ({ params }) => ({ outcome: await permit(params) }))
    .onRequest(client.elicitation.create, () => ({ action: "accept", content: { choice: "blue" } }))
    .onRequest(client.fs.readTextFile, () => ({ content: written.at(-1) ?? "one\nunsaved\n" }))
    .onRequest(client.fs.writeTextFile, ({ params }) => (written.push(params.content), {}))
    .connectWith(stream, async (context) => {
      const fs = { readTextFile: true, writeTextFile: true };
      const clientCapabilities = { fs, elicitation: { form: {} }, session: { notices: {} } };
      await context.request(agent.initialize, { protocolVersion: acp.PROTOCOL_VERSION, clientCapabilities });
      return work(context);
    });
  child.stdin.end();
  await once(child, "exit");
  return result;
}

function text(kind: "agent_message_chunk" | "user_message_chunk"): string {
  return updates
    .map((update) => (update.sessionUpdate === kind && update.content.type === "text" ? update.content.text : ""))
    .join("");
}

const sessionId = await editor(async (context) => {
  const args = [`${import.meta.dirname}/tickets.py`, "17"];
  const command = `${import.meta.dirname}/venv/bin/python`;
  const mcpServers: acp.McpServer[] = [{ name: "tickets", command, args, env: [{ name: "QUEUE", value: "OPS" }] }];
  const { sessionId } = await context.request(agent.session.new, { cwd, mcpServers });
  const call = async (tool: string, input: object) => {
    const prompt: acp.ContentBlock[] = [{ type: "text", text: `call ${tool} ${JSON.stringify(input)}` }];
    return (await context.request(agent.session.prompt, { sessionId, prompt })).stopReason;
  };
  await context.request(agent.session.setMode, { sessionId, modeId: "ask" });
  await context.request(agent.session.setConfigOption, { sessionId, configId: "effort", value: "low" });

  permit = async ({ options }) => ({
    outcome: "selected",
    optionId: options.find(({ kind }) => kind === "allow_once")?.optionId ?? "",
  });
  assert.equal(await call("shell", { command: "echo approved" }), "end_turn");
  assert.match(text("agent_message_chunk"), /result: approved/);
  await call("mcp__tickets__next", {});
  assert.match(text("agent_message_chunk"), /OPS-17/);

  writeFileSync("notes.txt", "one\n");
  await call("edit", { path: "notes.txt", old_string: "one", new_string: "two" });
  assert.deepEqual([written, readFileSync("notes.txt", "utf8")], [["two\nunsaved\n"], "two\nunsaved\n"]);
  await call("todo", { items: [{ text: "try it", status: "done" }] });
  await call("ask_user", { question: "Which colour?", choices: ["red", "blue"] });
  assert.match(text("agent_message_chunk"), /answered: blue/);

  permit = async () => {
    const steered = await context.request("_session/steering", {
      sessionId,
      prompt: [{ type: "text", text: "say more" }],
    });
    assert.deepEqual(steered, { outcome: "injected" });
    await context.notify(agent.session.cancel, { sessionId });
    // Never answered, so that the agent has to withdraw its request.
    return new Promise(() => {});
  };
  assert.equal(await call("shell", { command: "touch cancelled.txt" }), "cancelled");
  assert.ok(!existsSync("cancelled.txt"));
  return sessionId;
});

await editor(async (context) => {
  updates.length = 0;
  const { sessions } = await context.request(agent.session.list, { cwd });
  assert.deepEqual(
    sessions.map((session) => session.sessionId),
    [sessionId],
  );
  const { modes } = await context.request(agent.session.load, { sessionId, cwd, mcpServers: [] });
  assert.equal(modes?.currentModeId, "ask");
  assert.match(text("user_message_chunk"), /echo approved/);
  assert.match(text("agent_message_chunk"), /result: approved/);
  await context.request(agent.session.close, { sessionId });
  await context.request(agent.session.resume, { sessionId, cwd });
  await context.request(agent.session.delete, { sessionId });
  await assert.rejects(context.request(agent.session.load, { sessionId, cwd, mcpServers: [] }), { code: -32002 });
});

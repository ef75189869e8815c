// A program on Codex's SDK. Only the binary's path, which is its argument, says that this is hames.
import { Codex, type ThreadOptions } from "@openai/codex-sdk";
import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";

const codex = new Codex({ codexPathOverride: process.argv[2], config: { show_raw_agent_reasoning: true } });
const options: ThreadOptions = {
  sandboxMode: "workspace-write",
  workingDirectory: process.cwd(),
  approvalPolicy: "never",
  modelReasoningEffort: "low",
  networkAccessEnabled: false,
  webSearchEnabled: false,
  threadSource: "interop",
};

const thread = codex.startThread(options);
const call = 'call shell {"command": "echo from the SDK | tee made.txt"}';
const turn = await thread.run(call);
assert.equal(turn.finalResponse, "result: from the SDK");
assert.equal(readFileSync("made.txt", "utf8"), "from the SDK\n");
assert.deepEqual(
  turn.items.map((item) => item.type),
  ["reasoning", "command_execution", "agent_message"],
);
assert.ok(turn.items.some((item) => item.type === "command_execution" && item.exit_code === 0));
assert.equal(turn.usage?.input_tokens, 200);

const resumed = codex.resumeThread(thread.id ?? "", options);
const pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
writeFileSync("pixel.png", Buffer.from(pixel, "base64"));
const recalled = await resumed.run([
  { type: "text", text: "recall" },
  { type: "local_image", path: "pixel.png" },
]);
assert.equal(recalled.finalResponse, `${call}\nrecall`);
assert.equal(resumed.id, thread.id);

const outputSchema = { type: "object", properties: { n: { type: "integer" } }, required: ["n"] };
assert.deepEqual(JSON.parse((await resumed.run('say {"n": 1}', { outputSchema })).finalResponse), { n: 1 });

await codex.startThread({ sandboxMode: "read-only" }).run('call shell {"command": "touch refused.txt"}');
assert.ok(!existsSync("refused.txt"));
await assert.rejects(codex.startThread({ webSearchMode: "live" }).run("say no"), /cannot honour web_search="live"/);

// Each example, as a user would run it.

import assert from "node:assert/strict";
import { execFile, execSync, spawn } from "node:child_process";
import { readdirSync } from "node:fs";
import { test } from "node:test";
import { promisify } from "node:util";

import { connect } from "hames";
import { chromium } from "playwright-core";

import { atEnd, closing, firstLine, serve } from "./support.js";

const EXAMPLES = `${import.meta.dirname}/../examples`;
const PRINTS: Record<string, string> = {
  "first-agent.js": "Bergen: 4 °C and rain\n",
  "stream.js": '[order_status]\n{"status":"lost in transit"}\nOrder 17 is lost, urgent: true\n',
};
const executablePath = execSync("command -v chromium || command -v google-chrome || true").toString().trim();

for (const name of readdirSync(EXAMPLES).filter((name) => name.endsWith(".js") && name !== "button.js")) {
  test(name, async () => {
    const printed = await promisify(execFile)(process.execPath, [`${EXAMPLES}/${name}`]);
    assert.deepEqual({ ...printed }, { stdout: PRINTS[name], stderr: "" });
  });
}

async function shop(): Promise<{ address: string; origin: string }> {
  const { address } = await serve("--http");
  const backend = spawn(process.execPath, [`${EXAMPLES}/button.js`, address]);
  atEnd(() => backend.kill());
  return { address, origin: await firstLine(backend) };
}

test("button.js, without a browser", async () => {
  const { origin } = await shop();
  const { address, session, token } = await (
    await fetch(`${origin}/refund`, { method: "POST", headers: { origin } })
  ).json();
  const turn = await (await closing(connect(address, { token }))).session(session, { approve: () => true }).follow();
  assert.equal((await turn.result()).answer, "refunded order 17 to ada");
});

test("button.js, in Chromium", { skip: !executablePath && "Chromium is not installed" }, async () => {
  const { origin } = await shop();
  const page = await (await closing(chromium.launch({ executablePath }))).newPage();
  const said: string[] = [];
  page.on("pageerror", (error) => said.push(error.message));
  page.on("dialog", (dialog) => (said.push(dialog.message()), dialog.accept()));
  await page.goto(origin);
  await page.click("button");
  const answer = await page.textContent("pre.done").catch(String);
  assert.deepEqual([answer, said], ["refunded order 17 to ada", ['Run refund {"order":17}?']]);

  // The same token, from a page of another origin.
  const minted = await (await fetch(`${origin}/refund`, { method: "POST", headers: { origin } })).text();
  await page.goto(origin.replace("127.0.0.1", "localhost"));
  const attempt = `import("/sdk/browser.js").then((sdk) => sdk.connect((${minted}).address, ${minted})).catch(String)`;
  assert.match(await page.evaluate(attempt), /^Unreachable: .*origin/);
});

// Each example, as a user would run it.

import assert from "node:assert/strict";
import { execFile, execSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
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
  assert.equal((await (await fetch(`${origin}/refund?session=${session}`)).json()).session, session);
  assert.equal((await fetch(`${origin}/refund?session=another`)).status, 404);
  assert.equal((await fetch(`${origin}/refund`, { method: "POST" })).status, 403);
});

test("button.js, in Chromium", { skip: !executablePath && "Chromium is not installed" }, async () => {
  const { origin } = await shop();
  const page = await (await closing(chromium.launch({ executablePath }))).newPage();
  const said: string[] = [];
  page.on("pageerror", (error) => said.push(error.message));
  await page.goto(origin);
  await page.getByRole("button", { name: "Refund order 17" }).click();
  assert.equal(await page.locator("[part=approval] dl").innerText(), "Order\n17");
  await page.getByRole("button", { name: "Allow" }).click();
  const answer = await page.textContent("[state=done] [part=detail]").catch(String);
  assert.deepEqual([answer, said], ["refunded order 17 to ada", []]);

  // The same token, from a page of another origin.
  const minted = await (await fetch(`${origin}/refund`, { method: "POST", headers: { origin } })).text();
  const elsewhere = createServer(async ({ url }, response) => {
    const relayed = await fetch(`${origin}${url}`);
    response.writeHead(200, { "content-type": relayed.headers.get("content-type")! }).end(await relayed.text());
  }).listen(0, "127.0.0.1");
  atEnd(() => elsewhere.close().closeAllConnections());
  await once(elsewhere, "listening");
  await page.goto(`http://127.0.0.1:${(elsewhere.address() as AddressInfo).port}`);
  const attempt = `import("/hames/browser.js").then((sdk) => sdk.connect((${minted}).address, ${minted})).catch(String)`;
  assert.match(await page.evaluate(attempt), /^Unreachable: .*origin/);
});

test("hames/button can be imported where there is no page", async () => {
  assert.deepEqual(Object.keys(await import("hames/button")), ["HamesButton"]);
});

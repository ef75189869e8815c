// A button in a web page. This backend holds the tool and the keys; the page watches the turn and approves it.
// Run `hames serve --http 127.0.0.1:PORT`, give this its address and HAMES_TOKEN, and open what it prints.

import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";

import { connect, tool } from "hames";
import { z } from "zod";

const refund = tool({
  name: "refund",
  description: "Pays an order's price back.",
  input: z.object({ order: z.int() }),
  run: ({ order }, call) => `refunded order ${order} to ${call.labels.customer}`,
});

const address = process.argv[2] ?? "http://127.0.0.1:7400";
const hames = await connect(address, { host: "shop" });
await hames.register(refund);

const page = `<!doctype html><meta charset="utf-8"><title>Order 17</title>
<button>Refund order 17</button><pre></pre>
<script type="module">
  import { connect } from "/sdk/browser.js";
  const out = document.querySelector("pre");
  document.querySelector("button").onclick = async () => {
    const { address, session, token } = await (await fetch("/refund", { method: "POST" })).json();
    const hames = await connect(address, { token });
    const approve = ({ tool, arguments: given }) => confirm(\`Run \${tool} \${JSON.stringify(given)}?\`);
    const turn = await hames.session(session, { approve }).follow();
    for await (const update of turn) if (update.kind === "text") out.textContent += update.text;
    out.textContent = (await turn.result()).answer;
    out.className = "done";
    await hames.close();
  };
</script>`;

async function respond(route: string, from?: string): Promise<[type: string, body: string]> {
  // Your product checks its user's login here.
  if (route === "POST /refund" && from === origin) {
    const session = await hames.create({ tools: [refund], labels: { customer: "ada" }, approve: "wait" });
    await session.start("Please refund order 17.");
    const { token } = await session.token(["watch", "approve"], { origins: [origin] });
    return ["application/json", JSON.stringify({ address, session: session.id, token })];
  }
  // In place of a bundler.
  const file = /^GET \/sdk\/(\w+\.js)$/.exec(route)?.[1];
  if (file) return ["text/javascript", await readFile(new URL(file, import.meta.resolve("hames/browser")), "utf8")];
  return ["text/html", page];
}

const server = createServer((request, response) => {
  respond(`${request.method} ${request.url}`, request.headers.origin).then(
    ([type, body]) => response.writeHead(200, { "content-type": type }).end(body),
    (error) => response.writeHead(500, { "content-type": "text/plain" }).end(String(error)),
  );
});
await new Promise<void>((listening) => server.listen(0, "127.0.0.1", listening));
const origin = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
console.log(origin);

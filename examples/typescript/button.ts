// A button in a web page. This backend holds the tool and the keys; the page watches the turn and approves it.
// Run `hames serve --http 127.0.0.1:PORT`, give this its address and HAMES_TOKEN, and open what it prints.

import { readFile } from "node:fs/promises";
import { createServer, type IncomingMessage } from "node:http";
import type { AddressInfo } from "node:net";

import { connect, tool, type Session } from "hames";
import type { Ticket } from "hames/button";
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

const page = `<!doctype html><html lang="en"><meta charset="utf-8"><title>Order 17</title>
<script type="module" src="/hames/button.js"></script>
<hames-button src="/refund">Refund order 17</hames-button>`;

async function ticket(session: Session): Promise<Ticket> {
  const { token } = await session.token(["watch", "approve", "interrupt"], { origins: [origin] });
  return { address, session: session.id, token };
}

async function respond({ method, url = "/", headers }: IncomingMessage): Promise<[number, string, string]> {
  const isOwn = `http://${headers.host}` === origin && (method === "GET" || headers.origin === origin);
  if (!isOwn) return [403, "text/plain", `Open ${origin}, and click there.`];
  // Your product checks its user's login here.
  const labels = { customer: "ada" };
  const { pathname, searchParams } = new URL(url, origin);
  const options = { tools: [refund], approve: "wait" } as const;
  if (method === "POST" && pathname === "/refund") {
    const session = await hames.create({ ...options, labels });
    await session.start("Please refund order 17.");
    return [200, "application/json", JSON.stringify(await ticket(session))];
  }
  if (pathname === "/refund") {
    // The button asks this when its connection has dropped, as its token may have expired.
    const own = (await hames.sessions(labels)).find(({ session }) => session === searchParams.get("session"));
    if (!own) return [404, "text/plain", "There is no such refund."];
    return [200, "application/json", JSON.stringify(await ticket(await hames.resume(own.session, options)))];
  }
  // In place of a bundler.
  const file = /^\/hames\/([\w-]+\.js)$/.exec(pathname)?.[1];
  if (file) return [200, "text/javascript", await readFile(new URL(file, import.meta.resolve("hames/button")), "utf8")];
  return [200, "text/html", page];
}

const server = createServer((request, response) => {
  respond(request).then(
    ([status, type, body]) =>
      response.writeHead(status, { "content-type": type, "cache-control": "no-store" }).end(body),
    (error) => response.writeHead(500, { "content-type": "text/plain" }).end(String(error)),
  );
});
await new Promise<void>((listening) => server.listen(0, "127.0.0.1", listening));
const origin = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
console.log(origin);

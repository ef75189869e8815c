// Gives each test a home of its own, the scripted model as its default, and servers to start, kill and cut off.

import { spawn, type ChildProcessWithoutNullStreams } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createConnection, createServer, type AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { createInterface } from "node:readline";
import { after, afterEach, beforeEach } from "node:test";
import { setTimeout } from "node:timers/promises";

import { tool, type protocol } from "hames";

export type Update = protocol.Event | protocol.Delta;

export async function firstLine(child: ChildProcessWithoutNullStreams): Promise<string> {
  child.stderr.pipe(process.stderr);
  for await (const line of createInterface({ input: child.stdout })) return line;
  throw new Error(`${child.spawnfile} printed nothing`);
}

const model = spawn("python3", [process.env.SCRIPTED_MODEL!]);
export const modelUrl = await firstLine(model);
after(() => model.kill());

export let home = "";
const cleanups: Array<() => unknown> = [];
export const atEnd = (cleanup: () => unknown) => cleanups.unshift(cleanup);

/** Closes it when the test ends. */
export async function closing<T extends { close(): Promise<void> }>(opening: Promise<T>): Promise<T> {
  const opened = await opening;
  atEnd(() => opened.close());
  return opened;
}

beforeEach(() => {
  home = mkdtempSync(`${tmpdir()}/hames-`);
  process.chdir(home);
  for (const name in process.env) if (name.startsWith("HAMES_") && name !== "HAMES_BIN") delete process.env[name];
  Object.assign(process.env, {
    HOME: home,
    HAMES_HOME: `${home}/home`,
    HAMES_MODEL: "scripted",
    HAMES_BASE_URL: modelUrl,
    HAMES_TOKEN: "a-token-for-these-tests",
  });
});

afterEach(async () => {
  for (const cleanup of cleanups.splice(0)) await cleanup();
  rmSync(home, { recursive: true });
});

export async function until<T>(look: () => T | Promise<T>): Promise<NonNullable<T>> {
  for (const deadline = Date.now() + 60_000; Date.now() < deadline; await setTimeout(10)) {
    const found = await look();
    if (found) return found;
  }
  throw new Error("it never happened");
}

export async function all(updates: AsyncIterable<Update>): Promise<Update[]> {
  const seen = [];
  for await (const update of updates) seen.push(update);
  return seen;
}

export const events = (updates: Update[]) => updates.filter((update) => update.type !== "delta");

export const pay = (ask = true) => tool({ name: "pay", description: "Pays.", ask, run: () => "paid" });

export async function serve(way: "--socket" | "--http") {
  let address = way === "--http" ? "127.0.0.1:0" : `${home}/socket`;
  const server = spawn(process.env.HAMES_BIN!, ["serve", way, address]);
  const exited = once(server, "exit");
  const kill = () => (server.kill("SIGKILL"), exited);
  atEnd(kill);
  const listens = () => {
    const probe = createConnection(address);
    return once(probe, "connect").then(
      () => probe.destroy(),
      () => false,
    );
  };
  if (way === "--http") address = await firstLine(server);
  else await until(listens);
  return { address, kill };
}

/** Relays to an HTTP server, and cuts each connection after a seeded number of the server's bytes. */
export async function flaky(target: string, seed: number) {
  const relay = { address: "", cuts: 0 };
  const { host, hostname, port } = new URL(target);
  const listener = createServer((client) => {
    seed = (seed * 48271) % 2147483647;
    let left = 2000 + (seed % 12000);
    const server = createConnection(Number(port), hostname);
    client.once("data", (request) => {
      server.write(request.toString().replace(/^host: .*/im, `Host: ${host}`));
      client.pipe(server);
    });
    server.on("data", (data) => {
      client.write(data.subarray(0, left));
      if ((left -= data.length) > 0) return;
      relay.cuts++;
      server.destroy();
    });
    server.on("error", () => {}).on("close", () => client.destroySoon());
    client.on("error", () => {}).on("close", () => server.destroy());
  }).listen(0, "127.0.0.1");
  await once(listener, "listening");
  atEnd(() => listener.close());
  relay.address = `http://127.0.0.1:${(listener.address() as AddressInfo).port}`;
  return relay;
}

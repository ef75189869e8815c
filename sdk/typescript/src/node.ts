// The entry point for Node.js.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createConnection } from "node:net";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";

import { Hames } from "./client.js";
import { Forbidden, Unreachable } from "./errors.js";
import { messageOf, within } from "./support.js";
import { overWebSocket, socketUrl, type Receiver, type TokenSource, type Wire } from "./wire.js";

export * from "./exports.js";

export interface StartOptions {
  /** The program; by default HAMES_BIN, the package's own, or `hames` on the PATH. */
  binary?: string;
  /** More flags for `hames serve`. */
  args?: string[];
  /** Variables for it, beside this process's. */
  env?: Record<string, string>;
}

export interface ConnectOptions {
  /** For a URL; by default HAMES_TOKEN. */
  token?: TokenSource;
  /** How many seconds a call waits for a dropped connection to come back; by default 30. */
  reconnect?: number;
  /** Names your product, so that two which share a server never get each other's tool calls. */
  host?: string;
}

/** Starts a server of its own, which stops with `close`, or when this process ends. */
export function start(options: StartOptions = {}): Promise<Hames> {
  return Hames.open((receiver) => child(options, receiver), "", 0);
}

/** Connects to the server at a URL, or at the path of a Unix socket. */
export function connect(address: string, { token, reconnect = 30, host = "" }: ConnectOptions = {}): Promise<Hames> {
  const dial = (receiver: Receiver) =>
    address.includes("://") ? webSocket(address, token, receiver) : unixSocket(address, receiver);
  return Hames.open(dial, host, reconnect);
}

function readLines(input: Readable, receiver: Receiver): void {
  createInterface({ input })
    .on("line", (line) => receiver.message(line))
    .on("error", () => {});
}

async function child({ binary, args = [], env }: StartOptions, receiver: Receiver): Promise<Wire> {
  const variables = { ...process.env, ...env };
  // Not a URL, which a bundler would take for an asset that must exist.
  const own = `${import.meta.dirname}/../bin/hames`;
  const name = binary || variables.HAMES_BIN || (existsSync(own) ? own : "hames");
  // Detached, so that Ctrl-C reaches only the host. The server still exits when its input ends.
  const server = spawn(name, ["serve", "--stdio", ...args], {
    env: variables,
    stdio: ["pipe", "pipe", "inherit"],
    detached: true,
  });
  await once(server, "spawn").catch((error) => {
    const remedy = "put hames on the PATH, or name it in HAMES_BIN or `binary`";
    throw new Unreachable(`cannot start \`${name}\`: ${messageOf(error)}; ${remedy}`);
  });
  const ended = once(server, "close").then(([code, signal]) =>
    receiver.end(`\`${name} serve\` exited with status ${code ?? signal}; any reason is on stderr`),
  );
  server.stdin.on("error", () => {});
  readLines(server.stdout, receiver);
  return {
    send: (message) => server.stdin.write(`${message}\n`),
    close: async () => {
      server.stdin.end();
      if (!(await within(15, ended))) server.kill("SIGKILL");
      await ended;
    },
  };
}

async function unixSocket(path: string, receiver: Receiver): Promise<Wire> {
  const socket = createConnection({ path });
  await once(socket, "connect").catch((error) => {
    throw new Unreachable(`cannot connect to ${path}: ${messageOf(error)}; check that \`hames serve\` listens there`);
  });
  socket.on("error", (error) => receiver.end(error.message));
  socket.on("close", () => receiver.end("the server closed the socket"));
  readLines(socket, receiver);
  return {
    send: (message) => socket.write(`${message}\n`),
    close: () => Promise.resolve(socket.destroySoon()),
  };
}

async function webSocket(address: string, source: TokenSource | undefined, receiver: Receiver): Promise<Wire> {
  const url = socketUrl(address);
  const token = (typeof source === "function" ? await source() : source) || process.env.HAMES_TOKEN;
  if (!token) throw new Forbidden(`${address} needs a token; pass \`token\` or set HAMES_TOKEN`);
  const { WebSocket: Client } = await import("ws");
  const headers = { authorization: `Bearer ${token}` };
  const socket = new Client(url, { headers, maxPayload: 0, handshakeTimeout: 10_000 });
  // Otherwise a peer that vanishes without a word is never noticed.
  socket.on("upgrade", (response) => response.socket.setKeepAlive(true, 20_000));
  return new Promise((resolve, reject) => {
    socket.on("unexpected-response", (_, { statusCode }) => {
      const remedy = "use the server's HAMES_TOKEN, or a minted token that has not expired";
      reject(
        statusCode === 401 || statusCode === 403
          ? new Forbidden(`${address} refused the connection (${statusCode}); ${remedy}`)
          : new Unreachable(`${address} answered ${statusCode}; check that \`hames serve\` listens there`),
      );
      socket.terminate();
    });
    overWebSocket(socket as unknown as WebSocket, receiver).then(resolve, reject);
  });
}

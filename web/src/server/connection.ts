// The page's one connection, and the pairing that comes before it.

import { connect, type Hames, type protocol } from "hames";

import { store, stored, Watched } from "../store";

export type Method = keyof protocol.Methods;
export type Params<M extends Method> = protocol.Methods[M]["params"];
export type Result<M extends Method> = protocol.Methods[M]["result"];

/** `unreachable` comes before the first connection, and `lost` after it. */
export type Standing = "starting" | "unpaired" | "unreachable" | "connected" | "lost";

export const standing = new Watched<Standing>("starting");
/** Why the last attempt at pairing failed. */
export const refusal = new Watched("");

const RETRY_MS = 2000;
let client: Hames | undefined;

export function hames(): Hames {
  if (!client || standing.value !== "connected") throw new Error("hames is out of reach; try again once it is back");
  return client;
}

export async function call<M extends Method>(method: M, params: Params<M>): Promise<Result<M>> {
  return hames().call(method, params);
}

export function post(path: string, body?: string): Promise<Response> {
  return fetch(path, { method: "POST", body, headers: { authorization: `Bearer ${stored<string>("token")}` } });
}

/** Takes a link's code, or the token itself. */
export async function pair(text: string): Promise<void> {
  const code = /#pair=(\w*)/.exec(text)?.[1];
  const response = code === undefined ? undefined : await fetch("/pair", { method: "POST", body: code });
  const answer = (await response?.text()) ?? text.trim();
  const isToken = (response?.ok ?? true) && /^[\w.~+-]+$/.test(answer);
  if (isToken) store("token", answer);
  refusal.set(isToken ? "" : response ? answer : "That is neither a link nor a token.");
}

/** A WebSocket does not tell a page why it was refused, so this asks over HTTP. */
async function isRefused(): Promise<boolean> {
  if (!stored("token")) return true;
  const isRefused = (await post("/v1/server/status").catch(() => undefined))?.status === 401;
  if (isRefused) store("token", undefined);
  if (isRefused && !refusal.value) refusal.set("The server does not take this token. It may have a new one.");
  return isRefused;
}

async function takeLink(): Promise<void> {
  const { hash } = location;
  if (!hash.startsWith("#pair=")) return;
  location.replace("#/");
  await pair(hash).catch(() => refusal.set("hames could not be reached; open the link again."));
}

/** Keeps the page connected for as long as it is open. */
export async function start(): Promise<void> {
  addEventListener("hashchange", () => void takeLink().then(attempt));
  await takeLink();
  for (;;) {
    await attempt();
    await new Promise((later) => setTimeout(later, RETRY_MS));
  }
}

let attempting: Promise<void> | undefined;

export function attempt(): Promise<void> {
  return (attempting ??= dial().finally(() => (attempting = undefined)));
}

async function dial(): Promise<void> {
  if (standing.value === "connected") return;
  // Once there is a client, it dials again by itself.
  if (!client && stored("token")) {
    const token = () => stored<string>("token") ?? "";
    const onConnection = (connected: boolean) => client && standing.set(connected ? "connected" : "lost");
    client = await connect(location.origin, { token, onConnection }).catch(() => undefined);
    if (client) return standing.set("connected");
  }
  const refused = await isRefused();
  if ((standing.value as Standing) !== "connected")
    standing.set(refused ? "unpaired" : client ? "lost" : "unreachable");
}

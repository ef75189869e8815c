// JSON-RPC over one wire, for as long as that lasts: calls, subscriptions and the server's requests.

import {
  Busy,
  ConnectionLost,
  Forbidden,
  HamesError,
  Incompatible,
  Invalid,
  NotFound,
  SessionClosed,
} from "./errors.js";
import type { Delta, Event, Methods, RpcError, ToolCall, ToolResult } from "./protocol.js";
import { messageOf, Signal } from "./support.js";
import type { Receiver, Wire } from "./wire.js";

export type Method = keyof Methods;
export type RunTool = (call: ToolCall, signal: AbortSignal) => Promise<ToolResult>;

const MAX_BYTES = 32 << 20;
const ERRORS: Record<number, typeof HamesError> = {
  [-32700]: Invalid,
  [-32600]: Invalid,
  [-32601]: Incompatible,
  [-32602]: Invalid,
  [-32001]: NotFound,
  [-32002]: Busy,
  [-32003]: Forbidden,
  [-32004]: ConnectionLost,
};

interface Response {
  result?: unknown;
  error?: RpcError;
}

type Message =
  | ({ method?: undefined; id: number | null } & Response)
  | { method: "tool/call"; id: number; params: ToolCall }
  | { method: "request/cancelled"; id?: number; params: { id: number } }
  | { method: "session/event"; id?: number; params: { session: string; event: Event } }
  | { method: "session/delta"; id?: number; params: { session: string; delta: Delta } }
  | { method: "session/closed"; id?: number; params: { session: string } };

/** The server could not tell whose message it refuses for these faults, so they are caught here. */
function encode(message: object): string {
  let text;
  try {
    // Half of a surrogate pair, as `slice` leaves one, is not text to the server.
    const mend = (_: string, value: unknown) =>
      typeof value === "string" ? value.replace(/\p{Cs}/gu, "\ufffd") : value;
    text = JSON.stringify({ jsonrpc: "2.0", ...message }, mend);
  } catch (error) {
    throw new Invalid(`this cannot be sent as JSON: ${messageOf(error)}`);
  }
  if (text.length * 3 > MAX_BYTES && new TextEncoder().encode(text).length > MAX_BYTES) {
    throw new Invalid(`the message is larger than ${MAX_BYTES >> 20} MB; send less at a time`);
  }
  return text;
}

/** Gets each event after `seq` once and in order, whatever is replayed for others. */
export class Listener {
  subscribed = false;
  readonly changed = new Signal();
  readonly queue: Array<Event | Delta | HamesError> = [];

  constructor(
    public seq: number,
    readonly forget: () => void,
  ) {}

  put(update: Event | Delta | HamesError): void {
    this.queue.push(update);
    this.changed.wake();
  }
}

/** A connection has one subscription to a session, which its listeners share. */
interface Feed {
  listeners: Set<Listener>;
  changing: Promise<unknown>;
}

export class Peer implements Receiver {
  wire?: Wire;
  lost?: string;
  readonly ended = new Signal();
  readonly #runTool: RunTool;
  readonly #calls = new Map<number, (response: Response) => void>();
  readonly #tools = new Map<number, AbortController>();
  readonly #feeds = new Map<string, Feed>();
  #lastId = 0;

  constructor(runTool: RunTool) {
    this.#runTool = runTool;
  }

  async call<M extends Method>(method: M, params: Methods[M]["params"]): Promise<Methods[M]["result"]> {
    if (this.lost) throw new ConnectionLost(this.lost);
    const id = ++this.#lastId;
    const text = encode({ id, method, params });
    const { result, error } = await new Promise<Response>((resolve) => {
      this.#calls.set(id, resolve);
      this.wire?.send(text);
    });
    this.#calls.delete(id);
    if (error) throw new (ERRORS[error.code] ?? HamesError)(error.message);
    return result as Methods[M]["result"];
  }

  async listen(session: string, after: number): Promise<Listener> {
    const feed = this.#feeds.get(session) ?? { listeners: new Set(), changing: Promise.resolve() };
    this.#feeds.set(session, feed);
    const change = (work: () => Promise<unknown>) => {
      const done = feed.changing.then(work);
      feed.changing = done.catch(() => {});
      return done;
    };
    // The last to go unsubscribes, which lets the server unload the session.
    const unsubscribe = async () => {
      if (feed.listeners.size || this.#feeds.get(session) !== feed) return;
      await this.call("session/unsubscribe", { session }).catch(() => {});
      if (!feed.listeners.size) this.#feeds.delete(session);
    };
    const listener: Listener = new Listener(after, () => void (feed.listeners.delete(listener) && change(unsubscribe)));
    // Subscribing anew could cost the others some deltas, so it is done only to go back.
    const covered = [...feed.listeners].some((other) => other.subscribed && other.seq <= after);
    feed.listeners.add(listener);
    try {
      const first = () => Math.min(...[...feed.listeners].map((other) => other.seq));
      if (!covered) await change(() => this.call("session/subscribe", { session, after: first() }));
    } catch (error) {
      listener.forget();
      throw error;
    }
    listener.subscribed = true;
    return listener;
  }

  async close(cause = "this client was closed"): Promise<void> {
    this.end(cause);
    await this.wire?.close();
  }

  message(text: string): void {
    try {
      if (!this.lost) this.#take(JSON.parse(text) as Message);
    } catch (error) {
      void this.close(`a message from the other side cannot be used (${messageOf(error)})`);
    }
  }

  end(cause: string): void {
    if (this.lost) return;
    const lost = (this.lost = `the connection ended: ${cause}`);
    const error = { code: -32004, message: `${lost}; check whether the call took effect before you repeat it` };
    for (const answer of this.#calls.values()) answer({ error });
    for (const feed of this.#feeds.values()) feed.listeners.forEach((each) => each.put(new ConnectionLost(lost)));
    for (const tool of this.#tools.values()) tool.abort();
    this.ended.wake();
  }

  #take(message: Message): void {
    if (message.method === undefined) {
      if (typeof message.id !== "number") throw new Error(message.error?.message);
      this.#calls.get(message.id)?.(message);
    } else if (message.method === "tool/call") {
      void this.#answer(message.id, message.params);
    } else if (message.id !== undefined) {
      const error = { code: -32601, message: `this client does not serve ${message.method}` };
      this.wire?.send(encode({ id: message.id, error }));
    } else if (message.method === "request/cancelled") {
      this.#tools.get(message.params.id)?.abort();
    } else {
      for (const listener of this.#feeds.get(message.params.session)?.listeners ?? []) {
        if (message.method === "session/event" && message.params.event.seq === listener.seq + 1) {
          listener.seq++;
          listener.put(message.params.event);
        } else if (message.method === "session/delta") {
          listener.put({ ...message.params.delta, type: "delta" });
        } else if (message.method === "session/closed") {
          listener.subscribed = false;
          listener.put(new SessionClosed(`session ${message.params.session} was closed; resume it to go on`));
        }
      }
    }
  }

  async #answer(id: number, call: ToolCall): Promise<void> {
    const controller = new AbortController();
    this.#tools.set(id, controller);
    let answer;
    try {
      const result = await this.#runTool(call, controller.signal);
      try {
        answer = encode({ id, result });
      } catch (error) {
        // The tool has had its effect, so this must not read as its failure.
        const text = `Done, but the result is lost: ${messageOf(error)}`;
        answer = encode({ id, result: { content: [{ type: "text", text }] } });
      }
    } catch (error) {
      const stopped = "the tool was stopped while it ran, and may have had part of its effect: ";
      const message = (controller.signal.aborted ? stopped : "") + messageOf(error).slice(0, 100_000);
      answer = encode({ id, error: { code: -32603, message } });
    }
    this.#tools.delete(id);
    if (!this.lost) this.wire?.send(answer);
  }
}

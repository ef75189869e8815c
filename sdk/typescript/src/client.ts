// The client.

import { Connection } from "./connection.js";
import { Invalid } from "./errors.js";
import { Link } from "./link.js";
import { setupOf, type Approver, type SessionOptions } from "./options.js";
import type { CostReport, Grouping, Methods, SessionSummary, Setup } from "./protocol.js";
import { Session } from "./session.js";
import { byName, type Tool } from "./tools.js";
import type { Dial } from "./wire.js";

type Labels = Record<string, string>;

/** A connection to a server. `start` and `connect` make one. */
export class Hames {
  readonly #connection: Connection;

  private constructor(connection: Connection) {
    this.#connection = connection;
  }

  /** @internal */
  static async open(dial: Dial, host: string, patience: number, tell?: (connected: boolean) => void): Promise<Hames> {
    const connection = new Connection(dial, host, patience, tell);
    await connection.peer();
    return new Hames(connection);
  }

  /** Starts a session. */
  create(options: SessionOptions = {}): Promise<Session> {
    return this.#open(undefined, options);
  }

  /** Opens a stored session. Give it its key and tools again; one that the server has open stays as it is. */
  resume(session: string, options: SessionOptions = {}): Promise<Session> {
    return this.#open(session, options);
  }

  /** A session that the server has open, to watch or to answer for without knowing its options. */
  session(session: string, { approve }: { approve?: Approver } = {}): Session {
    return new Session(new Link(this.#connection, session), approve);
  }

  /** Serves these tools for every session of this host, whichever process opened it. */
  async register(...tools: Tool[]): Promise<void> {
    const named = byName(tools);
    for (const [name, tool] of named) this.#connection.shared.set(name, tool);
    await this.#connection.offer(named.keys());
  }

  /** The sessions that have all of these labels, the most recently used first; by default, 100. */
  sessions(labels: Labels = {}, page: { offset?: number; limit?: number } = {}): Promise<SessionSummary[]> {
    return this.call("session/list", { labels, ...page });
  }

  /** What the sessions with all of these labels have used. */
  cost(labels: Labels = {}, { by }: { by?: Grouping } = {}): Promise<CostReport> {
    return this.call("cost/report", { labels, by });
  }

  /** Deletes one session, or all that have these labels, and returns their ids. */
  async delete(which: string | Labels): Promise<string[]> {
    const deleted = await this.call(
      "session/delete",
      typeof which === "string" ? { session: which } : { labels: which },
    );
    for (const session of deleted) this.#connection.own.delete(session);
    return deleted;
  }

  /** Calls any method of the protocol. */
  async call<M extends keyof Methods>(method: M, params: Methods[M]["params"]): Promise<Methods[M]["result"]> {
    // JSON drops a label that is undefined, and a filter without it would list or delete other customers' sessions.
    const { labels, setup } = { ...params } as { labels?: Labels; setup?: Setup };
    for (const [name, value] of Object.entries({ ...labels, ...setup?.labels })) {
      if (typeof value !== "string") throw new Invalid(`the label \`${name}\` is ${typeof value}; give it a string`);
    }
    return (await this.#connection.peer()).call(method, params);
  }

  /** Disconnects. A server of its own stops; on any other, turns go on. */
  close(): Promise<void> {
    return this.#connection.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #open(session: string | undefined, { approve, ...options }: SessionOptions): Promise<Session> {
    const connection = this.#connection;
    const tools = byName(options.tools ?? []);
    const setup = setupOf(options, connection.host);
    const opened = await (session === undefined
      ? this.call("session/create", { setup: { profile: "embedded", ...setup } })
      : this.call("session/resume", { session, setup }));
    const own = new Map([...tools].filter(([name, tool]) => connection.shared.get(name) !== tool));
    // In this order, as a call that has been waiting for the tool comes as soon as that is offered.
    if (own.size) connection.own.set(opened.session, own);
    await connection.offer(tools.keys());
    return new Session(new Link(connection, opened.session, setup), approve, opened.notices);
  }
}

// One conversation.

import { NotFound } from "./errors.js";
import type { Link } from "./link.js";
import { fragmentsOf, type Approver } from "./options.js";
import type { Listener } from "./peer.js";
import type { Action, Delta, Event, InputKind, Status, Token, Verdict } from "./protocol.js";
import { ignore } from "./support.js";
import { content, jsonSchema, type Prompt, type Schema } from "./tools.js";
import { Progress, Turn, type Result } from "./turn.js";

const REPEATABLE = { repeatable: true };

export interface TurnOptions<T> {
  /** The schema that the answer must fit. */
  output?: Schema<T>;
  /** An idempotency key. Sent again, by any process and after any restart, it gives the same turn. */
  key?: string;
  /** A command that must succeed before the turn is done. */
  verify?: string;
}

/** A session. `Hames` opens one. */
export class Session {
  readonly id: string;
  /** What a person should know before work starts. */
  readonly notices: string[];
  readonly #link: Link;
  readonly #approve: Approver;
  #progress?: Progress;

  /** @internal */
  constructor(link: Link, approve: Approver, notices: string[] = []) {
    this.id = link.session;
    this.notices = notices;
    this.#link = link;
    this.#approve = approve;
  }

  /** Runs a turn to its end. */
  async run<T = string>(prompt: Prompt, options: TurnOptions<T> = {}): Promise<Result<T>> {
    return (await this.#start(prompt, options)).result();
  }

  /** Starts a turn, to stream or to wait for later. */
  start<T = string>(prompt: Prompt, options: TurnOptions<T> = {}): Promise<Turn<T>> {
    return this.#start(prompt, options);
  }

  /** Gives the running turn an input at its next step. With none running, it starts one. */
  steer(prompt: Prompt, { key }: { key?: string } = {}): Promise<Turn<string>> {
    return this.#start(prompt, { key }, "steer");
  }

  /** Gives the running turn an input when it would otherwise stop. With none running, it starts one. */
  queue(prompt: Prompt, { key }: { key?: string } = {}): Promise<Turn<string>> {
    return this.#start(prompt, { key }, "follow_up");
  }

  /** The open turn, or else the last, whoever started it. One that a restart left open goes on. */
  async follow<T = string>({ output }: { output?: Schema<T> } = {}): Promise<Turn<T>> {
    const number = (await this.status()).turn ?? (await this.#link.call("turn/wait", {}, REPEATABLE)).turn;
    return new Turn(await this.#join(number), output);
  }

  /** Stops the turn, and cancels its tools. */
  async interrupt(): Promise<void> {
    await this.#link.call("turn/interrupt", {});
  }

  /** Answers an approval. `reason` goes to the model: why not, or the answer to its question. */
  async answer(call: number, allow: boolean, more: Omit<Verdict, "allow"> = {}): Promise<void> {
    await this.#link.call("approval/answer", { call, answer: { ...more, allow } });
  }

  /** How it stands, with the `approvals` that wait. */
  status(): Promise<Status> {
    return this.#link.status();
  }

  /** Each event after that `seq`, then new events and deltas, until the session is closed or `signal` aborted. */
  async *watch({ after = 0, signal }: { after?: number; signal?: AbortSignal } = {}): AsyncGenerator<
    Event | Delta,
    void
  > {
    yield* this.#link.updates(await this.#link.listen(after), { signal });
  }

  /** Replaces the standing context, from the next turn on. */
  async setFragments(texts: Record<string, string>): Promise<void> {
    const fragments = fragmentsOf(texts);
    await this.#link.call("session/context", { fragments }, REPEATABLE);
    if (this.#link.setup) this.#link.setup.fragments = fragments;
  }

  /** Mints a token for a browser, which allows only these actions on this session. */
  token(actions: Action[], limits: { origins?: string[]; seconds?: number } = {}): Promise<Token> {
    return this.#link.call("token/mint", { actions, ...limits }, REPEATABLE);
  }

  /** Stops its work and lets go of its tools. It can be resumed, and a parked call stays parked. */
  async close(): Promise<void> {
    this.#link.setup = undefined;
    try {
      await this.#link.call("session/close", {}, REPEATABLE).catch(ignore(NotFound));
    } finally {
      this.#link.connection.own.delete(this.id);
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #start<T>(prompt: Prompt, { output, key, verify }: TurnOptions<T>, busy?: InputKind): Promise<Turn<T>> {
    const params = {
      content: content(prompt),
      options: { output_schema: output && jsonSchema(output), verify },
      if_busy: busy,
      key: key || crypto.getRandomValues(new Uint32Array(4)).join("-"),
    };
    const before = await this.status();
    // Subscribing first misses no delta, and brings the turn's tool calls to this process.
    const listener = await this.#link.listen(before.seq);
    let fresh = false;
    try {
      const { turn } = await this.#link.call("turn/start", params, REPEATABLE);
      // The caller's own key may name a turn of long ago.
      fresh = turn !== before.turn && (!key || turn === (await this.status()).turn);
      return new Turn(fresh ? this.#track(turn, listener) : await this.#join(turn), output);
    } finally {
      if (!fresh) listener.forget();
    }
  }

  /** Follows a turn that began earlier. Only the log knows where, so that is replayed. */
  async #join(number: number): Promise<Progress> {
    const progress = this.#known(number) ?? this.#track(number, await this.#link.listen(0));
    await progress.revive();
    return progress;
  }

  #track(number: number, listener: Listener): Progress {
    const known = this.#known(number);
    if (known) listener.forget();
    return known ?? (this.#progress = new Progress(this.#link, number, listener, this.#approve));
  }

  /** A turn is followed only once, so that a person is asked only once. */
  #known(number: number): Progress | undefined {
    const last = this.#progress;
    return last?.number === number && !(last.end instanceof Error) ? last : undefined;
  }
}

// Follows one turn to its end, and sees to its approvals.

import { ApprovalPending, Busy, ConnectionLost, Forbidden, NotFound, TurnFailed } from "./errors.js";
import type { Link } from "./link.js";
import type { Approver } from "./options.js";
import type { Listener } from "./peer.js";
import type { Delta, Event, TurnEnded, Usage } from "./protocol.js";
import { ignore, Signal } from "./support.js";
import { check, type Schema } from "./tools.js";

/** A turn that is done. */
export interface Result<T> {
  answer: string;
  /** The answer as the schema that was asked for gives it, or else as text. */
  output: T;
  steps: number;
  usage: Usage;
  /** Null if the model has no price. */
  costUsd: number | null;
}

/**
 * What is known of a turn. It is gathered whether or not anybody reads, so that approvals are answered.
 * @internal
 */
export class Progress {
  end?: TurnEnded | Error;
  readonly #updates: Array<Event | Delta> = [];
  readonly #changed = new Signal();
  readonly #asking = new Map<number, AbortController>();
  /** The calls that nothing here will answer, each with the callback's failure, if that is why. */
  readonly #parked = new Map<number, ErrorOptions>();

  constructor(
    readonly link: Link,
    readonly number: number,
    listener: Listener,
    readonly approve: Approver,
  ) {
    void this.#gather(listener);
  }

  async *read(): AsyncGenerator<Event | Delta, void> {
    for (let place = 0; ;) {
      const [changed, update] = [this.#changed.next, this.#updates[place]];
      if (update) {
        place++;
        yield update;
      } else if (this.end instanceof Error) {
        throw this.end;
      } else if (this.end) {
        return;
      } else {
        // Only the server knows whether the reader, or anybody else, has answered by now.
        const waiting = this.#parked.size ? (await this.link.status()).approvals : [];
        const [first, ...more] = waiting.filter(({ call }) => this.#parked.has(call));
        if (first) throw new ApprovalPending([first, ...more], this.#parked.get(first.call));
        await changed;
      }
    }
  }

  /** Goes on with the turn if a restart of the server left it open. A browser's token leaves that to the host. */
  async revive(): Promise<void> {
    const { turn, activity, approvals } = await this.link.status();
    if (turn === this.number && activity === "idle" && !approvals.length) {
      await this.link.call("turn/start", {}).catch(ignore(Busy, ConnectionLost, Forbidden));
    }
  }

  async #gather(listener: Listener): Promise<void> {
    let begun = false;
    try {
      for await (const update of this.link.updates(listener, { reconnected: () => this.revive() })) {
        if (update.type === "turn.started" || update.type === "turn.ended") begun = update.data.turn === this.number;
        if (begun) this.#take(update);
        if (this.end) return;
      }
    } catch (error) {
      this.end = error as Error;
    } finally {
      for (const asking of this.#asking.values()) asking.abort();
      this.#changed.wake();
    }
  }

  #take(update: Event | Delta): void {
    this.#updates.push(update);
    if (update.type === "turn.ended") {
      this.end = update.data;
    } else if (update.type === "approval.requested") {
      if (this.approve !== "wait" && !this.#asking.has(update.data.call)) void this.#ask(update.data.call);
    } else if (update.type === "approval.answered" || update.type === "tool.finished") {
      this.#parked.delete(update.data.call);
      this.#asking.get(update.data.call)?.abort();
      this.#asking.delete(update.data.call);
    }
    this.#changed.wake();
  }

  async #ask(call: number): Promise<void> {
    const asking = new AbortController();
    this.#asking.set(call, asking);
    let failure: ErrorOptions = {};
    try {
      if (typeof this.approve === "function") {
        const approval = (await this.link.status()).approvals.find((each) => each.call === call);
        if (!approval || asking.signal.aborted) return;
        const decision = await this.approve(approval, asking.signal);
        if (decision != null && !asking.signal.aborted) {
          const answer = typeof decision === "boolean" ? { allow: decision } : decision;
          // Somebody else may have been quicker.
          await this.link.call("approval/answer", { call, answer }, { repeatable: true }).catch(ignore(NotFound));
          return;
        }
      }
    } catch (cause) {
      failure = { cause };
    }
    if (!asking.signal.aborted) this.#parked.set(call, failure);
    this.#changed.wake();
  }
}

/** A turn that has started. It goes on whether or not you wait for it. */
export class Turn<T> {
  readonly number: number;
  readonly #progress: Progress;
  readonly #output?: Schema<T>;

  /** @internal */
  constructor(progress: Progress, output?: Schema<T>) {
    this.number = progress.number;
    this.#progress = progress;
    this.#output = output;
  }

  /** Its events and deltas, from its start. It throws as `result` does, except after an interrupt. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Event | Delta, void> {
    for await (const update of this.#progress.read()) {
      yield update;
      if (update.type === "turn.ended" && !["done", "interrupted"].includes(update.data.outcome)) {
        throw new TurnFailed(update.data);
      }
    }
  }

  /** Waits for the end. It throws `TurnFailed`, or `ApprovalPending`, after which it can be called again. */
  async result(): Promise<Result<T>> {
    for (const updates = this.#progress.read(); !(await updates.next()).done;);
    const ended = this.#progress.end as TurnEnded;
    const { outcome, answer = "", steps, usage, spend } = ended;
    if (outcome !== "done") throw new TurnFailed(ended);
    const refuse = (issues: string) => {
      const error = `the answer does not pass the output's own checks; say in the prompt what they need: ${issues}`;
      return new TurnFailed({ ...ended, outcome: "failed", error });
    };
    const parse = (): unknown => {
      try {
        return JSON.parse(answer);
      } catch {
        throw refuse("it is not JSON");
      }
    };
    const output = this.#output ? await check(this.#output, parse(), refuse) : (answer as T);
    return { answer, output, steps, usage, costUsd: spend.unpriced ? null : spend.nanos / 1e9 };
  }
}

// Reaches one session across dropped connections and restarts of the server.

import type { Connection } from "./connection.js";
import { ConnectionLost, HamesError, NotFound } from "./errors.js";
import type { Listener, Method, Peer } from "./peer.js";
import type { Delta, Event, Methods, Setup, Status } from "./protocol.js";
import { ignore } from "./support.js";

const ATTEMPTS = 5;
const POLL_MS = 250;

export class Link {
  constructor(
    readonly connection: Connection,
    readonly session: string,
    public setup?: Setup,
  ) {}

  call<M extends Method>(
    method: M,
    params: Omit<Methods[M]["params"], "session">,
    { repeatable = false } = {},
  ): Promise<Methods[M]["result"]> {
    const whole = { session: this.session, ...params } as Methods[M]["params"];
    return this.#attempt((peer) => peer.call(method, whole), repeatable);
  }

  status(): Promise<Status> {
    return this.call("session/status", {}, { repeatable: true });
  }

  listen(after: number): Promise<Listener> {
    return this.#attempt(async (peer) => {
      // A subscription to a session that is not open would only replay it; this has it opened.
      if (this.setup) await peer.call("session/status", { session: this.session });
      return peer.listen(this.session, after);
    }, true);
  }

  async *updates(
    listener: Listener,
    { reconnected, signal }: { reconnected?: () => Promise<void>; signal?: AbortSignal },
  ): AsyncGenerator<Event | Delta, void> {
    const wake = () => listener.changed.wake();
    signal?.addEventListener("abort", wake);
    try {
      while (!signal?.aborted) {
        if (!listener.queue.length) await listener.changed.next;
        for (const update of listener.queue.splice(0)) {
          if (signal?.aborted) return;
          if (update instanceof ConnectionLost) {
            const open = this.setup !== undefined || (await this.#openedByAnother(signal));
            listener = await this.listen(listener.seq);
            if (open) await reconnected?.();
          } else if (update instanceof HamesError) {
            throw update;
          } else {
            yield update;
          }
        }
      }
    } finally {
      signal?.removeEventListener("abort", wake);
      listener.forget();
    }
  }

  /** After a restart of the server, a client without the setup must wait for one that has it. */
  async #openedByAnother(signal?: AbortSignal): Promise<boolean> {
    const deadline = Date.now() + this.connection.patience * 1000;
    while (!(await this.status().catch(ignore(NotFound)))) {
      if (signal?.aborted || Date.now() > deadline) return false;
      await new Promise((later) => setTimeout(later, POLL_MS));
    }
    return true;
  }

  async #attempt<T>(act: (peer: Peer) => Promise<T>, repeatable: boolean): Promise<T> {
    for (let attempts = repeatable ? ATTEMPTS : 1; ;) {
      const peer = await this.connection.peer();
      try {
        return await act(peer).catch(async (error) => {
          if (!(error instanceof NotFound) || !this.setup) throw error;
          // A server that has restarted needs the setup again, as keys are never stored.
          await peer.call("session/resume", { session: this.session, setup: this.setup });
          return act(peer);
        });
      } catch (error) {
        if (!(error instanceof ConnectionLost) || !--attempts) throw error;
      }
    }
  }
}

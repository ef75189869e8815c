// Follows one task for a button: its connection, its approvals and its cancellation.

import { connect, type Session } from "./browser.js";
import { advance, UNSTARTED, type TaskState } from "./button-state.js";
import { obtain, type TicketSource } from "./button-ticket.js";
import { ApprovalPending, Invalid, NotFound } from "./errors.js";
import type { Approval } from "./protocol.js";
import { messageOf } from "./support.js";

const RECONNECT_SECONDS = 300;

export interface Asking {
  approval: Approval;
  answer(allow: boolean): void;
}

export class Task {
  state: TaskState = UNSTARTED;
  asking: Asking[] = [];
  link: "opening" | "live" | "dropped" = "opening";
  isCancelling = false;
  /** Why the last cancellation did not work. */
  refusal = "";
  /** Why it is followed no further. If it still has its `session`, it may be running. */
  failure?: string;
  readonly #left = new AbortController();
  readonly #changed: () => void;
  #remote?: Session;

  constructor(
    public session: string | undefined,
    changed: () => void,
  ) {
    this.#changed = () => {
      if (this.#left.signal.aborted) return;
      // So that its end is announced once.
      if (this.isOver) this.leave();
      changed();
    };
  }

  get isOver(): boolean {
    return this.state.ended !== undefined || this.failure !== undefined;
  }

  async follow(source: TicketSource): Promise<void> {
    try {
      await this.#follow(source);
    } catch (error) {
      this.failure = messageOf(error instanceof ApprovalPending ? (error.cause ?? error) : error);
      if (error instanceof Invalid || (error instanceof NotFound && this.link === "opening")) this.session = undefined;
    }
    this.#changed();
  }

  async cancel(): Promise<void> {
    if (this.isCancelling || !this.#remote) return;
    [this.isCancelling, this.refusal] = [true, ""];
    this.#changed();
    try {
      await this.#remote.interrupt();
    } catch (error) {
      [this.isCancelling, this.refusal] = [false, `It was not cancelled: ${messageOf(error)}`];
      this.#changed();
    }
  }

  /** Disconnects. The task itself goes on. */
  leave(): void {
    this.#left.abort();
  }

  async #follow(source: TicketSource): Promise<void> {
    let ticket = await obtain(source, this.session);
    const { address, session } = ticket;
    this.session = session;
    this.#changed();
    const token = async () => {
      // The old token may have expired. If the backend is down, it is still worth a try.
      if (this.link !== "opening") ticket = await obtain(source, session).catch(() => ticket);
      return ticket.token;
    };
    const onConnection = (connected: boolean) => {
      this.link = connected ? "live" : "dropped";
      this.#changed();
    };
    const hames = await connect(address, { token, onConnection, reconnect: RECONNECT_SECONDS });
    if (this.#left.signal.aborted) return hames.close();
    this.#left.signal.addEventListener("abort", () => void hames.close());
    this.#remote = hames.session(session, { approve: (approval, signal) => this.#ask(approval, signal) });
    onConnection(true);
    for await (const update of await this.#remote.follow()) {
      this.state = advance(this.state, update);
      this.#changed();
      if (this.state.ended) return;
    }
  }

  #ask(approval: Approval, signal: AbortSignal): Promise<boolean | undefined> {
    return new Promise((resolve) => {
      const answer = (allow?: boolean) => {
        this.asking = this.asking.filter((each) => each.approval !== approval);
        this.#changed();
        resolve(allow);
      };
      signal.addEventListener("abort", () => answer());
      this.asking = [...this.asking, { approval, answer }];
      this.#changed();
    });
  }
}

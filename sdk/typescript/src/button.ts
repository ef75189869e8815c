// The entry point `hames/button`. Importing it defines <hames-button>, which runs one of the host's tasks in its page.

import { outputOf, type TaskEnd } from "./button-state.js";
import { Task } from "./button-task.js";
import { ticketsAt, type Ticket, type TicketSource } from "./button-ticket.js";
import { View } from "./button-view.js";
import { summarise } from "./button-words.js";

export type { TaskEnd, Ticket };

declare global {
  interface HTMLElementTagNameMap {
    "hames-button": HamesButton;
  }
  interface GlobalEventHandlersEventMap {
    /** `preventDefault()` hides the button's panel, for a page that shows the end itself. */
    "hames-end": CustomEvent<TaskEnd>;
  }
}

// A server that renders the page may import this too.
const Base = globalThis.HTMLElement ?? Object;

export class HamesButton extends Base {
  /** @internal */
  static readonly observedAttributes = ["session", "disabled"];

  /** Takes the place of `src`. It starts a task, or if given a session, only gets a fresh ticket for that. */
  declare ticket?: TicketSource;

  readonly #view = new View(this, { start: () => this.#press(), cancel: () => void this.#task?.cancel() });
  #task?: Task;
  #lastEnded?: string;

  override focus(options?: FocusOptions): void {
    this.#view.focus(options);
  }

  /** @internal */
  connectedCallback(): void {
    this.attributeChangedCallback();
  }

  /** @internal */
  disconnectedCallback(): void {
    // Not at once, as it may only be moving within the page.
    queueMicrotask(() => {
      if (this.isConnected || !this.#isBusy) return;
      this.#task?.leave();
      this.#task = undefined;
    });
  }

  /** @internal */
  attributeChangedCallback(): void {
    this.#showAvailability();
    // Not at once, so that the script which set `session` may still set `src` or `ticket`.
    queueMicrotask(() => {
      const session = this.getAttribute("session");
      const isNew = session !== this.#task?.session && session !== this.#lastEnded;
      if (this.isConnected && session && isNew) this.#follow(session);
    });
  }

  get #isBusy(): boolean {
    return this.#task?.isOver === false;
  }

  /** The session of a task that may still be running, though it is no longer followed. */
  get #lost(): string | undefined {
    return this.#task?.failure === undefined ? undefined : (this.getAttribute("session") ?? undefined);
  }

  #showAvailability(): void {
    this.#view.setAvailable(!this.#isBusy && !this.hasAttribute("disabled"));
  }

  #press(): void {
    if (this.#lost) this.#follow(this.#lost);
    else if (!this.#isBusy && !this.hasAttribute("disabled")) this.#follow();
  }

  #follow(session?: string): void {
    this.#task?.leave();
    const task: Task = (this.#task = new Task(session, () => this.#show(task)));
    this.#show(task);
    void task.follow(this.ticket ?? ticketsAt(this.getAttribute("src")));
  }

  #show(task: Task): void {
    const { session, state } = task;
    const summary = summarise(task);
    if (state.ended) this.#lastEnded = session;
    if (this.getAttribute("state") !== summary.phase) this.setAttribute("state", summary.phase);
    if (!session || state.ended) this.removeAttribute("session");
    else if (this.getAttribute("session") !== session) this.setAttribute("session", session);
    this.#showAvailability();
    let isPanelWanted = true;
    if (session && state.ended) {
      const { outcome } = state.ended;
      const detail: TaskEnd = { session, outcome, ...(outcome === "done" && { output: outputOf(state) }) };
      const reach = { bubbles: true, composed: true, cancelable: true };
      isPanelWanted = this.dispatchEvent(new CustomEvent("hames-end", { detail, ...reach }));
    }
    this.#view.show(task, summary, { isPanelWanted });
  }
}

if (globalThis.customElements && !customElements.get("hames-button"))
  customElements.define("hames-button", HamesButton);

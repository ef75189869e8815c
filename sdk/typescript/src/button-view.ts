// A button's shadow tree. Text only ever enters it as text, and what has not changed stays, so focus does too.

import type { Step } from "./button-state.js";
import { STYLE } from "./button-style.js";
import type { Asking, Task } from "./button-task.js";
import { factsOf, inWords, STEP_NOTES, type Summary } from "./button-words.js";

let sheet: CSSStyleSheet | undefined;

function element(tag: string, attributes: Record<string, string> = {}, ...children: Array<Node | string>): HTMLElement {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** The second half of a double click does nothing: it could land on what the first has brought up. */
function button(attributes: Record<string, string>, label: Node | string, press: () => void): HTMLElement {
  const made = element("button", { type: "button", ...attributes }, label);
  made.addEventListener("click", (event) => event.detail > 1 || press());
  return made;
}

/** Writing the same text again would have a screen reader repeat it. */
function write(target: HTMLElement, text: string): void {
  if (target.textContent !== text) target.textContent = text;
}

function stepItem({ tool, status }: Step): HTMLElement {
  const note = element("span", { class: "note" }, STEP_NOTES[status] ?? status);
  return element("li", { "data-status": status }, element("span", {}, inWords(tool)), " ", note);
}

function approvalForm(asking: Asking): HTMLElement {
  const { tool, effects } = asking.approval;
  const facts = factsOf(asking.approval).flatMap(([name, value]) => [
    element("dt", {}, name),
    element("dd", {}, value),
  ]);
  const group = { role: "group", tabindex: "-1", "aria-labelledby": "action", "aria-describedby": "facts" };
  return element(
    "div",
    { part: "approval", ...group },
    element("p", { id: "action" }, effects.question ?? effects.confirm ?? inWords(tool)),
    element("dl", { id: "facts" }, ...facts),
    button({ part: "allow", class: "primary" }, "Allow", () => asking.answer(true)),
    button({ part: "deny" }, "Deny", () => asking.answer(false)),
  );
}

export class View {
  readonly #root: ShadowRoot;
  readonly #start: HTMLElement;
  readonly #cancel: HTMLElement;
  readonly #reconnect: HTMLElement;
  readonly #panel: HTMLElement;
  readonly #headline = element("span", { part: "status" });
  readonly #steps = element("ol", { part: "steps", "aria-label": "Steps" });
  readonly #approvals = element("div");
  readonly #detail = element("p", { part: "detail" });
  /** Outside the panel, as a live region that has just appeared is not read out. */
  readonly #spoken = element("span", { role: "status", class: "spoken" });
  #shown: { steps?: Step[]; asking?: Asking } = {};

  constructor(host: HTMLElement, actions: { start: () => void; cancel: () => void }) {
    this.#root = host.attachShadow({ mode: "open" });
    // Unlike a <style>, a constructed sheet passes a content security policy.
    if (!sheet) (sheet = new CSSStyleSheet()).replaceSync(STYLE);
    this.#root.adoptedStyleSheets = [sheet];
    this.#start = button({ part: "button", class: "primary" }, element("slot", {}, "Run"), actions.start);
    this.#cancel = button({ part: "cancel", class: "quiet" }, "Cancel", actions.cancel);
    this.#reconnect = button({ part: "reconnect" }, "Reconnect", actions.start);
    const head = element("div", { class: "head" }, element("i"), this.#headline, this.#cancel);
    const parts = [head, this.#steps, this.#approvals, this.#detail, this.#reconnect];
    this.#panel = element("div", { part: "panel", hidden: "" }, ...parts);
    this.#root.append(this.#start, this.#panel, this.#spoken);
  }

  focus(options?: FocusOptions): void {
    this.#start.focus(options);
  }

  /** Not `disabled`, which would drop the focus at each click. */
  setAvailable(isAvailable: boolean): void {
    this.#start.setAttribute("aria-disabled", String(!isAvailable));
  }

  show(task: Task, { phase, headline, detail }: Summary, { isPanelWanted }: { isPanelWanted: boolean }): void {
    const focused = this.#root.activeElement;
    const asking = phase === "approval" ? task.asking[0] : undefined;
    const isNewQuestion = asking !== this.#shown.asking;
    if (isNewQuestion) this.#approvals.replaceChildren(...(asking ? [approvalForm(asking)] : []));
    if (task.state.steps !== this.#shown.steps) this.#steps.replaceChildren(...task.state.steps.map(stepItem));
    this.#shown = { steps: task.state.steps, asking };

    this.#panel.hidden = !isPanelWanted;
    this.#cancel.hidden = task.isOver || task.link === "opening";
    this.#reconnect.hidden = phase !== "lost";
    write(this.#headline, headline);
    write(this.#detail, detail);
    const more = asking ? inWords(asking.approval.tool) : task.isOver && isPanelWanted ? detail : task.refusal;
    write(this.#spoken, more ? `${headline}: ${more}` : headline);

    // Focus moves only for one who is here already, and never onto "Allow", where a held key would approve.
    if (focused && isNewQuestion && asking) (this.#approvals.firstElementChild as HTMLElement).focus();
    else if (focused && (!focused.isConnected || focused.closest("[hidden]"))) this.focus({ preventScroll: true });
  }
}

// All that a button says, for people who know nothing of agents.

import { outputOf, type Step } from "./button-state.js";
import type { Task } from "./button-task.js";
import type { Approval, Outcome } from "./protocol.js";

export type Phase = "working" | "approval" | "lost" | "done" | "cancelled" | "failed";

export interface Summary {
  phase: Phase;
  headline: string;
  detail: string;
}

const ENDINGS: Record<Outcome, [Phase, string]> = {
  done: ["done", "Done"],
  interrupted: ["cancelled", "Cancelled"],
  limit: ["failed", "Stopped at its limit"],
  provider: ["failed", "The model could not answer"],
  failed: ["failed", "It did not finish"],
};

export const STEP_NOTES: Record<Step["status"], string> = {
  planned: "next",
  asking: "needs approval",
  running: "running",
  ok: "done",
  error: "failed",
  denied: "denied",
  cancelled: "cancelled",
  not_started: "not started",
  outcome_unknown: "outcome unknown",
};

/** `order_status` and `orderStatus` both read "Order status". */
export function inWords(name: string): string {
  const spaced = name.replace(/([a-z])([A-Z])/g, (_, end: string, start: string) => `${end} ${start.toLowerCase()}`);
  return sentence(spaced.replace(/[_-]+/g, " ").trim());
}

/** An address or a path at its start stays as it is. */
function sentence(text: string): string {
  return text.replace(/^\p{Ll}(?!\S*\/)/u, (first) => first.toUpperCase());
}

/** Marks that hide or reorder text are spelled out, so that what is approved is what runs. */
function literally(value: unknown): string {
  const text = typeof value === "string" && value ? value : JSON.stringify(value, null, 1);
  return text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (mark) => `\\u{${mark.codePointAt(0)?.toString(16)}}`);
}

export function factsOf({ arguments: given }: Approval): Array<[name: string, value: string]> {
  const named = given && typeof given === "object" ? given : { input: given ?? null };
  return Object.entries(named).map(([name, value]) => [literally(inWords(name)), literally(value)]);
}

export function summarise(task: Task): Summary {
  const { ended, steps, text, isStructured, isRetrying } = task.state;
  if (ended) {
    const [phase, headline] = ENDINGS[ended.outcome] ?? ENDINGS.failed;
    if (phase === "cancelled") return { phase, headline, detail: "" };
    if (phase === "done") {
      const output = outputOf(task.state);
      const detail = typeof output === "string" ? output : JSON.stringify(output, null, 2);
      // A turn is done even if its action was denied, but a tick would say that the action was.
      return steps.at(-1)?.status === "denied"
        ? { phase: "cancelled", headline: "Denied", detail }
        : { phase, headline, detail };
    }
    // After the semicolon of a limit come flags, which only the application's makers could use.
    const why = ended.outcome === "limit" ? ended.error?.replace(/;.*/s, ".") : ended.error;
    return { phase, headline, detail: sentence(why ?? "") };
  }
  if (task.failure !== undefined) {
    return task.session
      ? { phase: "lost", headline: "Connection lost. The task may still be running.", detail: sentence(task.failure) }
      : { phase: "failed", headline: "That did not work", detail: sentence(task.failure) };
  }
  const working = (headline: string, detail = task.refusal): Summary => ({ phase: "working", headline, detail });
  if (task.link === "opening") return working("Starting…");
  if (task.link === "dropped") return working("Reconnecting…");
  if (task.isCancelling) return working("Cancelling…");
  if (task.asking.length) return { phase: "approval", headline: "Needs your approval", detail: task.refusal };
  if (isRetrying) return working("The model did not answer. Trying again…");
  const running = steps.find((step) => step.status === "running");
  return working(running ? `${inWords(running.tool)}…` : "Working…", task.refusal || (isStructured ? "" : text));
}

// What a button knows of its task, folded from the turn's updates.

import type { CallStatus, Delta, Event, Outcome, TurnEnded } from "./protocol.js";

export interface Step {
  call: number;
  tool: string;
  status: CallStatus | "planned" | "asking" | "running";
}

export interface TaskState {
  steps: Step[];
  /** The reply that is being written. */
  text: string;
  isStructured: boolean;
  isRetrying: boolean;
  ended?: TurnEnded;
}

/** How a task ended: the `detail` of the event `hames-end`. */
export interface TaskEnd {
  session: string;
  outcome: Outcome;
  /** The answer, if the outcome is `done`: parsed if the turn has a schema, and else text. The model wrote it. */
  output?: unknown;
}

export const UNSTARTED: TaskState = { steps: [], text: "", isStructured: false, isRetrying: false };

export function advance(state: TaskState, update: Event | Delta): TaskState {
  const mark = (call: number, status: Step["status"]) => ({
    ...state,
    steps: state.steps.map((step) => (step.call === call ? { ...step, status } : step)),
  });
  switch (update.type) {
    case "turn.started":
      return { ...UNSTARTED, isStructured: update.data.options?.output_schema != null };
    case "delta":
      return { ...state, isRetrying: false, text: state.text + (update.kind === "text" ? update.text : "") };
    case "request.started":
      return { ...state, text: "" };
    case "request.failed":
      return { ...state, text: "", isRetrying: update.data.retry_in_ms != null };
    case "request.finished": {
      const calls = update.data.reply.calls ?? [];
      const planned = calls.map(({ id, name }): Step => ({ call: id, tool: name, status: "planned" }));
      return { ...state, text: "", isRetrying: false, steps: [...state.steps, ...planned] };
    }
    case "approval.requested":
      return mark(update.data.call, "asking");
    case "approval.answered":
      return mark(update.data.call, update.data.allow ? "running" : "denied");
    case "tool.started":
      return mark(update.data.call, "running");
    case "tool.finished":
      return mark(update.data.call, update.data.status);
    case "turn.ended":
      return { ...state, text: "", ended: update.data };
    default:
      return state;
  }
}

export function outputOf({ isStructured, ended }: TaskState): unknown {
  const answer = ended?.answer ?? "";
  try {
    return isStructured ? JSON.parse(answer) : answer;
  } catch {
    // A replaced driver need not hold the model to the schema.
    return answer;
  }
}

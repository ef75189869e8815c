// A session's events, folded into what the views show. It touches neither the page nor the server.

import type { protocol } from "hames";

import { callOf, type Call } from "./call";

export interface Todo {
  text: string;
  status: "pending" | "in_progress" | "done";
}

type Shown =
  | { kind: "said"; content: protocol.Content[] }
  | { kind: "reply"; text: string }
  | { kind: "call"; call: Call }
  | { kind: "folded"; title: string; text: string }
  | { kind: "note"; tone: "plain" | "warning" | "error"; text: string }
  | { kind: "todos"; todos: Todo[] }
  | { kind: "ended"; ended: protocol.TurnEnded; took: number };

/** One row of the transcript. A row that changes is replaced, so an unchanged one need not be drawn again. */
export type Entry = Shown & { seq: number };

export interface Turn {
  turn: number;
  start: number;
  end?: number;
  prompt: string;
  ended?: protocol.TurnEnded;
  accepted?: boolean;
  undone?: "whole" | "part";
}

export interface Step {
  request: number;
  turn?: number;
  start: number;
  end?: number;
  model: string;
  /** Set for a side request. */
  role?: string;
  usage?: protocol.Usage | null;
  cost?: number | null;
  error?: string;
  /** What it said or called. */
  gist: string;
}

export interface Agent {
  latest: protocol.AgentUpdated;
  /** Each state that it has been in, from when. */
  states: Array<{ state: protocol.AgentState; start: number }>;
}

/** The reply that is being written. */
export interface Draft {
  text: string;
  reasoning: string;
  /** Pieces are not logged, so those from before this page was listening are missing. */
  whole: boolean;
}

export const textOf = (content: protocol.Content[]) =>
  content.flatMap((piece) => (piece.type === "text" ? [piece.text] : [])).join("\n");

const nameOf = ({ provider, model }: protocol.ModelProfile) => (provider ? `${provider}/${model}` : model);
const firstLine = (text: string) => text.trimStart().slice(0, 200).split("\n", 1)[0]!;
/** Of a running call's output, only the end is shown. */
const LIVE_CHARACTERS = 16_000;

export class Log {
  header?: protocol.SessionCreated;
  folder = "";
  model = "";
  readonly entries: Entry[] = [];
  readonly turns: Turn[] = [];
  readonly steps: Step[] = [];
  readonly agents = new Map<string, Agent>();
  readonly parts = new Map<string, protocol.PartRecord>();
  readonly inbox = new Map<number, protocol.Input>();
  readonly approvals = new Map<number, protocol.ApprovalRequested>();
  /** The commands of the calls that are running, which the status counts among its jobs. */
  readonly commands = new Map<number, string | undefined>();
  todos: Todo[] = [];
  /** The turn that has not ended. */
  open?: Turn;
  draft?: Draft;
  /** Grows when files may have changed. */
  changes = 0;
  readonly #places = new Map<number, number>();
  /** The entry of each event that did not begin it, such as a call's result. */
  readonly #belongs = new Map<number, number>();
  readonly #added = new Map<number, number>();
  readonly #requests = new Map<number, Step>();
  #typed?: string;

  constructor(public seq = 0) {}

  call(id: number): Call | undefined {
    const entry = this.entries[this.#places.get(id) ?? -1];
    return entry?.kind === "call" ? entry.call : undefined;
  }

  /** The entry that shows an event, or else the last one before it. */
  placeOf(seq: number): number {
    const place = this.#belongs.get(seq) ?? this.entries.findIndex((entry) => entry.seq === seq);
    return place < 0 ? this.entries.findLastIndex((entry) => entry.seq < seq) : place;
  }

  delta({ kind, text }: protocol.Delta): void {
    if (this.draft && kind !== "arguments") this.draft = { ...this.draft, [kind]: this.draft[kind] + text };
  }

  /** The connection was lost, and some pieces of the reply with it. */
  interrupt(): void {
    this.draft &&= { text: "", reasoning: "", whole: false };
  }

  /** Takes the next event, and passes over one that it has had. `heard` says that its deltas will follow. */
  add(event: protocol.Event, heard = false): void {
    if (event.seq <= this.seq) return;
    this.seq = event.seq;
    // A redacted event has no payload.
    if (event.data) this.#take(event, heard);
  }

  #show(shown: Shown): void {
    this.entries.push({ ...shown, seq: this.seq });
  }

  #note(tone: "plain" | "warning" | "error", text: string): void {
    this.#show({ kind: "note", tone, text });
  }

  #expect(call: protocol.Call, more: Partial<Call> = {}): void {
    this.#places.set(call.id, this.entries.length);
    this.#show({ kind: "call", call: { ...callOf(call), ...more } });
  }

  #change(id: number, change: (call: Call) => Partial<Call>): void {
    const place = this.#places.get(id)!;
    const call = this.call(id);
    if (call) this.#belongs.set(this.seq, place);
    if (call) this.entries[place] = { kind: "call", seq: this.entries[place]!.seq, call: { ...call, ...change(call) } };
  }

  #take({ type, data, time }: protocol.Event, heard: boolean): unknown {
    const turn = (number: number) => this.turns.findLast((each) => each.turn === number) ?? {};
    switch (type) {
      case "session.created":
        return ([this.header, this.folder] = [data, data.folder]);
      case "session.moved":
        return (this.folder = data.folder);
      case "model.set":
        if (this.steps.length && this.model !== nameOf(data)) this.#note("plain", `Switched to ${nameOf(data)}`);
        return (this.model = nameOf(data));
      case "parts.changed":
        data.removed?.forEach((id) => this.parts.delete(id));
        return Object.entries(data.rows ?? {}).forEach(([id, row]) => this.parts.set(id, row));
      case "state.set":
        return (this.#typed = (data.values.command as { typed?: string } | undefined)?.typed);
      case "input.added": {
        const content = this.#typed ? [{ type: "text" as const, text: this.#typed }] : data.content;
        this.#typed = undefined;
        this.#added.set(data.id, this.seq);
        return this.inbox.set(data.id, { ...data, content });
      }
      case "input.withdrawn":
        return this.inbox.delete(data.input);
      case "input.taken":
        return data.inputs.forEach((id) => this.#enter(id));
      case "context.added":
        return data.wakes && this.#fold(data.fragment);
      case "turn.started":
        return this.turns.push((this.open = { turn: data.turn, start: time, prompt: data.options?.run ?? "" }));
      case "turn.ended":
        return this.#end(data, time);
      case "turn.judged":
        return Object.assign(turn(data.turn), { accepted: data.accepted });
      case "files.restored":
        this.changes++;
        for (const number of data.turns)
          Object.assign(turn(number), { undone: data.partial ? "part" : data.redo ? undefined : "whole" });
        return this.#note(
          "plain",
          `${data.redo ? "Put back" : "Undid"} ${data.partial ? "some of " : ""}the changes of turn ${data.turns.join(", ")}`,
        );
      case "notice.raised":
        return this.#note("warning", data.text);
      case "history.repaired":
        return this.#note("warning", `The provider refused part of the conversation, which is left out: ${data.cause}`);
      case "history.compacted":
        return this.#note("plain", `The conversation was shortened, as ${data.cause}`);
      case "request.started": {
        const model = data.model ? nameOf(data.model) : this.model;
        const step = {
          request: data.request,
          turn: this.open?.turn,
          start: time,
          model,
          role: data.aside?.role,
          gist: "",
        };
        if (!data.aside) this.draft = { text: "", reasoning: "", whole: heard };
        this.#requests.set(data.request, step);
        return this.steps.push(step);
      }
      case "request.failed":
        this.#settle(data.request, {
          end: time,
          usage: data.usage,
          cost: data.cost,
          error: data.error,
          gist: data.error,
        });
        return data.retry_in_ms != null && this.#note("warning", `${data.error}. Trying again.`);
      case "request.finished":
        return this.#reply(data, time);
      case "call.made":
        return this.#expect(data.call, { own: data.caller === "user", relayed: !!data.agent, nested: !!data.within });
      case "approval.requested":
        this.#change(data.call, () => ({ asked: time, answered: undefined }));
        return this.approvals.set(data.call, data);
      case "approval.answered":
        this.#change(data.call, () => ({ answered: time }));
        return this.approvals.delete(data.call);
      case "tool.started":
        this.commands.set(data.call, data.effects.runs?.[0]);
        return this.#change(data.call, () => ({ start: time }));
      case "tool.output":
        return this.#change(data.call, ({ output }) => ({ output: (output + data.text).slice(-LIVE_CHARACTERS) }));
      case "tool.finished":
        return this.#finish(data, time);
      case "agent.updated": {
        const states = this.agents.get(data.session)?.states ?? [];
        if (states.at(-1)?.state !== data.state) states.push({ state: data.state, start: time });
        return this.agents.set(data.session, { latest: data, states });
      }
    }
  }

  #fold({ name, text }: protocol.Fragment): void {
    const title = name.startsWith("memory ") ? `Recalled ${name.slice(7)}` : firstLine(text);
    this.#show({ kind: "folded", title, text });
  }

  #enter(id: number): void {
    const { content = [], kind } = this.inbox.get(id) ?? {};
    this.inbox.delete(id);
    this.#belongs.set(this.#added.get(id) ?? 0, this.entries.length);
    const own = content.filter((piece) => piece.type !== "fragment");
    if (own.length) this.#show({ kind: "said", content: own });
    if (own.length && this.open) this.open.prompt ||= firstLine(textOf(own));
    for (const piece of own.length ? [] : content) {
      if (piece.type === "fragment" && (kind !== "inject" || piece.name.startsWith("memory "))) this.#fold(piece);
    }
  }

  /** Closes a step, and says whether it was the conversation's own. */
  #settle(request: number, end: Partial<Step>): boolean {
    const isOwn = !Object.assign(this.#requests.get(request) ?? {}, end).role;
    this.#requests.delete(request);
    if (isOwn) this.draft = undefined;
    return isOwn;
  }

  #reply({ request, reply, usage, cost }: protocol.RequestFinished, end: number): void {
    const { text = "", reasoning = "", calls = [], stop } = reply;
    const gist = calls.map(({ name }) => name).join(", ") || firstLine(text);
    if (!this.#settle(request, { end, usage, cost, gist })) return;
    if (reasoning.trim()) this.#show({ kind: "folded", title: "Thought", text: reasoning });
    if (text.trim()) this.#show({ kind: "reply", text });
    calls.forEach((call) => this.#expect(call));
    if (stop === "length") this.#note("warning", "The output limit cut this reply.");
    if (stop === "refusal") this.#note("warning", "The provider refused to go on with this reply.");
  }

  #finish({ call, status, content, diff, values }: protocol.ToolFinished, end: number): void {
    const images = content.filter((piece) => piece.type === "image");
    this.approvals.delete(call);
    this.commands.delete(call);
    this.changes++;
    this.#change(call, () => ({ status, end, diff, images, output: textOf(content) }));
    const place = this.#places.get(call);
    if (!Array.isArray(values?.todos)) return;
    this.todos = values.todos as Todo[];
    if (place !== undefined) this.entries[place] = { kind: "todos", todos: this.todos, seq: this.entries[place]!.seq };
  }

  #end(ended: protocol.TurnEnded, end: number): void {
    if (ended.outcome === "interrupted") this.#note("warning", "Interrupted");
    else if (ended.error) this.#note("error", ended.error);
    this.#show({ kind: "ended", ended, took: end - (this.open?.start ?? end) });
    Object.assign(this.open ?? {}, { end, ended });
    this.approvals.clear();
    this.changes++;
    this.open = this.draft = undefined;
  }
}

// The types of `hames/plugin`. Parameters and results keep the protocol's field names.

import type * as wire from "./protocol.js";
import type { Schema } from "./tools.js";

type Awaitable<T> = T | PromiseLike<T>;
type Session = { session: string };

export type Reply = wire.Reply & { text: string; calls: wire.Call[] };
export type CallResult = { status: wire.CallStatus; content: wire.Content[] };
/** One entry of the conversation. A result is null while its call is open. */
export type Item =
  { type: "user"; content: wire.Content[] } | { type: "step"; reply: Reply; results: Array<CallResult | null> };

/** The turn so far. */
export interface State {
  number: number;
  /** Its requests, not counting retries. */
  steps: number;
  /** The words of the last reply. */
  answer: string;
  stop: wire.Stop;
  options: wire.TurnOptions;
  usage: wire.Usage;
  /** The model has yet to reply to an input, a result or a note. */
  reply_owed: boolean;
  /** The conversation should be compacted. */
  is_full: boolean;
  /** What `setValue` has kept. */
  values: Record<string, unknown>;
}

type Verdict = "allow" | "ask" | "deny";
export type Decision = { decision: Verdict; reason?: string };
type Streamed = {
  reply: Omit<wire.Reply, "calls"> & { calls?: Array<{ name: string; arguments: string | object }> };
  usage?: Partial<wire.Usage>;
};
type Claim = { account: string; id: string };
type Job = { job: number };

/** Each request's parameters and result. */
interface Methods {
  "driver/run": [Session, string];
  "tool/effects": [{ arguments: Record<string, unknown> }, wire.Effects];
  "tool/call": [wire.ToolCall & { arguments: Record<string, unknown> }, Required<wire.ToolResult>];
  "worker/work": [Session & { call: number; key: string; prompt: string }, string];
  "policy/check": [
    Session & {
      call: number;
      tool: string;
      arguments: Record<string, unknown>;
      effects: wire.Effects;
      caller: wire.Actor;
    },
    Decision,
  ];
  "context/system": [object, string | null];
  "context/fragments": [object, wire.Fragment[]];
  "context/input": [Session & { text: string }, wire.Fragment[]];
  "context/result": [
    Session & { tool: string; arguments: Record<string, unknown>; status: wire.CallStatus; text: string },
    wire.Fragment[],
  ];
  "context/objection": [Session & { answer: string }, string | null];
  "command/expand": [{ arguments: string }, string];
  "compactor/compact": [Session & { history: Item[]; focus: string; room: number }, string | Item[]];
  "observer/observe": [Session & { events: wire.Event[] }, void];
  "model/route": [Session & { models: string[] }, string | null];
  "model/stream": [
    {
      system: string;
      tools: wire.ToolSpec[];
      items: Item[];
      options: wire.RequestSettings;
      cache_key: string;
      images: Record<string, string>;
    },
    { reply: Reply; usage: wire.Usage },
  ];
  "store/create": [Session, number];
  "store/acquire": [Session, number];
  "store/append": [
    Session & { epoch: number; events: Array<{ seq: number; type: string; line: string }>; durable: boolean },
    void,
  ];
  "store/release": [Session & { epoch: number }, void];
  "store/read": [Session & { after: number }, string[]];
  "store/last_compaction": [Session & { at: number }, number | null];
  "store/put_blob": [Session & { hash: string; base64: string }, void];
  "store/blob": [Session & { hash: string }, string];
  "store/delete": [Session, void];
  "store/reserve": [
    Claim & { cap: number; spent: number | null; least: number; most: number },
    { reserved: number } | { wait: true } | { spent: number },
  ];
  "store/settle": [Claim & { used: number }, void];
  "store/mark_latest": [Session & { folder: string }, void];
  "store/latest": [{ folder: string }, string | null];
  "store/find": [{ prefix: string }, string[]];
  "env/resolve": [{ path: string }, { path: string; hard_linked: boolean }];
  "env/read": [{ path: string }, { base64: string } | { names: string[] } | null];
  "env/write": [{ changes: Array<{ path: string; expected: string | null; base64: string | null }> }, void];
  "env/spawn": [{ command: string; folder: string; terminal: boolean }, number];
  "env/poll": [Job & { wait_ms: number }, { base64: string; exit: number | null; folder?: string | null }];
  "env/kill": [Job, void];
  "env/type_into": [Job & { base64: string }, void];
  "env/search": [
    { root: string; glob: string | null; pattern: string | null; context: number; limit: number },
    { hits: Array<{ path: string; line: number; text: string; matched: boolean }>; partial: boolean },
  ];
}
type Method = keyof Methods;

/** An open request, and what it may ask of hames. */
export interface Handle<M extends Method = Method, S = object> {
  readonly params: Methods[M][0];
  /** The row's settings, with the defaults filled in. One whose default is null may be anything. */
  readonly settings: { [K in keyof S]: [S[K]] extends [null] ? unknown : S[K] };
  /** Where the session works. */
  readonly folder: string;
  readonly project: string;
  /** A writable folder of the plugin's own. */
  readonly data: string;
  /** Aborted once hames needs no answer. */
  readonly signal: AbortSignal;
  /** The wrapped part's result for this request, with any of its parameters changed. */
  next: (changed?: Partial<Methods[M][0]>) => Promise<Methods[M][1]>;
  state: () => Promise<State>;
  /** The conversation, or only its last items. */
  history: (last?: number) => Promise<Item[]>;
  /** Keeps a value in the log. Null removes it. */
  setValue: (key: string, value: unknown) => Promise<void>;
  /** Tells the person, and not the model. */
  notify: (text: string) => Promise<void>;
  /** A side request: logged and budgeted, but outside the history. `conversation` sends that first. */
  aside: (role: string, text: string, options?: { conversation?: boolean; maxOutput?: number }) => Promise<Reply>;
  /** Shows a piece of a model's reply while it streams. */
  delta: (text: string, kind?: "text" | "reasoning" | "arguments") => void;
}

/** A driver's handle. */
export interface Turn<S = object> extends Handle<"driver/run", S> {
  /** Moves steers and injected context from the inbox into the conversation. */
  takeSteers: () => Promise<void>;
  /** Moves the oldest follow-up there, and says whether there was one. */
  takeFollowUp: () => Promise<boolean>;
  /** Waits for background work, and says whether it brought input. */
  awaitBackground: () => Promise<boolean>;
  /** Tells the model something. It then owes a reply. */
  addNote: (name: string, text: string) => Promise<void>;
  /** Sends the conversation to the model. */
  sample: (options?: { maxOutput?: number; effort?: wire.Effort; outputSchema?: unknown }) => Promise<Reply>;
  /** Runs the model's open calls. */
  runCalls: () => Promise<void>;
  /** Makes a call of the driver's own, through the gate. */
  call: (tool: string, args?: object) => Promise<CallResult>;
  compact: (focus?: string) => Promise<void>;
  /** Runs the turn's checks, and gives the one that failed. */
  verify: () => Promise<(CallResult & { command: string }) | null>;
}

/** A tool's or worker's handle. */
export interface Call<M extends "tool/call" | "worker/work" = "tool/call", S = object> extends Handle<M, S> {
  /** Names this call among all others, also after a restart: an idempotency key for what it does. */
  readonly key: string;
  /** Shows output before the result. */
  progress: (text: string) => void;
  /** Counts a fee against the budget. */
  charge: (dollars: number) => void;
}

type Handler<M extends Method, S, Result = Methods[M][1]> = (request: Handle<M, S>) => Awaitable<Result>;
/** Returning nothing stands for null, or for no fragments. */
type Optional<M extends Method, S> = Handler<M, S, Methods[M][1] | void>;

export interface Context<S = object> {
  system?: Optional<"context/system", S>;
  fragments?: Optional<"context/fragments", S>;
  input?: Optional<"context/input", S>;
  result?: Optional<"context/result", S>;
  objection?: Optional<"context/objection", S>;
}

export interface Model<S = object> {
  route?: Optional<"model/route", S>;
  stream: Handler<"model/stream", S, Streamed>;
}

export interface Store<S = object> {
  create: Handler<"store/create", S>;
  acquire: Handler<"store/acquire", S>;
  append: Handler<"store/append", S>;
  release: Handler<"store/release", S>;
  read: Handler<"store/read", S>;
  lastCompaction?: Optional<"store/last_compaction", S>;
  putBlob: Handler<"store/put_blob", S>;
  blob: Handler<"store/blob", S>;
  delete: Handler<"store/delete", S>;
  reserve: Handler<"store/reserve", S>;
  settle: Handler<"store/settle", S>;
  markLatest: Handler<"store/mark_latest", S>;
  latest: Optional<"store/latest", S>;
  find: Handler<"store/find", S>;
}

export interface Env<S = object> {
  resolve: Handler<"env/resolve", S>;
  read: Optional<"env/read", S>;
  write: Handler<"env/write", S>;
  spawn: Handler<"env/spawn", S>;
  poll: Handler<"env/poll", S>;
  kill: Handler<"env/kill", S>;
  typeInto?: Handler<"env/type_into", S>;
  search?: Handler<"env/search", S>;
}

interface Options<S> {
  /** It wraps the part that it replaces, which `next` reaches and which gets the other requests. */
  wraps?: boolean;
  /** Each key that its row may have, with its default. */
  settings?: S;
}

interface Described {
  description?: string;
  /** It only looks, so it runs unasked, beside others, and again after a crash. */
  readOnly?: boolean;
}

/** Each kind's own options, and its handler. */
export interface Kinds<S = object> {
  driver: [object, (turn: Turn<S>) => Awaitable<string>];
  worker: [Described, (prompt: string, call: Call<"worker/work", S>) => Awaitable<string>];
  policy: [object, Handler<"policy/check", S, Decision | Verdict>];
  command: [
    { description?: string; hint?: string },
    (text: string, request: Handle<"command/expand", S>) => Awaitable<string>,
  ];
  compactor: [object, Handler<"compactor/compact", S>];
  observer: [{ events?: ReadonlyArray<wire.Event["type"]> }, Handler<"observer/observe", S, unknown>];
  context: [object, Context<S>];
  model: [{ contextWindow?: number; maxOutput?: number; prices?: wire.Prices }, Model<S>];
  store: [object, Store<S>];
  env: [object, Env<S>];
}

/** A part that wraps may leave out any method. */
type Wrapping<H> = H extends (...args: never) => unknown ? H : Partial<H>;

export interface Register<K extends keyof Kinds> {
  (name: string, handler: Kinds[K][1]): void;
  <S extends object = object, W extends boolean = false>(
    name: string,
    options: Kinds[K][0] & Options<S> & { wraps?: W },
    handler: NoInfer<W extends true ? Wrapping<Kinds<S>[K][1]> : Kinds<S>[K][1]>,
  ): void;
}

/** The values that a JSON Schema allows, as far as its commonest keywords tell. */
type Value<P> = P extends { enum: ReadonlyArray<infer Each> }
  ? Each
  : P extends { type: "array"; items: infer Each }
    ? Array<Value<Each>>
    : P extends { properties: infer Each }
      ? Fields<Each, P extends { required: ReadonlyArray<infer Name> } ? Name : never>
      : P extends { type: infer Name extends keyof Plain }
        ? Plain[Name]
        : unknown;
type Plain = { string: string; number: number; integer: number; boolean: boolean; null: null; array: unknown[] };
type Fields<P, Needed> = { -readonly [K in keyof P & Needed]: Value<P[K]> } & {
  -readonly [K in Exclude<keyof P, Needed>]?: Value<P[K]>;
};
type Arguments<P> =
  P extends Schema<infer T> ? T : P extends { properties: object } ? Value<P> : Record<string, unknown>;

export interface ToolOptions<P = object, S = object> extends Options<S>, Described {
  /** A JSON Schema, or a schema of Zod 4.2 or later or of another library with Standard JSON Schema. */
  parameters?: P;
  /** What one call would do, if `readOnly` says too little. */
  effects?: NoInfer<(args: Arguments<P>, request: Handle<"tool/effects", S>) => Awaitable<wire.Effects>>;
}

/** Returns text, `{content}` or anything that JSON can hold. What it throws goes to the model. */
type Run<P, S> = (args: Arguments<P>, call: Call<"tool/call", S>) => unknown;

export interface RegisterTool {
  (name: string, run: Run<object, object>): void;
  <const P extends object = object, S extends object = object>(
    name: string,
    options: ToolOptions<P, S>,
    run: NoInfer<Run<P, S>>,
  ): void;
}

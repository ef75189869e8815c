// The plugin SDK. The hames binary embeds this one file, so at run time it imports nothing.

import type { Call, Handle, Item, Kinds, Register, RegisterTool, Reply, ToolOptions, Turn } from "./plugin-types.js";
import type { RpcError } from "./protocol.js";
import type { Schema } from "./tools.js";

export type { Call, Context, Env, Handle, Item, Model, Reply, State, Store, Turn } from "./plugin-types.js";

const VERSION = 1;
const METHODS = {
  driver: "run",
  tool: "effects call",
  worker: "work",
  policy: "check",
  command: "expand",
  compactor: "compact",
  observer: "observe",
  context: "system fragments input result objection",
  model: "route stream",
  store:
    "create acquire append release read last_compaction put_blob blob delete reserve settle mark_latest latest find",
  env: "resolve read write spawn poll kill type_into search",
};

/** A failure that hames gets with its code. */
export class PluginError extends Error {
  /** The turn has stopped, as at a cap. */
  static readonly HALTED = -32010;
  /** The request is too long for the model. */
  static readonly OVERFLOW = -32011;
  /** The model failed for good. */
  static readonly MODEL_FAILED = -32012;
  /** From a model: try again. */
  static readonly RETRY = -32013;
  /** A store has no such session; an environment, no such folder to start in. */
  static readonly NOT_FOUND = -32001;
  /** Another writer has the session. */
  static readonly BUSY = -32002;
  /** The session exists already. */
  static readonly EXISTS = -32020;
  /** The epoch is stale. */
  static readonly STALE = -32021;
  /** A file is not as expected. The message is its path. */
  static readonly CHANGED = -32030;
  /** Anything else. */
  static readonly INTERNAL = -32603;

  constructor(
    message: string,
    readonly code: number = PluginError.INTERNAL,
  ) {
    super(message);
    this.name = new.target.name;
  }
}

/** The turn has stopped, or the request was cancelled. Let it propagate. */
export class Halted extends PluginError {
  constructor(message = "the turn has stopped") {
    super(message, PluginError.HALTED);
  }
}

/** The request is too long for the model. */
export class Overflow extends PluginError {
  constructor(message = "the request is too long for the model") {
    super(message, PluginError.OVERFLOW);
  }
}

/** The model failed for good. */
export class ModelFailed extends PluginError {
  constructor(message = "the model failed") {
    super(message, PluginError.MODEL_FAILED);
  }
}

type Fields = Record<string, unknown>;
type Message = { id?: number; method?: string; params?: Fields; result?: unknown; error?: RpcError };
type Handler = (...args: unknown[]) => unknown;
type Answer = (request: Handle & { params: Fields }) => unknown;
type Options = Omit<ToolOptions, "effects"> & { effects?: Handler } & Kinds["command" | "observer" | "model"][0];

/** A package's parts. Register each, then call `serve`. */
export class Plugin {
  readonly driver: Register<"driver"> = this.#kind("driver");
  readonly tool: RegisterTool = this.#kind("tool");
  readonly worker: Register<"worker"> = this.#kind("worker");
  readonly policy: Register<"policy"> = this.#kind("policy");
  readonly command: Register<"command"> = this.#kind("command");
  readonly compactor: Register<"compactor"> = this.#kind("compactor");
  readonly observer: Register<"observer"> = this.#kind("observer");
  readonly context: Register<"context"> = this.#kind("context");
  readonly model: Register<"model"> = this.#kind("model");
  readonly store: Register<"store"> = this.#kind("store");
  readonly env: Register<"env"> = this.#kind("env");

  readonly #parts = new Map<string, Fields>();
  readonly #answers = new Map<string, Answer>();
  readonly #open = new Map<unknown, AbortController>();
  readonly #waiting = new Map<unknown, { request: number; settle: (response: Message) => void }>();
  readonly #write = process.stdout.write.bind(process.stdout);
  #places = { folder: "", project: "", data: "" };
  #lastId = 0;

  constructor() {
    // Standard output is the protocol's alone.
    process.stdout.write = process.stderr.write.bind(process.stderr);
  }

  /** Answers hames until the input ends, and then exits. */
  serve(): void {
    let rest = "";
    // Not `readline`, which also splits at characters that JSON may hold unescaped.
    process.stdin.setEncoding("utf8").on("data", (chunk: string) => {
      const lines = chunk.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop()!;
      for (const line of lines) if (line.trim()) this.#receive(JSON.parse(line) as Message);
    });
    process.stdin.on("end", () => {
      for (const id of this.#open.keys()) this.#cancel(id);
      setImmediate(() => this.#write("", () => process.exit(0)));
    });
  }

  #kind(kind: keyof typeof METHODS) {
    return (name: string, ...given: unknown[]): void => {
      const [handler, options = {}] = given.reverse() as [unknown, Options?];
      if (this.#parts.has(`${kind} ${name}`))
        throw new Error(`the ${kind} \`${name}\` is registered twice; rename one`);
      const answers = answersOf(kind, handler, options);
      if (!answers.length) throw new TypeError(`the ${kind} \`${name}\` has no handler; give it as the last argument`);
      for (const [method, answer] of answers) this.#answers.set(`${kind}/${method} ${name}`, answer);
      const part: Fields = { name, kind, methods: answers.map(([method]) => method), ...spec(options) };
      if (kind === "tool" && !options.wraps) part.parameters ??= { type: "object", properties: {} };
      this.#parts.set(`${kind} ${name}`, part);
    };
  }

  #send(message: Fields): void {
    this.#write(`${json({ jsonrpc: "2.0", ...message })}\n`);
  }

  #receive(message: Message): void {
    const { id, method, params = {} } = message;
    if (method === undefined) this.#waiting.get(id)?.settle(message);
    else if (id !== undefined) void this.#answer(id, method, params);
    else if (method === "request/cancelled") this.#cancel(params.id);
  }

  #cancel(id: unknown): void {
    const error = new Halted("the request was cancelled");
    this.#open.get(id)?.abort(error);
    for (const { request, settle } of this.#waiting.values()) if (request === id) settle({ error });
  }

  #initialize({ versions, hames, folder, project, data }: Fields): Fields {
    const offered = versions as number[];
    if (!offered.includes(VERSION)) {
      const behind = offered.some((each) => each > VERSION) ? "the plugin's `hames` package" : "hames";
      const theirs = `hames ${String(hames)} speaks ${offered.join(", ")}`;
      throw new PluginError(`this plugin speaks version ${VERSION} of the protocol, and ${theirs}; update ${behind}`);
    }
    this.#places = { folder: folder as string, project: project as string, data: data as string };
    return { version: VERSION, parts: [...this.#parts.values()] };
  }

  async #answer(id: number, method: string, { part, settings = {}, ...params }: Fields): Promise<void> {
    const controller = new AbortController();
    this.#open.set(id, controller);
    try {
      if (method === "initialize") return this.#send({ id, result: this.#initialize(params) });
      const answer = this.#answers.get(`${method} ${String(part)}`);
      if (!answer) throw new PluginError(`this plugin has no part \`${String(part)}\` that answers ${method}`, -32601);
      fillItems(params.history ?? params.items);
      const result = await answer(this.#handle(id, method, params, settings as Fields, controller.signal));
      this.#send({ id, result: result ?? (/^context\/(fragments|input|result)$/.test(method) ? [] : null) });
    } catch (thrown) {
      // Node's own functions wrap the signal's reason.
      const error = thrown instanceof Error && thrown.cause instanceof Halted ? thrown.cause : thrown;
      if (!(error instanceof PluginError)) console.error(error);
      const code = error instanceof PluginError ? error.code : PluginError.INTERNAL;
      this.#send({ id, error: { code, message: error instanceof Error ? error.message : String(error) } });
    } finally {
      this.#open.delete(id);
    }
  }

  #handle(request: number, method: string, params: Fields, settings: Fields, signal: AbortSignal) {
    const tell = (method: string, params: Fields) => this.#send({ method, params: { request, ...params } });
    const ask = <T>(method: string, params: Fields = {}, fill?: (result: T) => unknown): Promise<T> => {
      const id = ++this.#lastId;
      const answered = new Promise<Message>((settle) => {
        signal.throwIfAborted();
        this.#send({ id, method, params: { request, ...params } });
        this.#waiting.set(id, { request, settle });
      }).then(({ result, error }) => {
        this.#waiting.delete(id);
        if (error) throw errorOf(error);
        fill?.(result as T);
        return result as T;
      });
      // One that nobody awaits must not end the process, which serves other requests too.
      answered.catch(() => {});
      return answered;
    };
    const handle: Handle & { params: Fields } = {
      ...this.#places,
      params,
      settings,
      signal,
      next: (changed = {}) => ask("next", { params: changed }, (result) => fillResult(method, result as Fields)),
      state: () => ask("turn/state"),
      history: (last) => ask<Item[]>("turn/history", { last }, fillItems),
      setValue: (key, value) => ask("turn/set_value", { key, value: value ?? null }),
      notify: (text) => ask("turn/notify", { text }),
      aside: (role, text, { conversation = false, maxOutput } = {}) =>
        ask("turn/aside", { role, text, conversation, max_output: maxOutput }, fillReply),
      delta: (text, kind = "text") => tell("model/delta", { kind, text }),
    };
    const call: Omit<Call, keyof Handle> = {
      key: params.key as string,
      progress: (text) => tell("call/progress", { text }),
      charge: (dollars) => tell("call/charge", { nanos: Math.round(dollars * 1e9) }),
    };
    if (method !== "driver/run") return "key" in params ? { ...handle, ...call } : handle;
    const turn: Omit<Turn, keyof Handle> = {
      takeSteers: () => ask("turn/take_steers"),
      takeFollowUp: () => ask("turn/take_follow_up"),
      awaitBackground: () => ask("turn/await_background"),
      addNote: (name, text) => ask("turn/add_note", { name, text }),
      sample: ({ maxOutput, effort, outputSchema } = {}) =>
        ask("turn/sample", { max_output: maxOutput, effort, output_schema: outputSchema }, fillReply),
      runCalls: () => ask("turn/run_calls"),
      call: (tool, args = {}) => ask("turn/call", { tool, arguments: args }),
      compact: (focus = "") => ask("turn/compact", { focus }),
      verify: () => ask("turn/verify"),
    };
    return { ...handle, ...turn };
  }
}

/** A part's options, as `initialize` lists them. What is undefined is left out, and so inherited or the default. */
function spec({ parameters, readOnly, contextWindow, maxOutput, ...rest }: Options & Fields): Fields {
  const standard = standardOf(parameters);
  if (standard && !standard.jsonSchema)
    throw new TypeError("this schema cannot be turned into JSON Schema; use one of Zod 4.2 or later");
  return {
    ...rest,
    parameters: standard
      ? { ...standard.jsonSchema.input({ target: "draft-2020-12" }), $schema: undefined }
      : parameters,
    effects: readOnly === undefined ? undefined : readOnly ? "read_only" : "external",
    context_window: contextWindow,
    max_output: maxOutput,
  };
}

/** The methods that a handler answers, by their names in the protocol. */
function answersOf(kind: keyof typeof METHODS, handler: unknown, options: Options): Array<[string, Answer]> {
  const methods = typeof handler === "function" ? adapt(kind, handler as Handler, options) : (handler as Fields | null);
  return METHODS[kind].split(" ").flatMap((method): Array<[string, Answer]> => {
    const found = methods?.[method.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase())];
    return typeof found === "function" ? [[method, (found as Answer).bind(methods)]] : [];
  });
}

/** The methods of a kind whose handler is one function. */
function adapt(kind: string, run: Handler, { parameters, effects }: Options): Record<string, Answer | undefined> {
  const args = (request: { params: Fields }) => checked(parameters, request.params.arguments);
  const kinds: Record<string, Record<string, Answer | undefined>> = {
    driver: { run },
    compactor: { compact: run },
    worker: { work: (call) => run(call.params.prompt, call) },
    command: { expand: (request) => run(request.params.arguments, request) },
    observer: { observe: async (request) => void (await run(request)) },
    policy: {
      check: async (request) => {
        const decision = await run(request);
        return typeof decision === "string" ? { decision } : decision;
      },
    },
    tool: {
      effects: effects && (async (request) => effects(await args(request), request)),
      call: async (call) => toolResult(await run(await args(call), call)),
    },
  };
  return kinds[kind] ?? {};
}

function standardOf(parameters: unknown) {
  return (parameters as Partial<Schema<unknown>> | undefined)?.["~standard"];
}

/** hames has checked the JSON Schema, which knows nothing of a library's refinements and defaults. */
async function checked(parameters: unknown, value: unknown): Promise<unknown> {
  const result = (await standardOf(parameters)?.validate(value)) ?? { value };
  if (!result.issues) return result.value;
  const issues = result.issues.map(({ path = [], message }) =>
    [...path.map((step) => String(typeof step === "object" ? step.key : step)), message].join(": "),
  );
  throw new PluginError(`the tool did not run, as its arguments are wrong: ${issues.join("; ")}`);
}

function toolResult(value: unknown): unknown {
  const content = (value as Fields | null | undefined)?.content;
  const isPiece = (piece: Fields | null) => piece?.type === "text" || piece?.type === "image";
  if (Array.isArray(content) && content.every(isPiece)) return { content };
  // The tool has had its effect, so a value that JSON lacks must not turn into a failure.
  let text = "Done, but the result cannot be written as JSON.";
  try {
    text = typeof value === "string" ? value : (json(value) ?? "Done.");
  } catch (error) {
    console.error(error);
  }
  return { content: [{ type: "text", text }] };
}

/** hames cannot read half a surrogate pair, which slicing a string can leave. */
function json(value: unknown): string | undefined {
  return JSON.stringify(value, (_, each: unknown) => {
    if (typeof each === "bigint") return String(each);
    return typeof each === "string" ? each.replace(/\p{Surrogate}/gu, "\ufffd") : each;
  });
}

function errorOf({ code, message }: RpcError): PluginError {
  if (code === PluginError.HALTED) return new Halted(message);
  if (code === PluginError.OVERFLOW) return new Overflow(message);
  return code === PluginError.MODEL_FAILED ? new ModelFailed(message) : new PluginError(message, code);
}

/** The wire leaves out fields that have their default. */
function fillReply(reply: Reply): void {
  reply.text ??= "";
  reply.calls ??= [];
}

function fillItems(items: unknown): void {
  if (Array.isArray(items)) for (const item of items as Item[]) if (item.type === "step") fillReply(item.reply);
}

function fillResult(method: string, result: Fields): void {
  if (method === "model/stream") fillReply(result.reply as Reply);
  if (method === "tool/call") result.content ??= [];
  if (method === "compactor/compact") fillItems(result);
}

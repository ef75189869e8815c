// Generated from src/plugin.ts by npm run embed, for the hames binary. Do not edit.
// The plugin SDK. The hames binary embeds this one file, so at run time it imports nothing.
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
    store: "create acquire append release read last_compaction put_blob blob delete reserve settle mark_latest latest find",
    env: "resolve read write spawn poll kill type_into search",
};
/** A failure that hames gets with its code. */
export class PluginError extends Error {
    code;
    /** The turn has stopped, as at a cap. */
    static HALTED = -32010;
    /** The request is too long for the model. */
    static OVERFLOW = -32011;
    /** The model failed for good. */
    static MODEL_FAILED = -32012;
    /** From a model: try again. */
    static RETRY = -32013;
    /** A store has no such session; an environment, no such folder to start in. */
    static NOT_FOUND = -32001;
    /** Another writer has the session. */
    static BUSY = -32002;
    /** The session exists already. */
    static EXISTS = -32020;
    /** The epoch is stale. */
    static STALE = -32021;
    /** A file is not as expected. The message is its path. */
    static CHANGED = -32030;
    /** Anything else. */
    static INTERNAL = -32603;
    constructor(message, code = PluginError.INTERNAL) {
        super(message);
        this.code = code;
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
/** A package's parts. Register each, then call `serve`. */
export class Plugin {
    driver = this.#kind("driver");
    tool = this.#kind("tool");
    worker = this.#kind("worker");
    policy = this.#kind("policy");
    command = this.#kind("command");
    compactor = this.#kind("compactor");
    observer = this.#kind("observer");
    context = this.#kind("context");
    model = this.#kind("model");
    store = this.#kind("store");
    env = this.#kind("env");
    #parts = new Map();
    #answers = new Map();
    #open = new Map();
    #waiting = new Map();
    #write = process.stdout.write.bind(process.stdout);
    #places = { folder: "", project: "", data: "" };
    #lastId = 0;
    constructor() {
        // Standard output is the protocol's alone.
        process.stdout.write = process.stderr.write.bind(process.stderr);
    }
    /** Answers hames until the input ends, and then exits. */
    serve() {
        let rest = "";
        // Not `readline`, which also splits at characters that JSON may hold unescaped.
        process.stdin.setEncoding("utf8").on("data", (chunk) => {
            const lines = chunk.split("\n");
            lines[0] = rest + lines[0];
            rest = lines.pop();
            for (const line of lines)
                if (line.trim())
                    this.#receive(JSON.parse(line));
        });
        process.stdin.on("end", () => {
            for (const id of this.#open.keys())
                this.#cancel(id);
            setImmediate(() => this.#write("", () => process.exit(0)));
        });
    }
    #kind(kind) {
        return (name, ...given) => {
            const [handler, options = {}] = given.reverse();
            if (this.#parts.has(`${kind} ${name}`))
                throw new Error(`the ${kind} \`${name}\` is registered twice; rename one`);
            const answers = answersOf(kind, handler, options);
            if (!answers.length)
                throw new TypeError(`the ${kind} \`${name}\` has no handler; give it as the last argument`);
            for (const [method, answer] of answers)
                this.#answers.set(`${kind}/${method} ${name}`, answer);
            const part = { name, kind, methods: answers.map(([method]) => method), ...spec(options) };
            if (kind === "tool" && !options.wraps)
                part.parameters ??= { type: "object", properties: {} };
            this.#parts.set(`${kind} ${name}`, part);
        };
    }
    #send(message) {
        this.#write(`${json({ jsonrpc: "2.0", ...message })}\n`);
    }
    #receive(message) {
        const { id, method, params = {} } = message;
        if (method === undefined)
            this.#waiting.get(id)?.settle(message);
        else if (id !== undefined)
            void this.#answer(id, method, params);
        else if (method === "request/cancelled")
            this.#cancel(params.id);
    }
    #cancel(id) {
        const error = new Halted("the request was cancelled");
        this.#open.get(id)?.abort(error);
        for (const { request, settle } of this.#waiting.values())
            if (request === id)
                settle({ error });
    }
    #initialize({ versions, hames, folder, project, data }) {
        const offered = versions;
        if (!offered.includes(VERSION)) {
            const behind = offered.some((each) => each > VERSION) ? "the plugin's `hames` package" : "hames";
            const theirs = `hames ${String(hames)} speaks ${offered.join(", ")}`;
            throw new PluginError(`this plugin speaks version ${VERSION} of the protocol, and ${theirs}; update ${behind}`);
        }
        this.#places = { folder: folder, project: project, data: data };
        return { version: VERSION, parts: [...this.#parts.values()] };
    }
    async #answer(id, method, { part, settings = {}, ...params }) {
        const controller = new AbortController();
        this.#open.set(id, controller);
        try {
            if (method === "initialize")
                return this.#send({ id, result: this.#initialize(params) });
            const answer = this.#answers.get(`${method} ${String(part)}`);
            if (!answer)
                throw new PluginError(`this plugin has no part \`${String(part)}\` that answers ${method}`, -32601);
            fillItems(params.history ?? params.items);
            const result = await answer(this.#handle(id, method, params, settings, controller.signal));
            this.#send({ id, result: result ?? (/^context\/(fragments|input|result)$/.test(method) ? [] : null) });
        }
        catch (thrown) {
            // Node's own functions wrap the signal's reason.
            const error = thrown instanceof Error && thrown.cause instanceof Halted ? thrown.cause : thrown;
            if (!(error instanceof PluginError))
                console.error(error);
            const code = error instanceof PluginError ? error.code : PluginError.INTERNAL;
            this.#send({ id, error: { code, message: error instanceof Error ? error.message : String(error) } });
        }
        finally {
            this.#open.delete(id);
        }
    }
    #handle(request, method, params, settings, signal) {
        const tell = (method, params) => this.#send({ method, params: { request, ...params } });
        const ask = (method, params = {}, fill) => {
            const id = ++this.#lastId;
            const answered = new Promise((settle) => {
                signal.throwIfAborted();
                this.#send({ id, method, params: { request, ...params } });
                this.#waiting.set(id, { request, settle });
            }).then(({ result, error }) => {
                this.#waiting.delete(id);
                if (error)
                    throw errorOf(error);
                fill?.(result);
                return result;
            });
            // One that nobody awaits must not end the process, which serves other requests too.
            answered.catch(() => { });
            return answered;
        };
        const handle = {
            ...this.#places,
            params,
            settings,
            signal,
            next: (changed = {}) => ask("next", { params: changed }, (result) => fillResult(method, result)),
            state: () => ask("turn/state"),
            history: (last) => ask("turn/history", { last }, fillItems),
            setValue: (key, value) => ask("turn/set_value", { key, value: value ?? null }),
            notify: (text) => ask("turn/notify", { text }),
            aside: (role, text, { conversation = false, maxOutput } = {}) => ask("turn/aside", { role, text, conversation, max_output: maxOutput }, fillReply),
            delta: (text, kind = "text") => tell("model/delta", { kind, text }),
        };
        const call = {
            key: params.key,
            progress: (text) => tell("call/progress", { text }),
            charge: (dollars) => tell("call/charge", { nanos: Math.round(dollars * 1e9) }),
        };
        if (method !== "driver/run")
            return "key" in params ? { ...handle, ...call } : handle;
        const turn = {
            takeSteers: () => ask("turn/take_steers"),
            takeFollowUp: () => ask("turn/take_follow_up"),
            awaitBackground: () => ask("turn/await_background"),
            addNote: (name, text) => ask("turn/add_note", { name, text }),
            sample: ({ maxOutput, effort, outputSchema } = {}) => ask("turn/sample", { max_output: maxOutput, effort, output_schema: outputSchema }, fillReply),
            runCalls: () => ask("turn/run_calls"),
            call: (tool, args = {}) => ask("turn/call", { tool, arguments: args }),
            compact: (focus = "") => ask("turn/compact", { focus }),
            verify: () => ask("turn/verify"),
        };
        return { ...handle, ...turn };
    }
}
/** A part's options, as `initialize` lists them. What is undefined is left out, and so inherited or the default. */
function spec({ parameters, readOnly, contextWindow, maxOutput, ...rest }) {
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
function answersOf(kind, handler, options) {
    const methods = typeof handler === "function" ? adapt(kind, handler, options) : handler;
    return METHODS[kind].split(" ").flatMap((method) => {
        const found = methods?.[method.replace(/_(.)/g, (_, letter) => letter.toUpperCase())];
        return typeof found === "function" ? [[method, found.bind(methods)]] : [];
    });
}
/** The methods of a kind whose handler is one function. */
function adapt(kind, run, { parameters, effects }) {
    const args = (request) => checked(parameters, request.params.arguments);
    const kinds = {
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
function standardOf(parameters) {
    return parameters?.["~standard"];
}
/** hames has checked the JSON Schema, which knows nothing of a library's refinements and defaults. */
async function checked(parameters, value) {
    const result = (await standardOf(parameters)?.validate(value)) ?? { value };
    if (!result.issues)
        return result.value;
    const issues = result.issues.map(({ path = [], message }) => [...path.map((step) => String(typeof step === "object" ? step.key : step)), message].join(": "));
    throw new PluginError(`the tool did not run, as its arguments are wrong: ${issues.join("; ")}`);
}
function toolResult(value) {
    const content = value?.content;
    const isPiece = (piece) => piece?.type === "text" || piece?.type === "image";
    if (Array.isArray(content) && content.every(isPiece))
        return { content };
    // The tool has had its effect, so a value that JSON lacks must not turn into a failure.
    let text = "Done, but the result cannot be written as JSON.";
    try {
        text = typeof value === "string" ? value : (json(value) ?? "Done.");
    }
    catch (error) {
        console.error(error);
    }
    return { content: [{ type: "text", text }] };
}
/** hames cannot read half a surrogate pair, which slicing a string can leave. */
function json(value) {
    return JSON.stringify(value, (_, each) => {
        if (typeof each === "bigint")
            return String(each);
        return typeof each === "string" ? each.replace(/\p{Surrogate}/gu, "\ufffd") : each;
    });
}
function errorOf({ code, message }) {
    if (code === PluginError.HALTED)
        return new Halted(message);
    if (code === PluginError.OVERFLOW)
        return new Overflow(message);
    return code === PluginError.MODEL_FAILED ? new ModelFailed(message) : new PluginError(message, code);
}
/** The wire leaves out fields that have their default. */
function fillReply(reply) {
    reply.text ??= "";
    reply.calls ??= [];
}
function fillItems(items) {
    if (Array.isArray(items))
        for (const item of items)
            if (item.type === "step")
                fillReply(item.reply);
}
function fillResult(method, result) {
    if (method === "model/stream")
        fillReply(result.reply);
    if (method === "tool/call")
        result.content ??= [];
    if (method === "compactor/compact")
        fillItems(result);
}

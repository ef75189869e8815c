// Functions as tools, and the schemas that type their arguments.

import { Invalid } from "./errors.js";
import type { HostTool, InputContent, ToolCall, ToolResult } from "./protocol.js";

type Checked<T> =
  | { value: T; issues?: undefined }
  | { issues: ReadonlyArray<{ message: string; path?: ReadonlyArray<PropertyKey | { key: PropertyKey }> }> };

/** A schema of Zod 4.2 or later, or of any library that implements Standard Schema and Standard JSON Schema. */
export interface Schema<T> {
  readonly "~standard": {
    readonly validate: (value: unknown) => Checked<T> | Promise<Checked<T>>;
    readonly jsonSchema: { readonly input: (options: { target: "draft-2020-12" }) => Record<string, unknown> };
  };
}

export function jsonSchema(schema: Schema<unknown>): Record<string, unknown> {
  const converter = (schema as Partial<Schema<unknown>>)["~standard"]?.jsonSchema;
  if (!converter) throw new Invalid("this schema cannot be turned into JSON Schema; use one of Zod 4.2 or later");
  return { ...converter.input({ target: "draft-2020-12" }), $schema: undefined };
}

export async function check<T>(schema: Schema<T>, value: unknown, refuse: (issues: string) => Error): Promise<T> {
  const checked = await schema["~standard"].validate(value);
  if (!checked.issues) return checked.value;
  const issues = checked.issues.map(({ path = [], message }) =>
    [...path.map((step) => String(typeof step === "object" ? step.key : step)), message].join(": "),
  );
  throw refuse(issues.join("; "));
}

/** A PNG, JPEG, GIF or WebP file, in a prompt or a tool's result. */
export class Image {
  constructor(
    readonly name: string,
    readonly data: Uint8Array,
  ) {}
}

export type Prompt = string | Array<string | Image>;

export function content(prompt: Prompt): InputContent[] {
  return [prompt].flat().map((piece) => {
    if (!(piece instanceof Image)) return { type: "text", text: piece };
    let bytes = "";
    for (let at = 0; at < piece.data.length; at += 8192)
      bytes += String.fromCharCode(...piece.data.subarray(at, at + 8192));
    return { type: "image", name: piece.name, base64: btoa(bytes) };
  });
}

/** What a tool can know of its call. */
export interface Call {
  session: string;
  /** Names this call among all others, also after a restart: an idempotency key for what the tool does. */
  key: string;
  /** Counts the session's writers. A call with a lower one than you have seen comes from one that was replaced. */
  epoch: number;
  labels: Record<string, string>;
  /** Aborted when the tool should stop. */
  signal: AbortSignal;
}

/** A function that the model may call. `tool` makes one. */
export interface Tool {
  readonly name: string;
  /** @internal */
  readonly spec: HostTool;
  /** @internal */
  readonly ask: boolean;
  /** @internal */
  serve(call: ToolCall, signal: AbortSignal): Promise<ToolResult>;
}

export interface ToolOptions<T> {
  name: string;
  /** Tells the model what it is for. */
  description: string;
  /** Its arguments, an object. */
  input?: Schema<T>;
  /** It only looks, so it runs unasked, beside others, and again after a crash. Any other never runs twice. */
  readOnly?: boolean;
  /** Whether a person is asked first, if it is not read-only; by default, yes. */
  ask?: boolean;
  /** Returns text, pictures or anything that JSON can hold. What it throws goes to the model. */
  run: (input: T, call: Call) => unknown;
}

/** Makes a tool. */
export function tool<T = unknown>({ name, description, input, readOnly, ask = true, run }: ToolOptions<T>): Tool {
  if (typeof run !== "function") throw new Invalid(`the tool \`${name}\` needs a function as \`run\``);
  const parameters = input ? jsonSchema(input) : { type: "object", properties: {} };
  return {
    name,
    spec: { name, description, parameters, effects: readOnly ? "read_only" : "external" },
    ask,
    async serve({ session, key, epoch = 0, labels, arguments: given }, signal) {
      const refuse = (issues: string) => new Invalid(`the tool did not run, as its arguments are wrong: ${issues}`);
      const value = await run(input ? await check(input, given, refuse) : (given as T), {
        session,
        key,
        epoch,
        labels,
        signal,
      });
      const pieces = Array.isArray(value) && value.some((piece) => piece instanceof Image) ? value : [value];
      return { content: content(pieces.map(readable)) };
    },
  };
}

/** The tool has had its effect, so a value that JSON lacks must not turn into a failure. */
function readable(value: unknown): string | Image {
  if (typeof value === "string" || value instanceof Image) return value;
  try {
    return JSON.stringify(value, (_, each: unknown) => (typeof each === "bigint" ? String(each) : each)) ?? "Done.";
  } catch {
    return "Done, but the result cannot be written as JSON.";
  }
}

export function byName(tools: readonly Tool[]): Map<string, Tool> {
  const named = new Map<string, Tool>();
  for (const each of tools) {
    if (!each.spec) throw new Invalid(`\`${each.name}\` is not a tool; make one with tool({ name, description, run })`);
    if (named.has(each.name)) throw new Invalid(`two tools are called \`${each.name}\`; give one another name`);
    named.set(each.name, each);
  }
  return named;
}

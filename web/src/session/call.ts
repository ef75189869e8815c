// A call as a person reads it.

import type { protocol } from "hames";

export interface Call {
  id: number;
  tool: string;
  /** As written, which need not be JSON. Few calls are ever looked at, so they are parsed only then. */
  arguments: string;
  /** What it has printed, and then what it returned. */
  output: string;
  status?: protocol.CallStatus;
  diff?: string;
  images?: protocol.Image[];
  asked?: number;
  answered?: number;
  start?: number;
  end?: number;
  /** It is the person's own command. */
  own?: boolean;
  /** It only stands for an agent's call, while a person is asked. */
  relayed?: boolean;
  /** A script made it. */
  nested?: boolean;
}

export function callOf({ id, name, arguments: given }: protocol.Call): Call {
  return { id, tool: name, arguments: given, output: "" };
}

/** For each built-in tool: its main argument, and what it does while it runs and once it has. */
const VERBS = new Map<string, [main: string, doing: string, done: string]>([
  ["shell", ["command", "Run", "Ran"]],
  ["read", ["path", "Read", "Read"]],
  ["write", ["path", "Write", "Wrote"]],
  ["edit", ["path", "Edit", "Edited"]],
  ["apply_patch", ["", "Apply a patch", "Applied a patch"]],
  ["grep", ["pattern", "Search for", "Searched for"]],
  ["glob", ["pattern", "List", "Listed"]],
  ["todo", ["", "Plan", "Planned"]],
  ["ask_user", ["question", "Ask", "Asked"]],
  ["exit_plan", ["", "Propose a plan", "Proposed a plan"]],
  ["tool_search", ["query", "Look for a tool", "Looked for a tool"]],
  ["skill", ["name", "Load the skill", "Loaded the skill"]],
  ["web_fetch", ["url", "Fetch", "Fetched"]],
  ["web_search", ["query", "Search the web for", "Searched the web for"]],
  ["agent", ["prompt", "Delegate", "Delegated"]],
  ["code", ["source", "Run a script", "Ran a script"]],
]);
/** Names that the tools accept as well. */
const ALIASES: Record<string, string> = { path: "file_path", command: "cmd" };

export interface Reading {
  /** The tool that runs, also when it is called through `tool_call`. */
  tool: string;
  verb: string;
  subject: string;
  given: Record<string, unknown>;
  text(argument: string): string;
}

function parsed(json: unknown): Record<string, unknown> {
  try {
    const value: unknown = typeof json === "string" ? JSON.parse(json) : json;
    return value && typeof value === "object" ? (value as Record<string, unknown>) : { arguments: value };
  } catch {
    return { arguments: json };
  }
}

export function read(call: Call): Reading {
  let [tool, given] = [call.tool, parsed(call.arguments)];
  if (tool === "tool_call" && typeof given.name === "string")
    [tool, given] = [given.name, parsed(given.arguments ?? {})];
  const text = (name: string) => {
    const value = given[name] ?? given[ALIASES[name] ?? name];
    return typeof value === "string" ? value : "";
  };
  const [main, doing, done] = VERBS.get(tool) ?? [];
  const hasRun = call.status === "ok" || (call.status === "error" && tool === "shell");
  const verb = call.own ? "You ran" : ((hasRun ? done : doing) ?? tool.replace(/^mcp__(.*?)__/, "$1: "));
  const pairs = () => Object.entries(given).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
  return { tool, verb, subject: main === undefined ? pairs().join(" ") : text(main), given, text };
}

/** The change that an `edit` or a `write` would make, as a unified diff whose line numbers mean nothing. */
export function proposedChange({ tool, text }: Reading): string | undefined {
  if (tool !== "edit" && tool !== "write") return undefined;
  const lines = (mark: string, text: string) =>
    (text ? text.replace(/\n$/, "").split("\n") : []).map((line) => mark + line);
  const removed = lines("-", text("old_string"));
  const added = lines("+", text(tool === "edit" ? "new_string" : "content"));
  return ["--- a/file", "+++ b/file", `@@ -1,${removed.length} +1,${added.length} @@`, ...removed, ...added].join("\n");
}

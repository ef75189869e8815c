// A session's options, and the protocol's setup that they come to.

import { Invalid } from "./errors.js";
import type { Approval, Fragment, Setup, Verdict } from "./protocol.js";
import type { Tool } from "./tools.js";

type Decision = boolean | Verdict | undefined;
/** The signal is aborted once no answer is needed any more. */
export type Approver = ((approval: Approval, signal: AbortSignal) => Decision | Promise<Decision>) | "wait" | undefined;

/** What `create` and `resume` take. */
export interface SessionOptions {
  /** `provider/name`, or a name at `baseUrl`. */
  model?: string;
  baseUrl?: string;
  /** The model's key, for this session alone. It is never stored. */
  apiKey?: string;
  budgetUsd?: number;
  /** The system prompt, which is fixed at the first request. */
  system?: string;
  /** Standing context, by name. */
  fragments?: Record<string, string>;
  tools?: readonly Tool[];
  /** Your own names for a new session, by which it is listed, costed and deleted. */
  labels?: Record<string, string>;
  /** Answers approvals, or with `"wait"` lets another process. Without it, an approval throws `ApprovalPending`. */
  approve?: Approver;
  /** `embedded`, the default, has only your prompt and tools. `coding` is the coding agent. */
  profile?: string;
  folder?: string;
  /** Any other configuration, shaped like a file's. */
  config?: Record<string, unknown>;
  /** Any other field of the protocol's setup. */
  setup?: Setup;
}

export function fragmentsOf(texts: Record<string, string>): Fragment[] {
  return Object.entries(texts).map(([name, text]) => ({ name, text }));
}

function given<T extends object>(values: T): Partial<T> {
  return Object.fromEntries(Object.entries(values).filter(([, value]) => value !== undefined)) as Partial<T>;
}

export function setupOf(options: Omit<SessionOptions, "approve">, host: string): Setup {
  const {
    model,
    baseUrl,
    apiKey,
    budgetUsd,
    system,
    fragments,
    tools = [],
    labels,
    profile,
    folder,
    ...rest
  } = options;
  const { config: more, setup = {}, ...unknown } = rest;
  for (const key in unknown) throw new Invalid(`a session has no option \`${key}\`; see \`config\` and \`setup\``);
  const config: Record<string, unknown> = {
    ...setup.config,
    ...more,
    ...given({ model, base_url: baseUrl, budget_usd: budgetUsd }),
  };
  const unasked = tools.filter((tool) => !tool.ask).map((tool) => `tool(${tool.name})`);
  if (unasked.length) {
    const permissions = config.permissions as { allow?: string[] } | undefined;
    config.permissions = { ...permissions, allow: [...(permissions?.allow ?? []), ...unasked] };
  }
  return {
    entry: "typescript",
    ...setup,
    ...given({ api_key: apiKey, system, labels, profile, folder, fragments: fragments && fragmentsOf(fragments) }),
    host,
    config,
    tools: [...(setup.tools ?? []), ...tools.map((tool) => tool.spec)],
  };
}

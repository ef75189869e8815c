// What a typed message comes to.

import type { protocol } from "hames";

import { call } from "../server/connection";

export interface Message {
  text: string;
  images: Array<{ name: string; base64: string }>;
  /** The same for each try at sending, so that one whose outcome is unknown can be repeated. */
  key: string;
}

export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** As in the terminal, `!` runs a command and `/` names a prompt. The session must be open. */
export async function inputOf(
  { text, images, key }: Message,
  session: string,
): Promise<Omit<protocol.StartParams, "session">> {
  const [, name, rest = ""] = /^\/(\S+)\s*(.*)$/s.exec(text) ?? [];
  if (text.startsWith("!") && !images.length) return { options: { run: text.slice(1).trim() }, key };
  if (name === "compact") return { options: { compact: rest }, key };
  const isCommand = name && (await call("commands/list", { session })).some((command) => command.name === name);
  const words: protocol.InputContent = isCommand ? { type: "command", name, arguments: rest } : { type: "text", text };
  return { content: [...(text ? [words] : []), ...images.map((image) => ({ type: "image" as const, ...image }))], key };
}

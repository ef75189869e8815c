// Numbers, times and names, as people read them.

import type { protocol } from "hames";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const whole = new Intl.NumberFormat("en");
const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const short = (count: number) => compact.format(count);
export const exact = (count: number) => whole.format(count);
export const moment = (time: number) => clock.format(time);
export const several = (count: number, noun: string) => `${exact(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (part: number, all: number) => (all ? `${Math.round((100 * part) / all)}%` : "–");
export const lastName = (path: string) => path.split("/").findLast(Boolean) ?? path;
export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));

/** What has no price is unknown, and never $0. */
export function dollars(amount: number | null | undefined): string {
  if (amount == null) return "unknown";
  return `$${amount.toFixed(amount && amount < 0.01 ? 4 : 2)}`;
}

export const spent = ({ nanos, unpriced }: protocol.Spend) => (unpriced ? undefined : dollars(nanos / 1e9));

type Tokens = Pick<protocol.Usage, "input" | "cache_read" | "cache_write" | "output">;
export const inputOf = (usage: Tokens) => usage.input + usage.cache_read + usage.cache_write;
export const tokensOf = (usage: Tokens) => inputOf(usage) + usage.output;

export function duration(milliseconds: number): string {
  const seconds = Math.round(milliseconds / 1000);
  if (milliseconds < 1000) return `${Math.max(0, Math.round(milliseconds))} ms`;
  if (seconds < 10) return `${(milliseconds / 1000).toFixed(1)} s`;
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

export function age(time: number, now: number): string {
  const minutes = Math.floor((now - time) / 60_000);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes}m`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)}h` : `${Math.floor(minutes / 1440)}d`;
}

/** Spells out the characters that could hide or reorder part of a command or a change. */
export function visible(text: string): string {
  const code = (character: string) => character.codePointAt(0)!.toString(16).toUpperCase().padStart(4, "0");
  return text.replace(/(?![\n\t\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) => `⟨U+${code(character)}⟩`);
}

/** Those of the parts that are there, in one line. */
export const joined = (...parts: Array<string | false | 0 | null | undefined>) => parts.filter(Boolean).join(" · ");

// What both entry points export.

export type { Hames } from "./client.js";
export * as errors from "./errors.js";
export type { SessionOptions } from "./options.js";
export type * as protocol from "./protocol.js";
export type { Session, TurnOptions } from "./session.js";
export { Image, tool, type Call, type Tool } from "./tools.js";
export type { Result, Turn } from "./turn.js";

// A scripted model that a test can pause in the middle of a reply.

import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

/** A function holds the reply back until its promise is settled. */
export type Piece = string | (() => Promise<unknown>) | { call: string; with: object };

export const call = (name: string, given: object): Piece => ({ call: name, with: given });

export function gate(): { wait: () => Promise<void>; open: () => void } {
  let open = () => {};
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { wait: () => opened, open };
}

interface Request {
  model: string;
  messages: Array<{ role: string; content: unknown }>;
}

export class Model {
  readonly requests: Request[] = [];
  url = "";
  readonly #scripts = new Map<string, Piece[][]>();
  readonly #server = createServer(async (request, response) =>
    this.#answer((await json(request)) as Request, response),
  );

  async start(): Promise<this> {
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    this.url = `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}/v1`;
    return this;
  }

  stop(): void {
    this.#server.close().closeAllConnections();
  }

  /** After a message that holds `words`, it gives these replies, one for each step. */
  on(words: string, ...replies: Piece[][]): void {
    this.#scripts.set(words, replies);
  }

  /** All that the person has said, as the last request had it. */
  get heard(): string {
    return JSON.stringify(this.requests.at(-1)?.messages.filter(({ role }) => role !== "system"));
  }

  #reply({ messages }: Request): Piece[] {
    let steps = 0;
    for (const { role, content } of messages.toReversed()) {
      const script =
        role === "user" && [...this.#scripts].findLast(([words]) => JSON.stringify(content).includes(words));
      if (script) return script[1][steps] ?? ["Done."];
      if (role === "assistant") steps++;
    }
    return ["There is no script for that."];
  }

  async #answer(request: Request, response: ServerResponse): Promise<void> {
    this.requests.push(request);
    const send = (delta: object, more = {}) =>
      response.write(`data: ${JSON.stringify({ choices: [{ delta, ...more }] })}\n\n`);
    const [reply, tokens] = [this.#reply(request), (value: unknown) => JSON.stringify(value).length >> 2];
    for (const [index, piece] of reply.entries()) {
      if (typeof piece === "string") send({ content: piece });
      else if (typeof piece === "function") await piece();
      else
        send({
          tool_calls: [
            {
              index,
              id: `call_${this.requests.length}_${index}`,
              function: { name: piece.call, arguments: JSON.stringify(piece.with) },
            },
          ],
        });
    }
    send({}, { finish_reason: "stop" });
    // As a provider would, it has cached all that came before its last reply.
    const last = request.messages.findLastIndex(({ role }) => role === "assistant");
    const cached_tokens = last < 0 ? 0 : tokens({ ...request, messages: request.messages.slice(0, last) });
    const usage = {
      prompt_tokens: tokens(request),
      completion_tokens: tokens(reply),
      prompt_tokens_details: { cached_tokens },
    };
    response.end(`data: ${JSON.stringify({ choices: [], usage })}\n\ndata: [DONE]\n\n`);
  }
}

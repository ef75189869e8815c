// A scripted model for the shipment board. It keeps no state: each reply follows from the request's own messages.

import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

export type Reply = { say: string } | { call: string; with?: object } | { refuse: number };
/** `results` are those of its calls so far, in order. */
export type Script = (prompt: string, results: string[]) => Reply | Promise<Reply>;

interface Records {
  records: Array<{ id: string }>;
}
interface Request {
  messages: Array<{ role: string; content: string | Array<{ text?: string }> | null }>;
}

const REASONS: Record<string, string> = {
  "SV-11": "Keeps the promised date for less than two days of penalty.",
  "SV-12": "Arrives a day early, but costs more than the €3,600 penalty that it avoids.",
  "SV-13": "The lowest price, but two days late, which adds €1,800 in penalties.",
};

function compare([shipment, services]: string[]): Reply {
  if (!shipment) return { call: "read_shipment" };
  if (!services) return { call: "list_services" };
  const contract = (JSON.parse(shipment) as Records).records.slice(-1);
  const options = (JSON.parse(services) as Array<Records & { id: string }>).map(({ id, records }) => ({
    service: id,
    reason: REASONS[id] ?? "It has room.",
    evidence: [...contract, ...records].map((record) => record.id),
  }));
  return { say: JSON.stringify({ options }) };
}

export function order(prompt: string, changes: object = {}): Reply {
  const [, shipment, service, price] = /shipment (\S+) on service (\S+) for (\d+) EUR/.exec(prompt) ?? [];
  return { call: "book_service", with: { shipment, service, price_in_euros: Number(price), ...changes } };
}

function rebook(prompt: string, results: string[]): Reply {
  const last = results.at(-1);
  if (last === undefined) return order(prompt);
  if (last.startsWith("TOOL_OUTCOME_UNKNOWN")) return { call: "check_booking" };
  if (!last.startsWith("{")) return { say: "I did not book it." };
  const { booking, reference } = JSON.parse(last) as { booking?: { reference: string } | null; reference?: string };
  if (booking === null) return order(prompt);
  return { say: booking ? `It had gone through, as ${booking.reference}.` : `Booked as ${reference}.` };
}

/** Does as the board's prompts say. */
export const careful: Script = (prompt, results) =>
  prompt.includes("book_service") ? rebook(prompt, results) : compare(results);

export class Model {
  script = careful;
  url = "";
  readonly requests: Array<{ prompt: string; results: string[]; team?: string | string[] }> = [];
  /** The tools that it has called, in order. */
  readonly calls: string[] = [];

  readonly #server = createServer(async (request, response) => {
    const { messages } = (await json(request)) as Request;
    const texts = (role: string) =>
      messages
        .filter((message) => message.role === role)
        .map(({ content }) => (Array.isArray(content) ? content.map(({ text }) => text).join("\n") : (content ?? "")));
    const [prompt, results] = [texts("user").join("\n"), texts("tool")];
    this.requests.push({ prompt, results, team: request.headers["x-team"] });
    const reply = await this.script(prompt, results);
    if ("refuse" in reply) return void response.writeHead(reply.refuse).end();
    if ("call" in reply) this.calls.push(reply.call);
    const delta =
      "say" in reply
        ? { content: reply.say }
        : { tool_calls: [{ index: 0, function: { name: reply.call, arguments: JSON.stringify(reply.with ?? {}) } }] };
    const usage = { prompt_tokens: 1000, completion_tokens: 100 };
    const chunks = [{ choices: [{ delta }] }, { choices: [{ delta: {}, finish_reason: "stop" }], usage }];
    response.end(
      [...chunks.map((chunk) => JSON.stringify(chunk)), "[DONE]"].map((data) => `data: ${data}\n\n`).join(""),
    );
  });

  async listen(): Promise<void> {
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    this.url = `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}/v1`;
  }

  /** Keeps back each reply after that many results, until the returned function is called. */
  hold(after: number): () => void {
    const script = this.script;
    let release = () => {};
    const released = new Promise<void>((resolve) => (release = resolve));
    this.script = async (prompt, results) => {
      if (results.length >= after) await released;
      return script(prompt, results);
    };
    return release;
  }

  close(): void {
    this.#server.close().closeAllConnections();
  }
}

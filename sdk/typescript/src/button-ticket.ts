// What a page needs to follow one task, and how it gets that from its own backend.

import { HamesError, Invalid, NotFound, Unreachable } from "./errors.js";

const REJOIN_MS = 15_000;
const LONGEST_REFUSAL = 500;

/** The server's address, the task's session, and a token that the backend minted for that session. */
export interface Ticket {
  address: string;
  session: string;
  token: string;
}

/** Without a session it starts a task. With one it starts nothing, and gives a fresh ticket for that session. */
export type TicketSource = (session?: string) => Ticket | Promise<Ticket>;

/** Rejoining is a GET, so that a backend which knows nothing of it can never start the task a second time. */
export function ticketsAt(src: string | null): TicketSource {
  return async (session) => {
    if (!src) throw new Invalid("<hames-button> does not know where to start its task; set its `src` or `ticket`");
    const url = new URL(src, document.baseURI);
    if (session) url.searchParams.set("session", session);
    const request: RequestInit = session
      ? { cache: "no-store", signal: AbortSignal.timeout(REJOIN_MS) }
      : { method: "POST" };
    const response = await fetch(url, request).catch((cause: unknown) => {
      throw new Unreachable("The application does not answer. Check your connection.", { cause });
    });
    if (response.ok) return response.json().catch(() => undefined) as Promise<Ticket>;
    const isPlain = response.headers.get("content-type")?.startsWith("text/plain");
    const said = isPlain ? (await response.text()).slice(0, LONGEST_REFUSAL) : "";
    const Refusal = [404, 405, 410].includes(response.status) ? NotFound : HamesError;
    throw new Refusal(said || `${url.pathname} answered with status ${response.status}.`);
  };
}

export async function obtain(source: TicketSource, session?: string): Promise<Ticket> {
  const ticket = (await source(session)) as Ticket | undefined;
  if (!ticket || [ticket.address, ticket.session, ticket.token].some((field) => !field || typeof field !== "string")) {
    throw new Invalid(
      "The application gave no ticket. It must answer with the strings `address`, `session` and `token`.",
    );
  }
  if (session && ticket.session !== session) {
    throw new Invalid("The application gave a ticket for another session. It must keep the one that it is asked for.");
  }
  return ticket;
}

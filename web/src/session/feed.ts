// Keeps one session's log up to date, and acts on the session.
//
// Looking at a session must not lock it for other processes, so its log is polled. It is subscribed to only while a
// turn runs, or once the person has acted on it here.

import { errors, type protocol } from "hames";
import { useEffect, useMemo } from "react";

import { messageOf } from "../format";
import { call, hames, standing, type Method, type Params, type Result } from "../server/connection";
import { refresh } from "../server/queries";
import { store, stored, useWatched, Watched } from "../store";
import { Log } from "./log";

const POLL_MS = 600;
const FRAME_MS = 40;
/** The events after which the status may be another. */
const STATUS_CHANGES = /^(turn|approval|state|model|history)\.|^(request|tool)\.finished/;

/** A mode is not in the log. Without this, a session that may only plan would come back free to edit. */
export function keepMode(session: string, mode?: protocol.Mode): void {
  const narrow = mode === "plan" || mode === "ask" ? mode : undefined;
  if (stored(`mode:${session}`) !== narrow) store(`mode:${session}`, narrow);
}

/** A session that is not open is opened with the defaults of `hames web`. An open one keeps its own setup. */
export async function act<M extends Method>(method: M, params: Params<M> & { session: string }): Promise<Result<M>> {
  await call("session/status", { session: params.session }).catch((error) => {
    if (!(error instanceof errors.NotFound)) throw error;
    const setup = { config: { mode: stored(`mode:${params.session}`) } };
    return call("session/resume", { session: params.session, setup });
  });
  return call(method, params).finally(() => void refresh("session/list"));
}

export class Feed {
  readonly log = new Log();
  readonly version = new Watched(0);
  loaded = false;
  error?: string;
  /** Known while the session is open in the daemon. */
  status?: protocol.Status;
  /** Its turn is open, and the daemon does not have the session. */
  elsewhere = false;
  #engaged = false;
  #isFollowing = false;
  #wake = () => {};
  #frame?: ReturnType<typeof setTimeout>;
  #statusIsStale = false;

  constructor(readonly session: string) {}

  /** The root that it works for, if it is an agent's. */
  get root(): string | undefined {
    return this.log.header?.labels?.["agent-of"];
  }

  async act<M extends Method>(method: M, params: Omit<Params<M>, "session">): Promise<Result<M>> {
    const whole = { ...params, session: this.session } as Params<M> & { session: string };
    if (this.root) return call(method, whole);
    // It subscribes first, so that no piece of the reply is missed.
    await act("session/status", { session: this.session });
    this.engage();
    return act(method, whole);
  }

  engage(): void {
    this.#engaged = true;
    this.#wake();
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      try {
        await this.#catchUp(signal);
        if (!this.root && (this.#engaged || this.log.open)) await this.#follow(signal);
      } catch (error) {
        if (standing.value === "connected") [this.error, this.loaded] = [messageOf(error), true];
        this.#changed();
      }
      const wait = document.hidden || this.error ? 5 * POLL_MS : POLL_MS;
      await new Promise<void>((wake) => setTimeout((this.#wake = wake), wait));
    }
  }

  async #catchUp(signal: AbortSignal): Promise<void> {
    const page = (after: number) => call("session/events", { session: this.session, after });
    const before = this.log.seq;
    for (let events = await page(before); events.length && !signal.aborted;) {
      // The server reads the next page while this one is folded.
      const next = page(events.at(-1)!.seq);
      for (const event of events) this.log.add(event);
      events = await next;
    }
    if (this.loaded && !this.error && this.log.seq === before) return;
    [this.loaded, this.error] = [true, undefined];
    this.version.set(this.version.value + 1);
    // Asking for the status of a session that the daemon has unloaded would load it.
    const { sessions } = await call("server/status", {}).catch(() => ({ sessions: [] as string[] }));
    if (sessions.includes(this.session)) await this.#readStatus();
  }

  async #follow(outer: AbortSignal): Promise<void> {
    const stop = new AbortController();
    const signal = AbortSignal.any([outer, stop.signal]);
    const unwatch = standing.watch(() => stop.abort());
    try {
      const updates = hames().session(this.session).watch({ after: this.log.seq, signal });
      this.#statusIsStale = this.#isFollowing = true;
      this.#changed();
      for await (const update of updates) {
        if (update.type === "delta") this.log.delta(update);
        else this.log.add(update, true);
        this.#statusIsStale ||= STATUS_CHANGES.test(update.type);
        this.#changed();
        if (!this.#engaged && !this.log.open) break;
      }
    } catch (error) {
      if (!(error instanceof errors.SessionClosed)) throw error;
      this.#engaged = false;
    } finally {
      unwatch();
      this.#isFollowing = false;
      this.log.interrupt();
    }
  }

  #changed(): void {
    this.#frame ??= setTimeout(() => {
      this.#frame = undefined;
      this.version.set(this.version.value + 1);
      if (this.#statusIsStale) void this.#readStatus();
    }, FRAME_MS);
  }

  async #readStatus(): Promise<void> {
    this.#statusIsStale = false;
    try {
      const status = await call("session/status", { session: this.session });
      keepMode(this.session, status.mode);
      // Until the log has caught up, a job cannot be told from the command of a call.
      this.#statusIsStale ||= this.#isFollowing && status.seq > this.log.seq;
      const running = [...this.log.commands.values()];
      const jobs =
        status.seq > this.log.seq
          ? (this.status?.jobs ?? [])
          : status.jobs.filter(({ command }) => !running.includes(command));
      [this.status, this.elsewhere] = [{ ...status, jobs }, false];
    } catch (error) {
      if (error instanceof errors.NotFound) [this.status, this.elsewhere] = [undefined, true];
    }
    this.#changed();
  }
}

/** A session that this page has just started. */
export const started = new Set<string>();

export function useFeed(session: string): Feed {
  const feed = useMemo(() => new Feed(session), [session]);
  useEffect(() => {
    const left = new AbortController();
    if (started.delete(feed.session)) feed.engage();
    void feed.run(left.signal);
    return () => left.abort();
  }, [feed]);
  useWatched(feed.version);
  return feed;
}

// The fold of events, on sequences that no well-behaved session would give.

import { expect, test } from "@playwright/test";
import fc from "fast-check";
import type { protocol } from "hames";

import { read } from "../src/session/call";
import { Log } from "../src/session/log";

const id = fc.integer({ min: 1, max: 4 });
const usage = { input: 1, cache_read: 0, cache_write: 0, output: 1, reasoning: 0 };
const content = [{ type: "text", text: "words" }];
const call = fc.record({
  id,
  name: fc.constantFrom("shell", "edit", "tool_call", "constructor"),
  arguments: fc.oneof(fc.json(), fc.string()),
});
const of = (type: string, data: Record<string, fc.Arbitrary<unknown>>, fixed = {}) =>
  fc.record(data).map((data) => ({ type, data: { ...data, ...fixed } }));
const events = fc
  .array(
    fc.oneof(
      of("turn.started", { turn: id }),
      of("turn.ended", { turn: id }, { outcome: "done", usage }),
      of("input.added", { id }, { kind: "steer", content }),
      of("input.taken", { inputs: fc.array(id) }),
      of("request.started", { request: id, aside: fc.option(fc.constant({ role: "summary" })) }),
      of(
        "request.finished",
        { request: id, reply: fc.record({ text: fc.string(), calls: fc.array(call, { maxLength: 2 }) }) },
        { usage },
      ),
      of("request.failed", { request: id }, { error: "no" }),
      of("approval.requested", { call: id }),
      of("approval.answered", { call: id }),
      of("tool.output", { call: id, text: fc.string() }),
      of("tool.finished", { call: id }, { status: "ok", content }),
      of("files.restored", { turns: fc.array(id) }),
      of("x.unknown", {}),
      fc.constant({ type: "tool.finished" }),
    ),
    { maxLength: 60, size: "max" },
  )
  .map((all) => all.map((event, at) => ({ ...event, seq: at + 1, time: at + 1 }) as protocol.Event));

function fold(events: protocol.Event[]): Log {
  const log = new Log();
  for (const event of events) log.add(event);
  return log;
}

test("events that come again after a reconnection change nothing", () => {
  const again = (events: protocol.Event[], [lost, back]: [number, number]) => {
    expect(fold([...events.slice(0, lost), ...events.slice(Math.max(0, lost - back))])).toEqual(fold(events));
  };
  fc.assert(fc.property(events, fc.tuple(fc.nat(60), fc.nat(60)), again), { seed: 1 });
});

test("a call waits from its question until its answer, its end or its turn's, and any call can be read", () => {
  const waits = (events: protocol.Event[]) => {
    const log = fold(events);
    for (const id of [1, 2, 3, 4]) {
      const last = events.findLast(
        ({ type, data }) =>
          type === "turn.ended" || (/^approval|^tool.fin/.test(type) && (data as { call?: number })?.call === id),
      );
      expect(log.approvals.has(id)).toBe(last?.type === "approval.requested");
      if (log.call(id)) expect(typeof read(log.call(id)!).subject).toBe("string");
    }
  };
  fc.assert(fc.property(events, waits), { seed: 2 });
});

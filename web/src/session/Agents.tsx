// A turn on a timeline: the session's own requests and calls, and the tree of agents that worked for it.

import type { protocol } from "hames";
import { Bot, Square } from "lucide-react";
import type { ReactNode } from "react";
import { Link, useLocation } from "wouter";

import { duration, joined, several, short, spent, tokensOf } from "../format";
import { call } from "../server/connection";
import { Badge, Button, Empty, Select, useNow, type Tone } from "../ui/basics";
import { Body } from "../ui/Page";
import { Legend } from "../views/charts";
import type { Feed } from "./feed";
import type { Agent, Log, Turn } from "./log";

const KINDS = ["Model", "Agent at work", "Waiting", "Tools"] as const;
const TONES: Record<protocol.AgentState, Tone> = {
  working: "accent",
  waiting: "warning",
  done: "good",
  conflict: "error",
  failed: "error",
  stopped: "plain",
};
/** Spans closer together than this part of the turn are drawn as one. */
const FINEST = 1 / 1000;

interface Span {
  kind: (typeof KINDS)[number];
  start: number;
  end?: number;
  title: string;
  to?: string;
}

function ownSpans(log: Log, session: string): Span[] {
  const calls = log.entries.flatMap((entry) => (entry.kind === "call" ? [entry.call] : []));
  return [
    ...calls.flatMap(({ start, end, tool }): Span[] => (start ? [{ kind: "Tools", start, end, title: tool }] : [])),
    ...calls.flatMap(({ asked, answered, end }): Span[] =>
      asked ? [{ kind: "Waiting", start: asked, end: answered ?? end, title: "waiting for you" }] : [],
    ),
    ...log.steps.map(({ start, end, request }): Span => ({
      kind: "Model",
      start,
      end,
      title: `step ${request}`,
      to: `/s/${session}/steps/${request}`,
    })),
  ];
}

function spansOf({ states, latest }: Agent): Span[] {
  return states.flatMap(({ state, start }, at): Span[] => {
    const span = { start, end: states[at + 1]?.start, title: state, to: `/s/${latest.session}/steps` };
    return state === "working" || state === "waiting"
      ? [{ ...span, kind: state === "working" ? "Agent at work" : "Waiting" }]
      : [];
  });
}

/** Each agent after its parent, with its depth. */
function tree(agents: Agent[], parent: string, depth = 1): Array<[Agent, number]> {
  const children = agents.filter(({ latest }) => latest.parent === parent);
  return children.flatMap((agent) => [[agent, depth], ...tree(agents, agent.latest.session, depth + 1)]);
}

function Lane({
  spans,
  from,
  to,
  depth,
  children,
}: {
  spans: Span[];
  from: number;
  to: number;
  depth: number;
  children: ReactNode;
}) {
  const [, go] = useLocation();
  const length = Math.max(1, to - from);
  const drawn = [] as Array<Span & { end: number }>;
  for (const { end = to, ...span } of spans.filter(({ start }) => start >= from && start <= to)) {
    const last = drawn.at(-1);
    if (last?.kind === span.kind && span.start >= last.start && end - last.start < length * FINEST) last.end = end;
    else drawn.push({ ...span, end: Math.min(end, to) });
  }
  return (
    <li className="lane">
      <div className="who" style={{ paddingLeft: `${depth}em` }}>
        {children}
      </div>
      <div className="track" aria-hidden>
        {drawn.map(({ kind, start, end, title, to }, at) => (
          <span
            key={at}
            className={`series-${KINDS.indexOf(kind)} ${to ? "leads" : ""}`}
            style={{ left: `${(100 * (start - from)) / length}%`, width: `${(100 * (end - start)) / length}%` }}
            title={`${title}: ${duration(end - start)}`}
            onClick={() => to && go(to)}
          />
        ))}
      </div>
    </li>
  );
}

function Who({
  agent: { session, name, role, state, task, detail, steps, usage, spend },
}: {
  agent: protocol.AgentUpdated;
}) {
  return (
    <>
      <div className="row">
        <Link href={`/s/${session}`} className="clip strong">
          {name}
        </Link>
        <Badge tone={TONES[state]}>{state}</Badge>
        {(state === "working" || state === "waiting") && (
          <Button
            tone="quiet"
            icon={Square}
            label={`Stop ${name}`}
            onClick={() => call("turn/interrupt", { session })}
          />
        )}
      </div>
      <div className="clip" title={joined(task, detail)}>
        {task}
      </div>
      <div className="muted clip">
        <Link href={`/s/${session}/steps`}>{several(steps, "step")}</Link> ·{" "}
        {joined(role, `${short(tokensOf(usage))} tokens`, spent(spend))}
      </div>
    </>
  );
}

export function Agents({ feed: { log, session }, turn }: { feed: Feed; turn?: number }) {
  const [, go] = useLocation();
  const now = useNow(1000);
  const agents = [...log.agents.values()];
  const worksIn = ({ start, end = Infinity }: Turn, { states }: Agent) =>
    states.some((state) => state.start >= start && state.start <= end);
  const withAgents = () => log.turns.findLast((turn) => agents.some((agent) => worksIn(turn, agent)));
  const chosen = log.turns.find((each) => each.turn === turn) ?? log.open ?? withAgents() ?? log.turns.at(-1);
  if (!chosen) return <Empty icon={Bot} title="Nothing has run yet" />;
  const from = chosen.start;
  const to = chosen.end ?? Math.max(now, chosen.start);
  const lanes = tree(agents, session).filter(([agent]) => worksIn(chosen, agent));
  const options = log.turns
    .toReversed()
    .map(({ turn, prompt }) => [turn, `Turn ${turn}: ${prompt.slice(0, 60)}`] as const);
  return (
    <>
      <div className="toolbar row wrap spread">
        <Select
          label="Turn"
          value={chosen.turn}
          options={options}
          onChange={(turn) => go(`/s/${session}/agents/${turn}`)}
        />
        <Legend names={[...KINDS]} />
      </div>
      <Body>
        <ul className="card timeline" aria-label="Agents">
          <li className="lane axis muted" aria-hidden>
            <div />
            <div className="row spread">
              {[0, 0.5, 1].map((part) => (
                <span key={part}>{part ? duration((to - from) * part) : 0}</span>
              ))}
            </div>
          </li>
          <Lane spans={ownSpans(log, session)} from={from} to={to} depth={0}>
            <div className="strong">This session</div>
            <div className="muted">
              <Link href={`/s/${session}/steps`}>
                {several(log.steps.filter(({ turn }) => turn === chosen.turn).length, "step")}
              </Link>{" "}
              · {duration(to - from)}
            </div>
          </Lane>
          {lanes.map(([agent, depth]) => (
            <Lane key={agent.latest.session} spans={spansOf(agent)} from={from} to={to} depth={depth}>
              <Who agent={agent.latest} />
            </Lane>
          ))}
        </ul>
        {!lanes.length && (
          <p className="muted aside">
            No other agent worked in this turn. Ask for some, as in “have three agents each look into one of these”.
          </p>
        )}
      </Body>
    </>
  );
}

// Whether the log holds, and each call with who allowed it.

import type { protocol } from "hames";
import { ShieldAlert, ShieldCheck, ShieldEllipsis } from "lucide-react";
import { Link } from "wouter";

import { moment, visible } from "../format";
import { useCall } from "../server/queries";
import { Badge, Loaded, Notice, Table } from "../ui/basics";
import { Body } from "../ui/Page";
import { OUTCOMES } from "./Entry";
import type { Feed } from "./feed";

const INTEGRITY = {
  verified: ["good", ShieldCheck, "The log is verified"],
  unsigned: ["plain", ShieldEllipsis, "The log’s end is not signed yet"],
  broken: ["error", ShieldAlert, "The log does not verify"],
} as const;

function Touched({ call: { effects, network } }: { call: protocol.AuditedCall }) {
  const lists = {
    reads: effects.reads,
    writes: effects.writes,
    runs: effects.runs,
    with: effects.grants,
    reaches: network,
  };
  return Object.entries(lists).flatMap(([verb, things = []]) =>
    things.map((thing, at) => (
      <div key={verb + at}>
        <span className="muted">{verb}</span> <code>{visible(thing)}</code>
      </div>
    )),
  );
}

export function Audit({ feed: { log, session } }: { feed: Feed }) {
  // While a turn runs, checking the whole log after each event would be too much.
  const query = useCall("session/audit", { session }, { version: log.open?.turn ?? -log.seq, keepPreviousData: true });
  return (
    <Body>
      <Loaded query={query}>
        {({ integrity, finding, calls }) => {
          const [tone, Icon, title] = INTEGRITY[integrity];
          return (
            <>
              <Notice tone={tone}>
                <Icon />
                <div>
                  <h2>{title}</h2>
                  <p className="as-typed">{finding}</p>
                </div>
              </Notice>
              {calls.length > 0 && (
                <Table
                  label="Calls"
                  head={["Call", "Outcome", "Allowed by", "Touched", "Time", "Agent’s key"]}
                  rows={calls.toReversed()}
                  cells={(call) => {
                    const [tone, outcome] = call.status ? OUTCOMES[call.status] : ["plain" as const, "Open"];
                    return [
                      <Link href={`/s/${session}/chat/${call.seq}`}>{call.tool}</Link>,
                      <Badge tone={tone}>{outcome}</Badge>,
                      call.allowed_by,
                      <Touched call={call} />,
                      moment(call.time),
                      <code title={call.agent}>{call.agent.slice(0, 8)}</code>,
                    ];
                  }}
                />
              )}
            </>
          );
        }}
      </Loaded>
    </Body>
  );
}

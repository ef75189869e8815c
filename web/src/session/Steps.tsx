// Each request of a session: its tokens, its use of the cache, and its exact body.

import { ArrowLeft, Download, Footprints } from "lucide-react";
import { useEffect, useMemo, useRef, useState } from "react";
import { VList, type VListHandle } from "virtua";
import { Link } from "wouter";

import { dollars, duration, exact, inputOf, joined, moment, percent, several, short, visible } from "../format";
import { useCall } from "../server/queries";
import { Badge, Button, Empty, Figures, Loaded, More, Notice, Segments } from "../ui/basics";
import { Code } from "../ui/Code";
import { Body } from "../ui/Page";
import type { Feed } from "./feed";
import type { Step } from "./log";

const MOST_SHOWN = 200_000;

/** What a message or a tool is, by the fields that the APIs have for that. */
function gistOf(value: object): string {
  const { role, type, name, function: called, content } = value as Record<string, unknown>;
  const named = [role, type, name, (called as { name?: unknown } | undefined)?.name, content].filter(
    (word) => typeof word === "string",
  );
  return Array.isArray(value) ? several(value.length, "item") : named.map((word) => word.slice(0, 100)).join(" · ");
}

function Node({ name, value }: { name: string; value: unknown }) {
  const [isOpen, setOpen] = useState(false);
  const [shown, setShown] = useState(100);
  const isLong = typeof value === "string" && (value.length > 100 || value.includes("\n"));
  if (!isLong && (!value || typeof value !== "object")) {
    return (
      <div className="leaf">
        <span className="hljs-attr">{name}</span> {visible(JSON.stringify(value))}
      </div>
    );
  }
  const children = isLong ? [] : Object.entries(value);
  return (
    <details onToggle={(event) => (event.stopPropagation(), setOpen(event.currentTarget.open))}>
      <summary className="clip">
        <span className="hljs-attr">{name}</span>{" "}
        <span className="muted">{isLong ? value.slice(0, 100) : gistOf(value as object)}</span>
      </summary>
      {isOpen && isLong && <p className="as-typed">{visible(value.slice(0, MOST_SHOWN))}</p>}
      {isOpen && children.slice(0, shown).map(([name, value]) => <Node key={name} name={name} value={value} />)}
      {isOpen && <More left={children.length - shown} onClick={() => setShown(shown * 4)} />}
    </details>
  );
}

function RequestBody({ body, name }: { body: string; name: string }) {
  const [form, setForm] = useState("outline");
  const fields = useMemo(() => Object.entries(JSON.parse(body) as object), [body]);
  const download = () => {
    const href = URL.createObjectURL(new Blob([body], { type: "application/json" }));
    Object.assign(document.createElement("a"), { href, download: name }).click();
    URL.revokeObjectURL(href);
  };
  return (
    <section className="card panel">
      <header>
        <h2 className="grow">The request</h2>
        <Segments
          label="Form"
          value={form}
          options={[
            ["outline", "Outline"],
            ["exact", "Exact"],
          ]}
          onChange={setForm}
        />
        <Button tone="quiet" icon={Download} label="Download the request" onClick={download} />
      </header>
      {form === "exact" && body.length > MOST_SHOWN && <Notice>This is its start. The download has all of it.</Notice>}
      {form === "exact" ? (
        <Code text={body.slice(0, MOST_SHOWN)} />
      ) : (
        <div className="outline">
          {fields.map(([name, value]) => (
            <Node key={name} name={name} value={value} />
          ))}
        </div>
      )}
    </section>
  );
}

function Inspector({
  session,
  step: { request, usage, cost, start, end, model, role, error },
}: {
  session: string;
  step: Step;
}) {
  const query = useCall(
    "session/request",
    { session, request },
    { revalidateOnFocus: false, revalidateIfStale: false },
  );
  return (
    <Body>
      <div className="row">
        <Link href={`/s/${session}/steps`} className="button quiet square back" aria-label="All steps">
          <ArrowLeft />
        </Link>
        <div className="grow">
          <h2>Step {request}</h2>
          <p className="muted">{joined(model, role, moment(start), end && duration(end - start))}</p>
        </div>
      </div>
      {error && <Notice tone="warning">{error}</Notice>}
      {usage && (
        <Figures
          figures={[
            ["Input", exact(inputOf(usage)), usage.estimated ? "estimated" : `${exact(usage.input)} not cached`],
            [
              "From the cache",
              percent(usage.cache_read, inputOf(usage)),
              `${exact(usage.cache_read)} read, ${exact(usage.cache_write)} written`,
            ],
            ["Output", exact(usage.output), `${exact(usage.reasoning)} reasoning`],
            ["Cost", dollars(cost == null ? cost : cost / 1e9)],
          ]}
        />
      )}
      <Loaded query={query}>{(body) => <RequestBody body={body} name={`${session}-${request}.json`} />}</Loaded>
    </Body>
  );
}

export function Steps({ feed: { log, session }, request }: { feed: Feed; request?: number }) {
  const steps = log.steps.toReversed();
  const list = useRef<VListHandle>(null);
  const [latest] = useState(steps[0]?.request);
  const at = Math.max(
    0,
    steps.findIndex((step) => step.request === (request ?? latest)),
  );
  useEffect(() => void list.current?.scrollToIndex(at, { align: "nearest" }), [at, list]);
  const chosen = steps[at];
  if (!chosen) return <Empty icon={Footprints} title="No request has been sent yet" />;
  return (
    <div className={`steps ${request ? "chosen" : ""}`}>
      <VList ref={list} className="all" data={steps} role="navigation" aria-label="Steps">
        {({ request, role, gist, usage, error }) => (
          <Link
            key={request}
            href={`/s/${session}/steps/${request}`}
            className="step"
            aria-current={request === chosen.request ? "true" : undefined}
          >
            <div className="row">
              <span className="strong">{request}</span>
              {role && <Badge>{role}</Badge>}
              {error && <Badge tone="error">Failed</Badge>}
              <span className="clip">{gist}</span>
            </div>
            <div className="muted">
              {usage
                ? `${short(inputOf(usage))} in · ${short(usage.output)} out · ${percent(usage.cache_read, inputOf(usage))} cached`
                : "no tokens reported"}
            </div>
          </Link>
        )}
      </VList>
      <Inspector key={chosen.request} session={session} step={chosen} />
    </div>
  );
}

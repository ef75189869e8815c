// One session: its header, and one of its views.

import { GitFork, Trash2 } from "lucide-react";
import { useContext, useState } from "react";
import { Link, useLocation } from "wouter";

import { dollars, joined, lastName, short, tokensOf } from "../format";
import { call } from "../server/connection";
import { refresh } from "../server/queries";
import { Sessions } from "../server/sessions";
import { store } from "../store";
import { Badge, Button, Dialog, Loaded, Notice } from "../ui/basics";
import { Header } from "../ui/Page";
import { Agents } from "./Agents";
import { Audit } from "./Audit";
import { Changes } from "./Changes";
import { Chat } from "./Chat";
import { useFeed, type Feed } from "./feed";
import { SessionParts } from "./SessionParts";
import { Steps } from "./Steps";

const TABS = { chat: "Chat", changes: "Changes", agents: "Agents", steps: "Steps", audit: "Audit", parts: "Parts" };
const ISOLATION: Record<string, string> = { sandbox: "sandboxed", remote: "remote", none: "no sandbox" };

/** Side requests and agents count too. */
function used({ log, status }: Feed): string {
  const agents = [...log.agents.values()].map(({ latest: { usage, spend } }) => ({
    usage,
    cost: spend.unpriced ? null : spend.nanos,
  }));
  const all = [...log.steps, ...agents].filter(({ usage }) => usage);
  const tokens = all.reduce((sum, { usage }) => sum + tokensOf(usage!), 0);
  const money = all.every(({ cost }) => cost != null) && dollars(all.reduce((sum, { cost }) => sum + cost!, 0) / 1e9);
  const cap = money && status?.budget.nanos ? ` of ${dollars(status.budget.nanos / 1e9)}` : "";
  return joined(tokens && `${short(tokens)} tokens`, tokens && money && money + cap);
}

function Actions({ session }: { session: string }) {
  const [, go] = useLocation();
  const [isAsking, setAsking] = useState(false);
  const leave = (to: string) => (void refresh("session/list"), go(to));
  const remove = async () => {
    await call("session/delete", { session });
    for (const kept of ["draft", "pictures", "comments"]) store(`${kept}:${session}`, undefined);
    leave("/");
  };
  return (
    <>
      <Button
        tone="quiet"
        icon={GitFork}
        label="Fork the session"
        onClick={() => call("session/fork", { session }).then((fork) => leave(`/s/${fork}`))}
      />
      <Button tone="quiet" icon={Trash2} label="Delete the session" onClick={() => setAsking(true)} />
      {isAsking && (
        <Dialog title="Delete this session?" onClose={() => setAsking(false)}>
          <p>
            Its work stops, and its log, costs and checkpoints are gone for good. The project’s files stay as they are.
          </p>
          <footer>
            <Button tone="danger" onClick={remove}>
              Delete
            </Button>
          </footer>
        </Dialog>
      )}
    </>
  );
}

function View({ feed, tab, at }: { feed: Feed; tab: string; at?: number }) {
  if (tab === "changes") return <Changes feed={feed} turn={at} />;
  if (tab === "agents") return <Agents feed={feed} turn={at} />;
  if (tab === "steps") return <Steps feed={feed} request={at} />;
  if (tab === "audit") return <Audit feed={feed} />;
  return tab === "parts" ? <SessionParts feed={feed} /> : <Chat feed={feed} seq={at} />;
}

export function Session({ id, tab = "chat", at }: { id: string; tab?: string; at?: string }) {
  const feed = useFeed(id);
  const sessions = useContext(Sessions);
  const { log, status, root } = feed;
  const title = sessions?.find(({ session }) => session === id)?.title || log.turns[0]?.prompt || "Session";
  const role = root && `agent: ${log.header?.labels?.["agent-role"]}`;
  const state = log.approvals.size
    ? "Waits for you"
    : log.open && !feed.elsewhere && status?.activity !== "idle" && "Working";
  return (
    <>
      <Header
        title={title}
        about={joined(
          role || (log.header?.parent && "a fork"),
          lastName(log.folder),
          status?.branch,
          status && ISOLATION[status.isolation],
          used(feed),
        )}
      >
        <span role="status" className="state">
          {state && <Badge tone={log.approvals.size ? "warning" : "accent"}>{state}</Badge>}
        </span>
        {log.header && !root && <Actions session={id} />}
      </Header>
      <nav className="tabs" aria-label="Session">
        {Object.entries(TABS).map(([name, label]) => (
          <Link key={name} href={`/s/${id}/${name}`} aria-current={name === tab ? "page" : undefined}>
            {label}
          </Link>
        ))}
      </nav>
      {feed.error && <Notice tone="error">{feed.error}</Notice>}
      {(!feed.error || log.header) && (
        <Loaded query={{ data: feed.loaded || undefined }}>
          {() => <View feed={feed} tab={tab} at={at && /^\d+$/.test(at) ? +at : undefined} />}
        </Loaded>
      )}
    </>
  );
}

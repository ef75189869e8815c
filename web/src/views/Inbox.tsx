// Everything that waits for a person, in any session.

import type { protocol } from "hames";
import { CheckCheck } from "lucide-react";
import { useContext } from "react";
import useSWR from "swr";
import { Link } from "wouter";

import { age, lastName } from "../format";
import { call } from "../server/connection";
import { Sessions, titleOf } from "../server/sessions";
import { Approvals } from "../session/Approval";
import { act } from "../session/feed";
import { Log } from "../session/log";
import { Empty, Loaded, useNow } from "../ui/basics";
import { Body, Header } from "../ui/Page";

/** Reads as little of the log's end as holds the questions and their calls. That opens and locks nothing. */
async function endOf({ session, events }: protocol.SessionSummary): Promise<Log> {
  for (let reach = 500; ; reach *= 20) {
    const log = new Log(Math.max(0, events - reach));
    for (let page; (page = await call("session/events", { session, after: log.seq })).length;) {
      for (const event of page) log.add(event);
    }
    const asked = [...log.approvals.keys()];
    if (reach >= events || (asked.length && asked.every((id) => log.call(id)))) return log;
  }
}

function Waiting({ summary, layout }: { summary: protocol.SessionSummary; layout: string }) {
  const { session, folder, events, updated } = summary;
  const query = useSWR(["end", session, events], () => endOf(summary), { keepPreviousData: true });
  const now = useNow(30_000);
  const answer = (call: number, answer: protocol.Verdict) => act("approval/answer", { session, call, answer });
  return (
    <article className="waiting">
      <div className="row">
        <Link href={`/s/${session}`} className="clip strong">
          {titleOf(summary)}
        </Link>
        <span className="muted clip aside">
          {lastName(folder)} · {age(updated, now)}
        </span>
      </div>
      <Loaded query={query}>
        {(log) => <Approvals log={log} folder={folder} layout={layout} onAnswer={answer} />}
      </Loaded>
    </article>
  );
}

export function Inbox() {
  const sessions = useContext(Sessions);
  // The oldest first, so that a new one does not move the buttons under the pointer.
  const waiting = sessions?.filter(({ activity }) => activity === "waiting").toReversed();
  return (
    <>
      <Header title="Inbox" about="Approvals, plans and questions from every session" />
      <Body narrow>
        {waiting?.map((summary, at) => (
          <Waiting key={summary.session} summary={summary} layout={`${at} ${waiting[at - 1]?.session}`} />
        ))}
        {waiting?.length === 0 && (
          <Empty icon={CheckCheck} title="Nothing waits for you">
            When an agent needs an answer, here or in a terminal, it shows up on this page.
          </Empty>
        )}
      </Body>
    </>
  );
}

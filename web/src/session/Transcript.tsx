// The conversation. Only the rows in view are in the page, and it follows the end until the person scrolls away.

import { ArrowDown } from "lucide-react";
import { useLayoutEffect, useMemo, useRef, useState } from "react";
import { Virtualizer, type VirtualizerHandle } from "virtua";

import { duration } from "../format";
import { Button, Contained, Spinner, useNow } from "../ui/basics";
import { GrowingMarkdown } from "../ui/Markdown";
import { Around, EntryRow } from "./Entry";
import type { Feed } from "./feed";
import type { Log } from "./log";

/** How near the end still counts as at it. */
const SLACK = 40;

function Working({ log: { draft, open, approvals }, isRunning }: { log: Log; isRunning: boolean }) {
  const now = useNow(1000);
  if (!open || !isRunning || approvals.size) return null;
  return (
    <>
      {draft?.text && <GrowingMarkdown text={draft.whole ? draft.text : `… ${draft.text}`} />}
      {draft?.reasoning && !draft.text && <p className="muted as-typed">{draft.reasoning.slice(-400)}</p>}
      <p className="muted row working">
        <Spinner /> {draft?.text ? "Writing" : draft ? "Thinking" : "Working"}
        {now - open.start > 10_000 && ` · ${duration(now - open.start)}`}
      </p>
    </>
  );
}

/** `seq` names an event to show in place of the end. */
export function Transcript({ feed, isRunning, seq }: { feed: Feed; isRunning: boolean; seq?: number }) {
  const { log, session } = feed;
  const list = useRef<VirtualizerHandle>(null);
  const box = useRef<HTMLDivElement>(null);
  const [follows, setFollows] = useState(!seq);
  const around = useMemo(() => ({ session, unfolded: new Map<number, boolean>() }), [session]);
  const found = useMemo(() => (seq ? log.placeOf(seq) : -1), [log, seq]);
  const toEnd = () => follows && list.current?.scrollToIndex(log.entries.length, { align: "end" });
  const look = () => {
    const { scrollHeight, scrollTop, clientHeight } = box.current!;
    if (scrollHeight - scrollTop - clientHeight < SLACK) setFollows(true);
  };
  useLayoutEffect(() => void toEnd());
  useLayoutEffect(() => void (found >= 0 && list.current?.scrollToIndex(found, { align: "center" })), [found, list]);
  const leave = () => setFollows(box.current!.scrollHeight <= box.current!.clientHeight);
  return (
    <div className="transcript">
      <div
        ref={box}
        className="scroll"
        role="region"
        aria-label="Transcript"
        tabIndex={0}
        onWheel={({ deltaY }) => deltaY < 0 && leave()}
        onKeyDown={({ key }) => ["ArrowUp", "PageUp", "Home"].includes(key) && leave()}
        onPointerDown={leave}
        onPointerUp={look}
      >
        <Around value={around}>
          <Virtualizer
            ref={list}
            data={[...log.entries, undefined]}
            bufferSize={300}
            onScrollEnd={look}
            onResize={toEnd}
          >
            {(entry, place) => (
              <div key={place} className={`entry of-${entry?.kind ?? "now"} ${place === found ? "found" : ""}`}>
                <Contained instead={<p className="muted">This entry cannot be shown.</p>}>
                  {entry ? <EntryRow place={place} entry={entry} /> : <Working log={log} isRunning={isRunning} />}
                </Contained>
              </div>
            )}
          </Virtualizer>
        </Around>
      </div>
      {!follows && (
        <Button className="to-end" icon={ArrowDown} label="Go to the end" onClick={() => setFollows(true)} />
      )}
    </div>
  );
}

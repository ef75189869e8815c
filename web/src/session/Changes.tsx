// The review of a turn's changes: its diff, comments that go back to the agent, a verdict, and undo.

import type { protocol } from "hames";
import { FileDiff, Redo2, ThumbsDown, ThumbsUp, Undo2 } from "lucide-react";
import { useMemo, useState } from "react";
import { useLocation } from "wouter";

import { call } from "../server/connection";
import { useCall } from "../server/queries";
import { Badge, Button, Empty, Loaded, More, Notice, Select } from "../ui/basics";
import { Counts, Diff, filesOf, type FileChange } from "../ui/Diff";
import { Body } from "../ui/Page";
import { useReview, type Review } from "./Comments";
import type { Feed } from "./feed";
import { Restore } from "./Restore";

/** In a larger change, the later files start folded. */
const UNFOLDED_LINES = 600;
const UNDONE = { whole: "Undone", part: "Undone in part" };

function File({
  file,
  atFirst,
  isDoubtful,
  review,
}: {
  file: FileChange;
  atFirst: boolean;
  isDoubtful: boolean;
  review: Review;
}) {
  const [isOpen, setOpen] = useState(atFirst);
  return (
    <details className="card file" open={isOpen} onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary className="row">
        <code className="clip strong">{file.path}</code>
        {file.state !== "changed" && <Badge tone={file.state === "added" ? "good" : "error"}>{file.state}</Badge>}
        {file.kind && <Badge>{file.kind}</Badge>}
        {isDoubtful && <Badge tone="warning">may be your change</Badge>}
        <span className="grow" />
        <Counts added={file.added} removed={file.removed} />
      </summary>
      {isOpen && !file.lines.length && <p className="muted">No lines to show.</p>}
      {isOpen && (
        <Diff
          file={file}
          onComment={(line) => review.begin(file.path, line)}
          below={(line) => review.below(file.path, line)}
        />
      )}
    </details>
  );
}

function Files({ diff, review }: { diff: string; review: Review }) {
  const files = useMemo(() => filesOf(diff), [diff]);
  const [shown, setShown] = useState(100);
  const gaps = diff.match(/(?<=^# not shown: ).*/gm) ?? [];
  const doubtful = diff.match(/(?<=^# this change may be yours\ndiff --git ).*/gm) ?? ([] as string[]);
  if (!files.length && !gaps.length) return <Empty icon={FileDiff} title="No changes to review" />;
  let lines = 0;
  return (
    <>
      {gaps.length > 0 && (
        <Notice tone="warning">
          Not shown: {gaps.slice(0, 20).join("; ")}
          {gaps.length > 20 && " and more"}
        </Notice>
      )}
      {files.slice(0, shown).map((file, at) => (
        <File
          key={`${at} ${file.path}`}
          file={file}
          atFirst={(lines += file.lines.length) < UNFOLDED_LINES || !at}
          isDoubtful={doubtful.includes(`a/${file.path} b/${file.path}`)}
          review={review}
        />
      ))}
      <More left={files.length - shown} onClick={() => setShown(shown * 4)} />
    </>
  );
}

/** `turn` 0 is all turns. Without it, the last that changed files is shown. */
export function Changes({ feed, turn }: { feed: Feed; turn?: number }) {
  const { log, session } = feed;
  const [, go] = useLocation();
  const [way, setWay] = useState<protocol.Way>();
  const review = useReview(feed);
  const turns = log.turns.filter(({ ended }) => !ended || ended.changed?.paths.length || ended.changed?.partial);
  const chosen = turn === undefined ? turns.at(-1) : log.turns.find((each) => each.turn === turn);
  const query = useCall(
    "session/diff",
    { session, turn: chosen?.turn },
    { version: log.changes, keepPreviousData: true },
  );
  const options = turns
    .toReversed()
    .map(
      ({ turn, prompt, undone }) =>
        [turn, `Turn ${turn}${undone ? ` (${UNDONE[undone].toLowerCase()})` : ""}: ${prompt.slice(0, 60)}`] as const,
    );
  const isLast = !chosen || chosen === turns.findLast(({ undone }) => undone !== "whole");
  const judge = (accepted: boolean) => call("turn/judge", { session, turn: chosen!.turn, accepted });
  return (
    <>
      <div className="toolbar row wrap">
        <Select
          label="Turn"
          value={chosen?.turn ?? 0}
          options={[[0, "All turns"], ...options]}
          onChange={(turn) => go(`/s/${session}/changes/${turn}`)}
        />
        {chosen?.undone && <Badge tone="warning">{UNDONE[chosen.undone]}</Badge>}
        <div className="row end">
          {chosen?.ended && (
            <>
              <Button
                icon={ThumbsUp}
                label="Accept"
                title="Count this turn as a success in the cost report"
                aria-pressed={chosen.accepted === true}
                onClick={() => judge(true)}
              />
              <Button
                icon={ThumbsDown}
                label="Reject"
                title="Count this turn as a failure in the cost report. It undoes nothing"
                aria-pressed={chosen.accepted === false}
                onClick={() => judge(false)}
              />
            </>
          )}
          {turns.some(({ undone }) => undone) && (
            <Button icon={Redo2} disabled={!!log.open} onClick={() => setWay({ type: "redo" })}>
              Redo
            </Button>
          )}
          {chosen?.undone !== "whole" && turns.some(({ undone }) => undone !== "whole") && (
            <Button
              icon={Undo2}
              disabled={!!log.open}
              onClick={() =>
                setWay(
                  isLast ? { type: "undo" } : { type: "rewind", turn: chosen.turn, files: true, conversation: false },
                )
              }
            >
              {isLast ? "Undo" : "Undo from here"}
            </Button>
          )}
        </div>
      </div>
      <Body>
        <Loaded query={query}>{(diff) => <Files key={chosen?.turn} diff={diff} review={review} />}</Loaded>
      </Body>
      {review.bar}
      {way && <Restore session={session} way={way} onClose={() => setWay(undefined)} />}
    </>
  );
}

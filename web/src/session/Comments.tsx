// Comments on the lines of a diff. They survive a reload, and go to the agent as one message.

import { Send, Trash2 } from "lucide-react";
import { useState, type ReactNode } from "react";
import { useLocation } from "wouter";

import { several } from "../format";
import { useStored } from "../store";
import { Button } from "../ui/basics";
import type { Line } from "../ui/Diff";
import type { Feed } from "./feed";
import { newKey } from "./message";

interface Comment {
  path: string;
  line: Line;
  text: string;
}

export interface Review {
  begin(path: string, line: Line): void;
  below(path: string, line: Line): ReactNode;
  bar: ReactNode;
}

const placeOf = (path: string, { after, before }: Line) =>
  after ? `${path}:${after}` : `${path}, removed line ${before}`;
const idOf = (path: string, line: Line) => `${placeOf(path, line)} ${line.text}`;

export function useReview(feed: Feed): Review {
  const [kept, keep] = useStored(`comments:${feed.session}`, { comments: [] as Comment[], key: "" });
  const { comments, key } = kept;
  const [, go] = useLocation();
  const [focused, setFocused] = useState("");
  const change = (comments: Comment[]) => keep({ comments, key: newKey() });
  const find = (path: string, line: Line) =>
    comments.findIndex((own) => own.path === path && idOf(path, own.line) === idOf(path, line));
  const written = comments.filter(({ text }) => text.trim());
  const send = async () => {
    const lines = written.map(
      ({ path, line, text }) => `${placeOf(path, line)}\n> ${line.text.trim().slice(0, 200)}\n${text.trim()}`,
    );
    await feed.act("turn/start", {
      text: ["Please address my comments on your changes.", ...lines].join("\n\n"),
      if_busy: "follow_up",
      key,
    });
    keep(undefined);
    go(`/s/${feed.session}`);
  };
  return {
    begin(path, line) {
      setFocused(idOf(path, line));
      if (find(path, line) < 0) change([...comments, { path, line, text: "" }]);
    },
    below(path, line) {
      const at = find(path, line);
      if (at < 0) return null;
      return (
        <div className="comment row">
          <textarea
            aria-label={`Comment on ${placeOf(path, line)}`}
            autoFocus={focused === idOf(path, line)}
            className="grow"
            placeholder="What should change here?"
            value={comments[at]!.text}
            onChange={(event) => change(comments.with(at, { path, line, text: event.target.value }))}
          />
          <Button
            tone="quiet"
            icon={Trash2}
            label="Remove the comment"
            onClick={() => change(comments.toSpliced(at, 1))}
          />
        </div>
      );
    },
    bar: written.length > 0 && (
      <div className="toolbar below row">
        <span className="muted clip grow">{written.map(({ path, line }) => placeOf(path, line)).join(" · ")}</span>
        <Button tone="quiet" onClick={() => keep(undefined)}>
          Discard
        </Button>
        <Button tone="primary" icon={Send} onClick={send}>
          Send {several(written.length, "comment")}
        </Button>
      </div>
    ),
  };
}

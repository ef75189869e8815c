// The lines of one file's change.

import { Plus } from "lucide-react";
import parse from "parse-diff";
import { Fragment, useState, type KeyboardEvent, type ReactNode } from "react";

import { More } from "./basics";
import { Coloured } from "./Code";

export interface Line {
  kind: "add" | "del" | "normal" | "gap";
  text: string;
  before?: number;
  after?: number;
}

export interface FileChange {
  path: string;
  state: "added" | "removed" | "changed";
  /** What its lines do not show. */
  kind?: string;
  added: number;
  removed: number;
  lines: Line[];
}

function lineOf(change: parse.Change, hidesEnds: boolean): Line {
  const text = hidesEnds ? change.content.slice(1).replace(/\r$/, "") : change.content.slice(1);
  if (change.content.startsWith("\\")) return { kind: "gap", text };
  if (change.type === "normal") return { kind: "normal", text, before: change.ln1, after: change.ln2 };
  return { kind: change.type, text, [change.type === "add" ? "after" : "before"]: change.ln };
}

function kindOf({ oldMode, newMode }: parse.File, isBinary: boolean): string | undefined {
  if ((newMode ?? oldMode) === "120000") return "link";
  if (newMode === "100755" && oldMode !== newMode) return "made executable";
  if (oldMode === "100755" && newMode === "100644") return "no longer executable";
  return isBinary ? "binary" : undefined;
}

export function filesOf(diff: string): FileChange[] {
  const binaries = diff.match(/^Binary files .* differ$/gm) ?? [];
  return parse(diff).map((file) => {
    const { from, to, additions, deletions, chunks } = file;
    const path = (to === "/dev/null" ? from : to) ?? "";
    // A backslash marks the line before it as one without an end.
    const lines = chunks.flatMap(({ changes }) =>
      changes.filter((_, at) => ![at, at + 1].some((near) => changes[near]?.content.startsWith("\\"))),
    );
    // Line ends are spelled out only where they differ.
    const hidesEnds = lines.every(({ content }) => content.endsWith("\r"));
    return {
      path,
      state: from === "/dev/null" ? "added" : to === "/dev/null" ? "removed" : "changed",
      kind: kindOf(file, !chunks.length && binaries.some((line) => line.includes(`/${path} `))),
      added: additions,
      removed: deletions,
      lines: chunks.flatMap(({ changes }, at): Line[] => [
        ...(at ? [{ kind: "gap" as const, text: "⋯" }] : []),
        ...changes.map((change) => lineOf(change, hidesEnds)),
      ]),
    };
  });
}

export const Counts = ({ added, removed }: { added: number; removed: number }) => (
  <span className="counts">
    <span className="added">+{added}</span> <span className="removed">−{removed}</span>
  </span>
);

interface Props {
  file: FileChange;
  /** Where the lines stand in the file is unknown. */
  unnumbered?: boolean;
  onComment?: (line: Line) => void;
  below?: (line: Line) => ReactNode;
}

/** A file is one stop for the tab key, and the arrows go from line to line. */
function step(event: KeyboardEvent<HTMLElement>) {
  const buttons = [...event.currentTarget.querySelectorAll<HTMLElement>(".remark")];
  const at = buttons.indexOf(event.target as HTMLElement);
  const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (at < 0 || !by) return;
  event.preventDefault();
  buttons[at + by]?.focus();
}

const MARKS = { add: "+", del: "−", normal: " ", gap: " " };

export function Diff({ file, unnumbered, onComment, below }: Props) {
  const [shown, setShown] = useState(300);
  const language = file.path.split(".").at(-1);
  return (
    <div className="diff" onKeyDown={step}>
      {file.lines.slice(0, shown).map((line, at) => (
        <Fragment key={at}>
          <div className={`line ${line.kind}`}>
            {!unnumbered && <span className="number">{line.after ?? line.before}</span>}
            {onComment && line.kind !== "gap" && (
              <button
                type="button"
                className="remark"
                tabIndex={at ? -1 : 0}
                aria-label={`Comment on ${line.after ? "line" : "removed line"} ${line.after ?? line.before}`}
                onClick={() => onComment(line)}
              >
                <Plus />
              </button>
            )}
            <span className="mark">{MARKS[line.kind]}</span>
            <code>
              <Coloured text={line.text} language={line.kind === "gap" ? undefined : language} />
            </code>
          </div>
          {below?.(line)}
        </Fragment>
      ))}
      <More left={file.lines.length - shown} onClick={() => setShown(shown * 4)} />
    </div>
  );
}

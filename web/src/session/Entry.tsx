// One row of the transcript.

import type { protocol } from "hames";
import * as icons from "lucide-react";
import { createContext, memo, useContext, useState, type ReactNode } from "react";
import { Link } from "wouter";

import { duration, joined, several, short, spent, tokensOf, visible } from "../format";
import { useCall } from "../server/queries";
import { Badge, Notice, Spinner, type Tone } from "../ui/basics";
import { Terminal } from "../ui/Code";
import { Counts, Diff, filesOf } from "../ui/Diff";
import { Markdown } from "../ui/Markdown";
import { Arguments } from "./Approval";
import { read, type Call } from "./call";
import { textOf, type Entry, type Todo } from "./log";

/** Rows leave the page as it scrolls, so what the person has unfolded is kept above them. */
export const Around = createContext({ session: "", unfolded: new Map<number, boolean>() });

const ICONS: Record<string, icons.LucideIcon> = {
  shell: icons.SquareTerminal,
  read: icons.FileText,
  write: icons.FilePlus2,
  edit: icons.FilePen,
  apply_patch: icons.FilePen,
  grep: icons.Search,
  glob: icons.Search,
  web_fetch: icons.Globe,
  web_search: icons.Globe,
  agent: icons.Bot,
  ask_user: icons.MessageCircleQuestion,
  exit_plan: icons.ClipboardList,
};

export const OUTCOMES: Record<protocol.CallStatus, [Tone, string]> = {
  ok: ["good", "Done"],
  error: ["error", "Failed"],
  denied: ["warning", "Denied"],
  cancelled: ["plain", "Cancelled"],
  not_started: ["plain", "Not started"],
  outcome_unknown: ["error", "Outcome unknown"],
};

function Picture({ image: { blob, media_type, name } }: { image: protocol.Image }) {
  const { session } = useContext(Around);
  const { data, error } = useCall(
    "session/blob",
    { session, blob },
    { revalidateOnFocus: false, revalidateIfStale: false },
  );
  if (error)
    return (
      <p className="muted">
        {name} cannot be shown: {error.message}
      </p>
    );
  return <div className="picture">{data && <img src={`data:${media_type};base64,${data}`} alt={name} />}</div>;
}

function Fold(props: { place: number; atFirst?: boolean; head: ReactNode; children: () => ReactNode }) {
  const { place, atFirst = false, head, children } = props;
  const { unfolded } = useContext(Around);
  const [chosen, setChosen] = useState(unfolded.get(place));
  const isOpen = chosen ?? atFirst;
  return (
    <div className="fold">
      <button
        type="button"
        className="head"
        aria-expanded={isOpen}
        onClick={() => (unfolded.set(place, !isOpen), setChosen(!isOpen))}
      >
        {head}
        <icons.ChevronRight className="chevron" />
      </button>
      {isOpen && <div className="inside">{children()}</div>}
    </div>
  );
}

function CallRow({ place, call }: { place: number; call: Call }) {
  const { status, start, end, output, images = [] } = call;
  const reading = read(call);
  const files = filesOf(call.diff ?? "");
  const isWaiting = !status && !!call.asked && !call.answered;
  const isRunning = !status && !!start && !isWaiting;
  const Icon = isRunning ? Spinner : (Object.hasOwn(ICONS, reading.tool) && ICONS[reading.tool]) || icons.Wrench;
  if (call.relayed && status) return <p className="muted aside">{output}</p>;
  const added = files.reduce((sum, file) => sum + file.added, 0);
  const removed = files.reduce((sum, file) => sum + file.removed, 0);
  const head = (
    <>
      <Icon />
      <span className="verb">{reading.verb}</span>
      <code className="clip">{visible(reading.subject.slice(0, 300)).replaceAll("\n", " ⏎ ")}</code>
      {files.length > 0 && <Counts added={added} removed={removed} />}
      {isWaiting && <Badge tone="warning">Waits for you</Badge>}
      {status && status !== "ok" && <Badge tone={OUTCOMES[status][0]}>{OUTCOMES[status][1]}</Badge>}
      {start && end && end - start >= 1000 && <span className="muted">{duration(end - start)}</span>}
    </>
  );
  const isTelling = reading.tool === "shell" || reading.tool === "ask_user" || status === "outcome_unknown";
  const isPlain =
    reading.tool === "shell" ? reading.subject.length < 50 && !reading.subject.includes("\n") : reading.tool === "read";
  return (
    <div className={call.nested ? "nested" : undefined}>
      <Fold
        place={place}
        head={head}
        atFirst={(isTelling && !!output) || images.length > 0 || (files.length > 0 && added + removed <= 30)}
      >
        {() => (
          <>
            {files.length
              ? files.map((file, at) => <Diff key={at} file={file} />)
              : !(isPlain && output) && <Arguments reading={reading} />}
            {output && !images.length && (!files.length || output.trim().includes("\n")) && (
              <Terminal text={output} running={isRunning} />
            )}
            {images.map((image) => (
              <Picture key={image.blob} image={image} />
            ))}
          </>
        )}
      </Fold>
    </div>
  );
}

const MARKS = { pending: icons.Circle, in_progress: icons.CircleDot, done: icons.CircleCheck };

export const Todos = ({ todos }: { todos: Todo[] }) => (
  <ul className="todos">
    {todos.map(({ text, status }, at) => {
      const Mark = MARKS[status] ?? icons.Circle;
      return (
        <li key={at} className={status}>
          <Mark role="img" aria-label={status.replace("_", " ")} /> {text}
        </li>
      );
    })}
  </ul>
);

function Ended({ ended: { turn, usage, spend, changed, lines }, took }: { ended: protocol.TurnEnded; took: number }) {
  const { session } = useContext(Around);
  return (
    <div className="ended row wrap">
      <span className="muted">
        {joined(`Turn ${turn}`, duration(took), `${short(tokensOf(usage))} tokens`, spent(spend))}
      </span>
      {!!changed?.paths.length && (
        <Link href={`/s/${session}/changes/${turn}`} className="button">
          <icons.FileDiff /> Review {several(changed.paths.length, "file")}{" "}
          {lines && <Counts added={lines[0]} removed={lines[1]} />}
        </Link>
      )}
    </div>
  );
}

export const EntryRow = memo(function EntryRow({ place, entry }: { place: number; entry: Entry }) {
  switch (entry.kind) {
    case "said":
      return (
        <div className="said">
          <p className="as-typed">{textOf(entry.content)}</p>
          {entry.content.map((piece, at) => piece.type === "image" && <Picture key={at} image={piece} />)}
        </div>
      );
    case "reply":
      return <Markdown text={entry.text} />;
    case "call":
      return <CallRow place={place} call={entry.call} />;
    case "folded":
      return (
        <Fold
          place={place}
          head={
            <>
              <icons.Lightbulb /> <span className="clip">{entry.title}</span>
            </>
          }
        >
          {() => <p className="as-typed muted">{entry.text}</p>}
        </Fold>
      );
    case "note":
      return entry.tone === "plain" ? (
        <p className="muted aside">{entry.text}</p>
      ) : (
        <Notice tone={entry.tone}>{entry.text}</Notice>
      );
    case "todos":
      return (
        <Fold
          place={place}
          head={
            <>
              <icons.ListChecks /> <span className="verb">Planned</span>{" "}
              {entry.todos.filter(({ status }) => status === "done").length} of {entry.todos.length} done
            </>
          }
        >
          {() => <Todos todos={entry.todos} />}
        </Fold>
      );
    case "ended":
      return <Ended {...entry} />;
  }
});

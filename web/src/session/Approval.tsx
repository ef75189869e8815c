// A call that waits for a person: an approval, a plan or a question.

import type { protocol } from "hames";
import { ClipboardList, Hand, MessageCircleQuestion } from "lucide-react";
import { useEffect, useState } from "react";

import { visible } from "../format";
import { Button, moveFocusOn } from "../ui/basics";
import { Code } from "../ui/Code";
import { Diff, filesOf } from "../ui/Diff";
import { Markdown } from "../ui/Markdown";
import { report } from "../ui/toasts";
import { proposedChange, read, type Call, type Reading } from "./call";
import type { Log } from "./log";

type Answer = (answer: protocol.Verdict) => Promise<unknown>;

/** A click that comes sooner after a question has appeared or moved was meant for what stood there before. */
const GUARD_MS = 500;

/** All that a call was given, in the form that shows it best. */
export function Arguments({ reading }: { reading: Reading }) {
  const { tool, given, subject, text } = reading;
  const [file] = filesOf(proposedChange(reading) ?? "");
  const others = (...shown: string[]) => {
    const rest = Object.entries(given).filter(([name]) => !shown.includes(name));
    const lines = rest.map(([name, value]) => `${JSON.stringify(name)}: ${JSON.stringify(value, null, 2)}`);
    return rest.length > 0 && <Code text={lines.join("\n")} language="json" />;
  };
  if (tool === "exit_plan") return <Markdown text={text("plan")} />;
  if (tool === "apply_patch") return <Code text={text("input")} />;
  if (tool === "code") return <Code text={subject} language="js" />;
  if (tool !== "shell" && !file) return others();
  return (
    <>
      {file ? <Diff file={{ ...file, path: subject }} unnumbered /> : <Code text={subject} language="bash" />}
      {file ? others("path", "content", "old_string", "new_string") : others("command", "grants")}
    </>
  );
}

/** Why it asks, and all that an answer would let it do. */
function reachOf({ reason, effects }: protocol.ApprovalRequested): string[] {
  const unsaid = (verb: string, things: string[] = []) =>
    things.filter((thing) => !reason.includes(thing)).map((thing) => `${verb} ${thing}`);
  return [
    `Why it asks: ${reason}`,
    ...unsaid("Changes", effects.writes),
    ...unsaid("Contacts", effects.network),
    ...unsaid("Needs", effects.grants),
    ...(effects.external ? ["Acts beyond the sandbox, and cannot be undone"] : []),
    ...(effects.repeats ? ["Runs again what the sandbox stopped partway"] : []),
  ];
}

function choicesOf({ tool, given }: Reading, question: string): string[] {
  if (tool === "ask_user") return Array.isArray(given.choices) ? given.choices.map(String) : [];
  // Any other tool lists its choices last.
  const lines = question.split("\n");
  return lines.slice(lines.findLastIndex((line) => !line.startsWith("- ")) + 1).map((line) => line.slice(2));
}

interface Props {
  asked: protocol.ApprovalRequested;
  call: Call;
  /** Paths below this are shown from it on. */
  folder: string;
  /** Changes when the card may have moved. */
  layout: string;
  onAnswer: Answer;
}

function Approval({ asked, call, folder, layout, onAnswer }: Props) {
  const [reason, setReason] = useState("");
  const [armed, setArmed] = useState<string>();
  useEffect(() => {
    const timer = setTimeout(setArmed, GUARD_MS, layout);
    return () => clearTimeout(timer);
  }, [layout]);
  const reading = read(call);
  const isPlan = asked.tool === "exit_plan";
  const rules = asked.rules?.join(", ");
  const question = isPlan ? undefined : asked.effects.question;
  const choices = question ? choicesOf(reading, question) : [];
  // Another tool's question may ask for a mere yes.
  const isChoice = reading.tool === "ask_user" || choices.length > 0;
  const near = (text: string) =>
    visible(folder ? text.replaceAll(`(${folder}/`, "(./").replaceAll(` ${folder}/`, " ./") : text);
  const choice = (label: string, answer: protocol.Verdict, tone?: "primary" | "danger", isReady = true) => (
    <Button key={label} tone={tone} disabled={armed !== layout || !isReady} onClick={() => onAnswer(answer)}>
      {label}
    </Button>
  );
  const target = reading.tool === "edit" || reading.tool === "write" ? ` ${visible(reading.subject)}` : "";
  // Only the start of a long command is in view at once.
  const lines = reading.subject.split("\n").length;
  const [Icon, title] = isPlan
    ? [ClipboardList, "Go ahead with this plan?"]
    : question
      ? [MessageCircleQuestion, "A question for you"]
      : [
          Hand,
          reading.tool === "shell"
            ? `Run this command${lines > 3 ? ` of ${lines} lines` : ""}?`
            : `${reading.verb}${target}?`,
        ];
  const listed = choices.map((choice) => `\n- ${choice}`).join("");
  const reach = isPlan || (question && !call.relayed) ? [] : reachOf(asked);
  return (
    <section className="card approval" aria-label={title}>
      <h2>
        <Icon /> {title}
      </h2>
      <div className="asked" tabIndex={0}>
        {question ? (
          <p className="as-typed">{visible(question.replace(listed, ""))}</p>
        ) : (
          <Arguments reading={reading} />
        )}
      </div>
      {reach.length > 0 && (
        <p className="muted aside as-typed">
          {near([...reach, ...(rules ? [`A lasting answer allows ${rules}`] : [])].join("\n"))}
        </p>
      )}
      {choices.length > 0 && (
        <div className="row wrap">{choices.map((reason) => choice(reason, { allow: true, reason }))}</div>
      )}
      <div className="row wrap">
        {!question && choice(isPlan ? "Carry it out" : "Allow once", { allow: true }, "primary")}
        {rules && choice("For this session", { allow: true, lasting: "session" })}
        {rules && choice("Always in this project", { allow: true, lasting: "project" })}
        <div className="row words">
          <input
            aria-label={question ? "Your answer" : "Why not, or what instead"}
            placeholder={question ? "In your own words" : "If not: why? (optional)"}
            value={reason}
            onChange={(event) => setReason(event.target.value)}
            onKeyDown={({ key, nativeEvent }) =>
              key === "Enter" &&
              !nativeEvent.isComposing &&
              reason &&
              onAnswer({ allow: !!question, reason }).catch(report)
            }
          />
          {question && choice("Answer", { allow: true, reason }, "primary", !isChoice || !!reason.trim())}
          {choice(isPlan ? "Keep planning" : question ? "Decline" : "Deny", { allow: false, reason }, "danger")}
        </div>
      </div>
    </section>
  );
}

export function Approvals(props: {
  log: Log;
  folder: string;
  layout?: string;
  onAnswer: (call: number, answer: protocol.Verdict) => Promise<unknown>;
}) {
  const { log, folder, onAnswer } = props;
  const layout = [props.layout, ...log.approvals.keys()].join();
  return [...log.approvals.values()].map((asked) => {
    const call = log.call(asked.call) ?? {
      id: asked.call,
      tool: asked.tool,
      arguments: JSON.stringify(asked.effects),
      output: "",
    };
    return (
      <Approval
        key={`${call.id} ${call.asked}`}
        {...{ asked, call, folder, layout }}
        onAnswer={(answer) => (moveFocusOn(), onAnswer(call.id, answer))}
      />
    );
  });
}

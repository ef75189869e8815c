// The transcript, and below it all that acts on the session.

import type { protocol } from "hames";
import { ListChecks, ListEnd, Play, SquareTerminal, X } from "lucide-react";
import { Link } from "wouter";

import { percent, short } from "../format";
import { Button, Notice } from "../ui/basics";
import { report } from "../ui/toasts";
import { Approvals } from "./Approval";
import { Composer, type When } from "./Composer";
import { Todos } from "./Entry";
import type { Feed } from "./feed";
import { textOf } from "./log";
import { inputOf, type Message } from "./message";
import { EffortSelect, ModeSelect, ModelButton } from "./Settings";
import { Transcript } from "./Transcript";

function Pending({ feed }: { feed: Feed }) {
  const { todos, inbox, open } = feed.log;
  const next = todos.find(({ status }) => status === "in_progress") ?? todos.find(({ status }) => status === "pending");
  const waiting = [...inbox.values()].filter(
    ({ kind, content }) => kind !== "inject" && content.some(({ type }) => type !== "fragment"),
  );
  return (
    <div className="pending">
      {next && (
        <details>
          <summary className="row">
            <ListChecks /> <span className="clip grow">{next.text}</span>
            <span className="muted">
              {todos.filter(({ status }) => status === "done").length} of {todos.length}
            </span>
          </summary>
          <Todos todos={todos} />
        </details>
      )}
      {feed.status?.jobs.map(({ id, command }) => (
        <div key={id} className="row">
          <SquareTerminal /> <code className="clip grow">{command}</code>
          <Button
            tone="quiet"
            icon={X}
            label={`Stop the job ${command}`}
            onClick={() => feed.act("job/stop", { job: id })}
          />
        </div>
      ))}
      {waiting.map(({ id, kind, content }) => (
        <div key={id} className="row">
          <ListEnd /> <span className="clip grow">{textOf(content) || "A picture"}</span>
          <span className="muted">
            {!open ? "with the next message" : kind === "steer" ? "at the next step" : "queued"}
          </span>
          {!feed.root && (
            <Button tone="quiet" icon={X} label="Take back" onClick={() => feed.act("turn/withdraw", { input: id })} />
          )}
        </div>
      ))}
    </div>
  );
}

function Context({ status: { window, context } }: { status: protocol.Status }) {
  const used = context.reduce((sum, { tokens }) => sum + tokens, 0);
  const shares = context.map(({ name, tokens }) => `${name}: ${short(tokens)}`).join("\n");
  return (
    <span className="muted context" title={shares}>
      {window ? `${percent(used, window)} of context` : `${short(used)} in context`}
    </span>
  );
}

export function Chat({ feed, seq }: { feed: Feed; seq?: number }) {
  const { log, status, session, root } = feed;
  const isIdle = status?.activity === "idle" && status.turn === log.open?.turn;
  const isStalled = !!log.open && !root && !log.approvals.size && (feed.elsewhere || isIdle);
  const isBusy = !!log.open && !isStalled;
  const configure = (change: Omit<protocol.ConfigureParams, "session">) => feed.act("session/configure", change);
  const send = async (message: Message, when: When) => {
    if (!root) await feed.act("session/status", {});
    const question = [...log.approvals.values()].find(({ tool }) => tool === "ask_user");
    if (question && when === "steer" && !message.images.length)
      return feed.act("approval/answer", { call: question.call, answer: { allow: true, reason: message.text } });
    const input = await inputOf(message, root ?? session);
    if (root) return feed.act("turn/input", { kind: when, content: input.content ?? [] });
    return feed.act("turn/start", { ...input, if_busy: input.options ? undefined : when });
  };
  // So that the model and the mode that a message would get are shown before it is sent.
  const open = () => void (status || root || log.open || feed.act("session/status", {}).catch(() => {}));
  const stop = isBusy ? () => feed.act("turn/interrupt", {}) : undefined;
  return (
    <>
      <Transcript key={seq} feed={feed} isRunning={isBusy} seq={seq} />
      <div className="dock">
        {isStalled && (
          <Notice tone="warning">
            <span className="grow">
              {feed.elsewhere ? "This turn runs in another process, or was cut off." : "This turn was cut off."}
            </span>
            <Button icon={Play} onClick={() => feed.act("turn/start", {})}>
              Continue
            </Button>
          </Notice>
        )}
        {root ? (
          <p className="muted aside">
            This agent works for <Link href={`/s/${root}`}>another session</Link>, which gets its questions.
          </p>
        ) : (
          <Approvals
            log={log}
            folder={log.folder}
            onAnswer={(call, answer) => feed.act("approval/answer", { call, answer })}
          />
        )}
        <Pending feed={feed} />
        {(!root || isBusy) && (
          <Composer
            name={session}
            placeholder={isBusy ? "Steer the agent" : "Reply, or give it the next task"}
            onSend={send}
            onType={open}
            onStop={stop}
          >
            {!root && (
              <>
                <ModelButton
                  model={status?.model ?? log.model}
                  folder={log.folder}
                  onChange={(model) => configure({ model })}
                />
                <ModeSelect
                  mode={status?.mode}
                  modes={status?.modes}
                  onChange={(mode) => configure({ mode }).catch(report)}
                />
                <span className="roomy">
                  <EffortSelect
                    effort={status?.effort ?? undefined}
                    onChange={(effort) => configure({ effort }).catch(report)}
                  />
                  {status && <Context status={status} />}
                </span>
              </>
            )}
          </Composer>
        )}
      </div>
    </>
  );
}

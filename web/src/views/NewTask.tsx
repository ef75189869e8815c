// Starts a session: its project, its model and mode, and its first message.

import type { protocol } from "hames";
import { Folder, ShieldQuestion } from "lucide-react";
import { useContext, useState } from "react";
import { Link, useLocation } from "wouter";

import { age, lastName } from "../format";
import { call } from "../server/connection";
import { refresh, useCall } from "../server/queries";
import { Sessions, titleOf, useProject, useProjects } from "../server/sessions";
import { Composer } from "../session/Composer";
import { keepMode, started } from "../session/feed";
import { inputOf, type Message } from "../session/message";
import { ModeSelect, ModelButton } from "../session/Settings";
import { store, stored } from "../store";
import { Button, Notice, useNow, useSettled } from "../ui/basics";
import { Code } from "../ui/Code";
import { Body, Header } from "../ui/Page";
import { tell } from "../ui/toasts";
import { Activity } from "./Sidebar";

function Trust({ folder }: { folder: string }) {
  const query = useCall("trust/list", { setup: { folder } });
  const grant = (hash: string) => call("trust/grant", { hashes: [hash], setup: { folder } }).then(() => query.mutate());
  return query.data
    ?.filter(({ optional }) => !optional)
    .map(({ hash, origin, allows, text }) => (
      <section key={hash} className="card approval" aria-label={`Trust ${origin}`}>
        <h2>
          <ShieldQuestion /> This project asks for your trust
        </h2>
        <p className="muted">
          {origin}: {allows}. Until then, tasks run without it.
        </p>
        <Code text={text} />
        <div className="row">
          <Button onClick={() => grant(hash)}>Trust it</Button>
        </div>
      </section>
    ));
}

function Recent() {
  const sessions = useContext(Sessions)?.slice(0, 5);
  const now = useNow(30_000);
  if (!sessions?.length) return null;
  return (
    <section>
      <h2 className="caption">Recent</h2>
      <div className="card list">
        {sessions.map((summary) => (
          <Link key={summary.session} href={`/s/${summary.session}`} className="row">
            <Activity activity={summary.activity} />
            <span className="clip grow">{titleOf(summary)}</span>
            <span className="muted clip aside">
              {lastName(summary.folder)} · {age(summary.updated, now)}
            </span>
          </Link>
        ))}
      </div>
    </section>
  );
}

export function NewTask() {
  const [project = "", choose] = useProject();
  const projects = useProjects();
  const [, go] = useLocation();
  const folder = useSettled(project);
  const configuration = useCall("config/read", folder ? { setup: { folder } } : undefined, { keepPreviousData: true });
  const configured = (key: string) => configuration.data?.settings.find((setting) => setting.key === key)?.value;
  const [model, setModel] = useState<string>();
  const [mode, setMode] = useState<protocol.Mode>();
  const usual = configured("model") as string | undefined;

  const chooseModel = async (model: string) => {
    setModel(model);
    if (!usual) await call("config/save", { values: { model } }).then(() => configuration.mutate());
  };
  const picker = useState(false);
  const send = async (message: Message) => {
    const settings = async () => (await call("config/read", { setup: { folder: project } })).settings;
    if (!(model ?? usual) && !(await settings()).some(({ key }) => key === "model")) {
      picker[1](true);
      throw new Error("Choose a model, and then send your task.");
    }
    const setup = { folder: project, config: { model, mode } };
    // If the first try got as far as a session, the second uses that one, where its key makes it harmless.
    const tried = stored<{ key: string; session: string }>("starting");
    const opened = await (tried?.key === message.key
      ? call("session/resume", { session: tried.session, setup })
      : call("session/create", { setup }));
    const { session, notices } = opened;
    keepMode(session, mode);
    store("starting", { key: message.key, session });
    await call("turn/start", { session, ...(await inputOf(message, session)) });
    notices.forEach((notice) => tell(notice, "warning"));
    started.add(session);
    void refresh("session/list");
    go(`/s/${session}`);
  };
  return (
    <>
      <Header title="New task" />
      <Body narrow>
        <h2 className="hero">What should hames work on?</h2>
        <div className="start">
          <label className="folder">
            <Folder />
            <input
              aria-label="Folder"
              list="projects"
              spellCheck={false}
              value={project}
              onChange={(event) => choose(event.target.value)}
            />
          </label>
          <datalist id="projects">
            {projects.map((known) => (
              <option key={known} value={known} />
            ))}
          </datalist>
          <Composer name="new" placeholder="Describe the task" onSend={send}>
            <ModelButton model={model ?? usual} folder={folder} onChange={chooseModel} opened={picker} />
            <ModeSelect
              mode={mode || ((configured("mode") as protocol.Mode | undefined) ?? "auto")}
              onChange={setMode}
            />
          </Composer>
        </div>
        {configuration.error && <Notice tone="error">{configuration.error.message}</Notice>}
        {folder && <Trust folder={folder} />}
        <Recent />
      </Body>
    </>
  );
}

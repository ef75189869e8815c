// The notes that outlast sessions, and their history.

import type { protocol } from "hames";
import { Brain, Pencil, Plus, Trash2 } from "lucide-react";
import { useState } from "react";

import { messageOf } from "../format";
import { call } from "../server/connection";
import { useCall } from "../server/queries";
import { useProject } from "../server/sessions";
import { useStored } from "../store";
import { Button, Dialog, Empty, Loaded, More, Notice, Table } from "../ui/basics";
import { Markdown } from "../ui/Markdown";
import { Body, Header, ProjectSelect } from "../ui/Page";

interface Edit {
  name: string;
  text: string;
  isNew: boolean;
}

export function Memory() {
  const [folder] = useProject();
  const [edit, setEdit] = useStored<Edit | null>("note", null);
  const [refused, setRefused] = useState("");
  const [shown, setShown] = useState(30);
  const query = useCall("memory/read", folder ? { setup: { folder } } : undefined);
  const change = (change: protocol.MemoryChange) =>
    call("memory/change", { change, setup: { folder } }).then(() => query.mutate());
  const close = () => (setEdit(undefined), setRefused(""));
  const save = async ({ name, text, isNew }: Edit) => {
    const isTaken = isNew && query.data?.notes.some((note) => note.name.toLowerCase() === name.trim().toLowerCase());
    if (isTaken) return setRefused(`There is a note ${name} already; edit that, or choose another name.`);
    if (!name.includes("/")) return setRefused("Start the name with user/ or project/.");
    await change({ type: "write", name, text }).then(close, (error) => setRefused(messageOf(error)));
  };
  return (
    <>
      <Header title="Memory" about="What every new session is told">
        <ProjectSelect />
        <Button icon={Plus} label="Add a note" onClick={() => setEdit({ name: "project/", text: "", isNew: true })} />
      </Header>
      <Body>
        <Loaded query={query}>
          {({ notes, history, problems }) => (
            <>
              {problems.length > 0 && <Notice tone="warning">{problems.join(" ")}</Notice>}
              {!notes.length && (
                <Empty icon={Brain} title="Nothing is remembered here yet">
                  Tell an agent “from now on…”, or add a note yourself.
                </Empty>
              )}
              <div className="notes">
                {notes.slice(0, shown).map(({ name, text }) => (
                  <article key={name} className="card panel">
                    <header>
                      <h2 className="clip grow">{name}</h2>
                      <Button
                        tone="quiet"
                        icon={Pencil}
                        label={`Edit ${name}`}
                        onClick={() => setEdit({ name, text, isNew: false })}
                      />
                      <Button
                        tone="quiet"
                        icon={Trash2}
                        label={`Forget ${name}`}
                        onClick={() => change({ type: "forget", name })}
                      />
                    </header>
                    <Markdown text={text.replace(/^---\n.*?\n---\n(?=.)/s, "")} />
                  </article>
                ))}
              </div>
              <More left={notes.length - shown} onClick={() => setShown(shown * 4)} />
              {history.length > 0 && (
                <section>
                  <h2 className="caption">History</h2>
                  <Table
                    label="History"
                    head={["Change", "When", "Source", "Action"]}
                    rows={history}
                    cells={({ commit, subject, time, source }) => [
                      subject,
                      time,
                      source,
                      <Button label={`Revert ${subject}`} onClick={() => change({ type: "revert", commit })}>
                        Revert
                      </Button>,
                    ]}
                  />
                </section>
              )}
            </>
          )}
        </Loaded>
      </Body>
      {edit && (
        <Dialog title={edit.isNew ? "A new note" : "Edit the note"} onClose={close}>
          <label>
            Name: user/NAME for every project, or project/NAME for this one
            <input
              readOnly={!edit.isNew}
              value={edit.name}
              onChange={(event) => setEdit({ ...edit, name: event.target.value })}
            />
          </label>
          <label>
            Text
            <textarea rows={8} value={edit.text} onChange={(event) => setEdit({ ...edit, text: event.target.value })} />
          </label>
          {refused && <Notice tone="error">{refused}</Notice>}
          <footer>
            <Button tone="primary" onClick={() => save(edit)}>
              Save
            </Button>
          </footer>
        </Dialog>
      )}
    </>
  );
}

// The frame of a view.

import { Menu } from "lucide-react";
import { useContext, useEffect, type ReactNode } from "react";

import { lastName } from "../format";
import { Sessions, useProject, useProjects } from "../server/sessions";
import { Watched } from "../store";
import { Button, Select } from "./basics";

/** On a phone, the sidebar is a drawer. */
export const drawer = new Watched(false);

export function Header({ title, about, children }: { title: string; about?: ReactNode; children?: ReactNode }) {
  const waiting = useContext(Sessions)?.filter(({ activity }) => activity === "waiting").length ?? 0;
  useEffect(() => {
    document.title = `${waiting ? `(${waiting}) ` : ""}${title} · hames`;
  }, [title, waiting]);
  return (
    <header className="top">
      <Button
        tone="quiet"
        className={`menu ${waiting ? "calls" : ""}`}
        icon={Menu}
        label="Menu"
        onClick={() => drawer.set(true)}
      />
      <div className="titles">
        <h1>{title}</h1>
        {about && <p className="muted">{about}</p>}
      </div>
      {children}
    </header>
  );
}

export const Body = ({ narrow, children }: { narrow?: boolean; children: ReactNode }) => (
  <div className="scroll" tabIndex={0}>
    <div className={`sheet ${narrow ? "narrow" : ""}`}>{children}</div>
  </div>
);

export function ProjectSelect() {
  const [project, choose] = useProject();
  const projects = useProjects();
  const isShared = (folder: string) =>
    projects.some((other) => other !== folder && lastName(other) === lastName(folder));
  const options = projects.map((folder) => [folder, isShared(folder) ? folder : lastName(folder)] as const);
  return <Select label="Project" value={project} options={options} onChange={choose} />;
}

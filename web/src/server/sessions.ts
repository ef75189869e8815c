// The sessions and projects that every view shares.

import type { protocol } from "hames";
import { createContext, useContext } from "react";

import { useStored } from "../store";
import { useCall } from "./queries";

export const Sessions = createContext<protocol.SessionSummary[] | undefined>(undefined);

export const titleOf = (summary?: protocol.SessionSummary) => summary?.title || "Untitled session";

/** The folders that sessions have worked in, after the one that `hames web` was started in. */
export function useProjects(): string[] {
  const own = useCall("config/read", {}).data?.folder;
  const folders = useContext(Sessions)?.map(({ folder }) => folder) ?? [];
  return own ? [...new Set([own, ...folders])].filter(Boolean) : [];
}

/** The chosen project. Each folder that `hames web` is started in begins with itself. */
export function useProject(): [string | undefined, (folder: string) => void] {
  const [own] = useProjects();
  const [chosen, choose] = useStored<{ own?: string; folder?: string }>("project", {});
  return [chosen.own === own ? chosen.folder : own, (folder) => choose({ own, folder })];
}

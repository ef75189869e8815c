// The rows of a composition: which implementation each part has, and who chose it.

import type { protocol } from "hames";

import { useCall } from "../server/queries";
import { useProject } from "../server/sessions";
import { Badge, Loaded, Table } from "../ui/basics";
import { Body, Header, ProjectSelect } from "../ui/Page";

export function Implementation({ row }: { row: Pick<protocol.PartRecord, "use" | "wraps"> }) {
  return <code>{[row.use, ...(row.wraps ?? [])].join(" → ")}</code>;
}

export function Settings({ settings }: { settings: Array<[key: string, value: unknown]> }) {
  return settings.map(([key, value]) => (
    <div key={key}>
      <code>
        {key} = {value === null ? "(hidden)" : JSON.stringify(value)}
      </code>
    </div>
  ));
}

export function Parts() {
  const [folder] = useProject();
  const query = useCall("parts/list", folder ? { setup: { folder } } : undefined);
  return (
    <>
      <Header title="Parts" about="What a new session is made of">
        <ProjectSelect />
      </Header>
      <Body>
        <Loaded query={query}>
          {(rows) => (
            <Table
              label="Parts"
              head={["Part", "Implementation", "State", "Chosen by", "Settings"]}
              rows={rows}
              cells={(row) => [
                row.id,
                <Implementation row={row} />,
                <Badge tone={row.enabled ? "good" : "plain"}>{row.enabled ? "On" : "Off"}</Badge>,
                row.source,
                <Settings settings={row.settings.map(({ key, value }) => [key, value])} />,
              ]}
            />
          )}
        </Loaded>
      </Body>
    </>
  );
}

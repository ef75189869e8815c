// The parts that a session runs on, as its log has them, and what it has loaded.

import type { protocol } from "hames";
import { RefreshCw, Undo2 } from "lucide-react";

import { useCall } from "../server/queries";
import { Badge, Button, Table } from "../ui/basics";
import { Body } from "../ui/Page";
import { tell } from "../ui/toasts";
import { Implementation, Settings } from "../views/Parts";
import type { Feed } from "./feed";

export function SessionParts({ feed }: { feed: Feed }) {
  const loaded = useCall("session/loaded", feed.status && { session: feed.session }).data;
  const change = async (change: protocol.PartsChange) => {
    const lines = await feed.act("parts/change", { change });
    tell(lines.length ? `From the next step: ${lines.join("; ")}` : "No part has changed.");
  };
  return (
    <>
      {!feed.root && (
        <div className="toolbar row">
          <Button icon={RefreshCw} onClick={() => change("reload")}>
            Reload
          </Button>
          <Button icon={Undo2} onClick={() => change("rollback")}>
            Take back the last patch
          </Button>
        </div>
      )}
      <Body>
        {!!loaded?.length && (
          <Table
            label="Loaded"
            head={["Loaded", "Kind", "From", "State"]}
            rows={loaded}
            cells={({ name, kind, origin, note, skipped }) => [
              name,
              kind,
              origin,
              <>
                {skipped && <Badge tone="warning">Skipped</Badge>} {note}
              </>,
            ]}
          />
        )}
        <Table
          label="Parts"
          head={["Part", "Implementation", "Settings"]}
          rows={[...feed.log.parts]}
          cells={([id, row]) => [
            id,
            <Implementation row={row} />,
            <Settings settings={Object.entries(row.settings ?? {})} />,
          ]}
        />
      </Body>
    </>
  );
}

// Undo, redo and rewind. Each shows what it would do, and asks.

import type { protocol } from "hames";
import { useState } from "react";

import { several } from "../format";
import { call } from "../server/connection";
import { useCall } from "../server/queries";
import { Button, Dialog, Loaded, moveFocusOn, Notice, type Tone } from "../ui/basics";
import { tell } from "../ui/toasts";

const MOST_LISTED = 30;

function Listed({ title, tone, lines }: { title: string; tone?: Tone; lines: string[] }) {
  if (!lines.length) return null;
  return (
    <Notice tone={tone}>
      <div>
        <h3>{title}</h3>
        {lines.slice(0, MOST_LISTED).map((line) => (
          <div key={line}>
            <code>{line}</code>
          </div>
        ))}
        {lines.length > MOST_LISTED && `and ${lines.length - MOST_LISTED} more`}
      </div>
    </Notice>
  );
}

export function Restore({ session, way, onClose }: { session: string; way: protocol.Way; onClose: () => void }) {
  // An earlier preview must never stand in for this one.
  const [version] = useState(Date.now);
  const plan = useCall("session/restore", { session, way, preview: true }, { version });
  const verb = way.type === "redo" ? "Redo" : "Undo";
  const restore = async (keep_doubtful: boolean) => {
    const { steps, failed, conflicts, gaps } = await call("session/restore", { session, way, keep_doubtful });
    const left = [...failed, ...conflicts, ...gaps];
    if (left.length) tell(`Done only in part. Left as it is: ${left.slice(0, MOST_LISTED).join("; ")}`, "warning");
    else tell(`Restored ${several(steps.length, "file")}.`);
    onClose();
    // The button that opened this may be gone.
    setTimeout(moveFocusOn);
  };
  const turns = plan.data?.turns.length ? ` turn ${plan.data.turns.join(", ")}` : "";
  return (
    <Dialog title={`${verb}${turns}?`} onClose={onClose}>
      <Loaded query={plan}>
        {({ steps, conflicts, gaps, doubtful, uncovered }) => (
          <>
            <Listed title="Changed again since, and left as it is" tone="warning" lines={conflicts} />
            <Listed title="Cannot be restored" tone="warning" lines={gaps} />
            <Listed title="May be your change" tone="warning" lines={doubtful} />
            <Listed title="This will" lines={steps} />
            <Listed title="No checkpoint covers" lines={uncovered.slice(0, 5)} />
            {!steps.length && <p>No file would change.</p>}
            <footer>
              {doubtful.length > 0 && <Button onClick={() => restore(true)}>{verb}, but keep what may be mine</Button>}
              <Button tone="primary" onClick={() => restore(false)}>
                {verb}
              </Button>
            </footer>
          </>
        )}
      </Loaded>
    </Dialog>
  );
}

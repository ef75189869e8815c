// A link and its QR code, which pair one more browser.

import useSWR from "swr";

import { post } from "../server/connection";
import { CopyButton, Dialog, Loaded, Notice } from "../ui/basics";

interface Invitation {
  link: string;
  /** Rows of modules, where true is dark. */
  qr: boolean[][];
}

async function invite(): Promise<Invitation> {
  const response = await post("/v1/pairing");
  if (!response.ok) throw new Error("This server makes no links. Paste the token into the other browser.");
  return (await response.json()) as Invitation;
}

function QrCode({ rows }: { rows: boolean[][] }) {
  const path = rows.flatMap((row, y) => row.map((isDark, x) => (isDark ? `M${x} ${y}h1v1h-1z` : ""))).join("");
  return (
    <svg className="qr" viewBox={`0 0 ${rows.length} ${rows.length}`} role="img" aria-label="The link as a QR code">
      <path d={path} />
    </svg>
  );
}

/** `opened` tells one opening from the next, as each needs a link of its own. */
export function Invite({ opened, onClose }: { opened: number; onClose: () => void }) {
  const query = useSWR<Invitation, Error>(["invitation", opened], invite, { revalidateOnFocus: false });
  return (
    <Dialog title="Pair a device" onClose={onClose}>
      <Loaded query={query}>
        {({ link, qr }) => (
          <>
            {link.startsWith("https:") ? (
              <QrCode rows={qr} />
            ) : (
              <Notice>
                This link works only on this machine. For a phone, run <code>hames web --remote</code>.
              </Notice>
            )}
            <p className="muted">The link works once, within ten minutes. Whoever opens it can run commands as you.</p>
            <div className="row">
              <input readOnly aria-label="Link" value={link} className="grow" />
              <CopyButton text={link} />
            </div>
          </>
        )}
      </Loaded>
    </Dialog>
  );
}

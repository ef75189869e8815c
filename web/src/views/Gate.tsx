// What shows until the page has a connection.

import { useState } from "react";

import { attempt, pair, refusal } from "../server/connection";
import { useWatched } from "../store";
import { Button, Notice } from "../ui/basics";
import { report } from "../ui/toasts";

export function Gate({ state }: { state: "unpaired" | "unreachable" }) {
  const [text, setText] = useState("");
  const refused = useWatched(refusal);
  return (
    <main className="gate">
      <div className="card">
        <img src="/icon.svg" alt="" width={44} height={44} />
        {state === "unreachable" ? (
          <>
            <h1>hames is out of reach</h1>
            <p className="muted">
              Run <code>hames web</code>, and this page goes on by itself.
            </p>
          </>
        ) : (
          <form onSubmit={(event) => (event.preventDefault(), pair(text).then(attempt, report))}>
            <h1>Pair this browser</h1>
            <p className="muted">
              Open the link that <code>hames web</code> printed. For a new one, press Enter in its terminal, or choose
              “Pair a device” in a browser that is paired.
            </p>
            {refused && <Notice tone="error">{refused}</Notice>}
            <label>
              Or paste a link or the token
              <input
                type="password"
                autoComplete="off"
                value={text}
                onChange={(event) => setText(event.target.value)}
              />
            </label>
            <Button type="submit" tone="primary" disabled={!text.trim()}>
              Pair
            </Button>
          </form>
        )}
      </div>
    </main>
  );
}

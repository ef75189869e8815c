// The page: pairing first, then the sidebar beside one view.

import { useEffect } from "react";
import { Route, Router, Switch, useLocation } from "wouter";
import { useHashLocation } from "wouter/use-hash-location";

import { standing } from "./server/connection";
import { useSessions } from "./server/queries";
import { Sessions } from "./server/sessions";
import { Session } from "./session/Session";
import { useStored, useWatched } from "./store";
import { Contained, Notice, Spinner } from "./ui/basics";
import { drawer } from "./ui/Page";
import { Toasts } from "./ui/toasts";
import { Costs } from "./views/Costs";
import { Gate } from "./views/Gate";
import { Inbox } from "./views/Inbox";
import { Memory } from "./views/Memory";
import { NewTask } from "./views/NewTask";
import { Parts } from "./views/Parts";
import { Search } from "./views/Search";
import { Sidebar } from "./views/Sidebar";

export function App() {
  const state = useWatched(standing);
  const [theme] = useStored("theme", "system");
  useEffect(() => void (document.documentElement.dataset.theme = theme), [theme]);
  if (state === "starting") return null;
  return (
    <Router hook={useHashLocation}>
      {state === "connected" || state === "lost" ? <Shell isLost={state === "lost"} /> : <Gate state={state} />}
      <Toasts />
    </Router>
  );
}

function Shell({ isLost }: { isLost: boolean }) {
  const sessions = useSessions();
  const isOpen = useWatched(drawer);
  const [place] = useLocation();
  useEffect(() => drawer.set(false), [place]);
  const broken = <Notice tone="error">This view could not be drawn. Choose another, or reload the page.</Notice>;
  return (
    <Sessions value={sessions.data}>
      <div className={`shell ${isOpen ? "drawn" : ""}`}>
        <Sidebar />
        <div className="veil" onClick={() => drawer.set(false)} />
        <main inert={isOpen} tabIndex={-1}>
          {isLost && (
            <div className="banner" role="status">
              <Spinner /> Reconnecting to hames…
            </div>
          )}
          {!isLost && sessions.error && <Notice tone="error">{sessions.error.message}</Notice>}
          <Contained key={place.split("/", 3).join()} instead={broken}>
            <Switch>
              <Route<{ id: string; tab?: string; at?: string }> path="/s/:id/:tab?/:at?">
                {(params) => <Session {...params} />}
              </Route>
              <Route path="/inbox" component={Inbox} />
              <Route path="/search" component={Search} />
              <Route path="/costs" component={Costs} />
              <Route path="/memory" component={Memory} />
              <Route path="/parts" component={Parts} />
              <Route component={NewTask} />
            </Switch>
          </Contained>
        </main>
      </div>
    </Sessions>
  );
}

import { createRoot } from "react-dom/client";

import { App } from "./App";
import { start } from "./server/connection";
import "./styles/index.css";

void start();
createRoot(document.getElementById("root")!).render(<App />);

// A browser refuses this for a certificate that it does not trust. The page then works, but cannot be installed.
if (import.meta.env.PROD) navigator.serviceWorker?.register("/worker.js").catch(() => {});

// What an action has to say when it has no place of its own to say it.

import { X } from "lucide-react";

import { messageOf } from "../format";
import { useWatched, Watched } from "../store";

interface Toast {
  text: string;
  tone: "plain" | "warning" | "error";
}

const toasts = new Watched<Toast[]>([]);
const dismiss = (toast: Toast) => toasts.set(toasts.value.filter((other) => other !== toast));

/** It stays for about as long as it takes to read. */
export function tell(text: string, tone: Toast["tone"] = "plain"): void {
  const toast = { text, tone };
  toasts.set([...toasts.value.filter((other) => other.text !== text).slice(-2), toast]);
  setTimeout(dismiss, (tone === "plain" ? 4000 : 10_000) + 60 * text.length, toast);
}

export const report = (error: unknown) => tell(messageOf(error), "error");

export function Toasts() {
  return (
    <div className="toasts" role="status">
      {useWatched(toasts).map((toast) => (
        <div key={toast.text} className={`notice ${toast.tone}`}>
          <span>{toast.text}</span>
          <button type="button" className="button quiet square" aria-label="Dismiss" onClick={() => dismiss(toast)}>
            <X />
          </button>
        </div>
      ))}
    </div>
  );
}

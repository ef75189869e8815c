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

/** Only a plain one leaves by itself. */
export function tell(text: string, tone: Toast["tone"] = "plain"): void {
  const toast = { text, tone };
  toasts.set([...toasts.value.filter((other) => other.text !== text).slice(-2), toast]);
  if (tone === "plain") setTimeout(dismiss, 5000, toast);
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

// The small pieces that every view is made of.

import { Check, Copy, LoaderCircle, X, type LucideIcon } from "lucide-react";
import { Component, useEffect, useId, useRef, useState, type ComponentProps, type ReactNode } from "react";

import { report } from "./toasts";

type ButtonProps = Omit<ComponentProps<"button">, "onClick"> & {
  icon?: LucideIcon;
  tone?: "primary" | "danger" | "quiet";
  /** The name of a button that shows only its icon. */
  label?: string;
  /** While a promise from this is pending, further clicks are dropped. Its failure is reported. */
  onClick?: () => unknown;
};

export function Button({ icon: Icon, tone, label, onClick, children, className = "", ...rest }: ButtonProps) {
  const [busy, setBusy] = useState(false);
  const click = () => {
    const work = busy ? undefined : onClick?.();
    if (!(work instanceof Promise)) return;
    setBusy(true);
    work.catch(report).finally(() => setBusy(false));
  };
  const classes = `button ${tone ?? ""} ${children ? "" : "square"} ${className}`;
  return (
    <button
      type="button"
      className={classes}
      aria-label={label}
      title={label}
      aria-busy={busy}
      onClick={click}
      {...rest}
    >
      {busy ? <Spinner /> : Icon && <Icon />}
      {children}
    </button>
  );
}

export const Spinner = () => <LoaderCircle className="spinner" />;

export function CopyButton({ text }: { text: string }) {
  const [copied, setCopied] = useState(false);
  const copy = async () => {
    await navigator.clipboard.writeText(text);
    setCopied(true);
    setTimeout(setCopied, 1500, false);
  };
  return (
    <Button
      tone="quiet"
      className="copy"
      label={copied ? "Copied" : "Copy"}
      icon={copied ? Check : Copy}
      onClick={copy}
    />
  );
}

export type Tone = "plain" | "good" | "warning" | "error" | "accent";

export const Badge = ({ tone = "plain", children }: { tone?: Tone; children: ReactNode }) => (
  <span className={`badge ${tone}`}>{children}</span>
);

export const Notice = ({ tone = "plain", children }: { tone?: Tone; children: ReactNode }) => (
  <div className={`notice ${tone}`} role={tone === "error" ? "alert" : undefined}>
    {children}
  </div>
);

export function Empty({ icon: Icon, title, children }: { icon: LucideIcon; title: string; children?: ReactNode }) {
  return (
    <div className="empty">
      <Icon />
      <h2>{title}</h2>
      {children && <p>{children}</p>}
    </div>
  );
}

/** Shows a query's result once it is there, or why it is not. */
export function Loaded<T>({
  query,
  children,
}: {
  query: { data?: T; error?: Error };
  children: (data: T) => ReactNode;
}) {
  if (query.error) return <Notice tone="error">{query.error.message}</Notice>;
  if (query.data !== undefined) return children(query.data);
  return (
    <div className="empty" role="status" aria-label="Loading">
      <Spinner />
    </div>
  );
}

/** From a control that is about to go, so that the tab key does not start again at the sidebar. */
export function moveFocusOn(): void {
  const composer = matchMedia("(pointer: coarse)").matches
    ? null
    : document.querySelector<HTMLElement>(".composer textarea");
  (composer ?? document.querySelector("main"))?.focus();
}

export function Dialog({ title, onClose, children }: { title: string; onClose: () => void; children: ReactNode }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const id = useId();
  useEffect(() => {
    const opener = document.activeElement as HTMLElement | null;
    dialog.current?.showModal();
    dialog.current?.querySelector<HTMLElement>("input:not([type=checkbox], :read-only), textarea")?.focus();
    return () => opener?.focus();
  }, [dialog]);
  return (
    <dialog ref={dialog} aria-labelledby={id} onClose={onClose}>
      <header>
        <h2 id={id}>{title}</h2>
        <Button tone="quiet" icon={X} label="Close" onClick={onClose} />
      </header>
      {children}
    </dialog>
  );
}

interface ChoiceProps<T> {
  label: string;
  value: T | undefined;
  options: ReadonlyArray<readonly [value: T, text: string]>;
  onChange: (value: T) => void;
}

export function Select<T extends string | number>({ label, value, options, onChange }: ChoiceProps<T>) {
  const chosen = options.findIndex(([own]) => own === value);
  return (
    <select
      aria-label={label}
      title={label}
      value={chosen}
      onChange={(event) => onChange(options[+event.target.value]![0])}
    >
      {chosen < 0 && (
        <option value={-1} disabled>
          {label}
        </option>
      )}
      {options.map(([own, text], at) => (
        <option key={own} value={at}>
          {text}
        </option>
      ))}
    </select>
  );
}

export function Segments<T extends string | number>({ label, value, options, onChange }: ChoiceProps<T>) {
  return (
    <div className="segments" role="group" aria-label={label}>
      {options.map(([own, text]) => (
        <button key={own} type="button" aria-pressed={own === value} onClick={() => onChange(own)}>
          {text}
        </button>
      ))}
    </div>
  );
}

export function Figures({ figures }: { figures: Array<[name: string, value: string, note?: string]> }) {
  return (
    <dl className="figures">
      {figures.map(([name, value, note]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
          {note && <dd className="muted">{note}</dd>}
        </div>
      ))}
    </dl>
  );
}

/** A table that shows its first rows, and more on request. On a phone each row is a card. */
export function Table<T>(props: { label: string; head: string[]; rows: T[]; cells: (row: T) => ReactNode[] }) {
  const { label, head, rows, cells } = props;
  const [shown, setShown] = useState(100);
  return (
    <div className="card table" role="region" aria-label={label} tabIndex={0}>
      <table>
        <thead>
          <tr>
            {head.map((name) => (
              <th key={name}>{name}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, shown).map((row, at) => (
            <tr key={at}>
              {cells(row).map((cell, column) => (
                <td key={column} data-name={head[column]}>
                  {cell}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      <More left={rows.length - shown} onClick={() => setShown(shown * 4)} />
    </div>
  );
}

export function More({ left, onClick }: { left: number; onClick: () => void }) {
  if (left <= 0) return null;
  return (
    <Button tone="quiet" className="more" onClick={onClick}>
      Show more ({left.toLocaleString("en")} left)
    </Button>
  );
}

/** Keeps content that cannot be drawn from taking the page with it. */
export class Contained extends Component<{ instead: ReactNode; children: ReactNode }, { failed: boolean }> {
  override state = { failed: false };
  static getDerivedStateFromError = () => ({ failed: true });
  override render = () => (this.state.failed ? this.props.instead : this.props.children);
}

export function useNow(everyMs: number): number {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), everyMs);
    return () => clearInterval(timer);
  }, [everyMs]);
  return now;
}

/** `value`, once it has stood still for a moment. */
export function useSettled<T>(value: T): T {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(setSettled, 200, value);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}

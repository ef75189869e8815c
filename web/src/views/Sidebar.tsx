// The views, and the sessions by project with their live state.

import type { protocol } from "hames";
import * as icons from "lucide-react";
import { useContext, useEffect, useRef, useState, type ReactNode } from "react";
import { Link, useLocation } from "wouter";

import { age, lastName } from "../format";
import { Sessions, titleOf } from "../server/sessions";
import { useStored, useWatched } from "../store";
import { Button, More, Spinner, useNow } from "../ui/basics";
import { drawer } from "../ui/Page";
import { Invite } from "./Invite";

const THEMES = {
  system: [icons.SunMoon, "light"],
  light: [icons.Sun, "dark"],
  dark: [icons.Moon, "system"],
} as const;
/** With Alt, these keys go to a view. */
const KEYS: Record<string, string> = { KeyN: "/", KeyI: "/inbox", KeyK: "/search" };

function Item({ to, icon: Icon, children }: { to: string; icon?: icons.LucideIcon; children: ReactNode }) {
  const [place] = useLocation();
  const isHere = place === to || place.startsWith(`${to}/`);
  return (
    <Link href={to} className="item" aria-current={isHere ? "page" : undefined} onClick={() => drawer.set(false)}>
      {Icon && <Icon />}
      {children}
    </Link>
  );
}

export function Activity({ activity }: { activity: protocol.Activity }) {
  const words = { working: "Working", waiting: "Waits for you", idle: "Open", closed: "Closed" }[activity];
  return (
    <span className={`activity ${activity}`} role="img" aria-label={words} title={words}>
      {activity === "working" ? <Spinner /> : activity === "waiting" ? <icons.Hand /> : <span />}
    </span>
  );
}

function Project({ folder, sessions }: { folder: string; sessions: protocol.SessionSummary[] }) {
  const [shown, setShown] = useState(8);
  const now = useNow(30_000);
  const listed = sessions.filter(({ activity }, at) => at < shown || activity === "working" || activity === "waiting");
  return (
    <details open>
      <summary title={folder}>
        <icons.Folder /> <span className="clip">{lastName(folder)}</span>
      </summary>
      {listed.map((summary) => (
        <Item key={summary.session} to={`/s/${summary.session}`}>
          <Activity activity={summary.activity} />
          <span className="clip grow">{titleOf(summary)}</span>
          <span className="muted">{age(summary.updated, now)}</span>
        </Item>
      ))}
      <More left={sessions.length - listed.length} onClick={() => setShown(shown * 4)} />
    </details>
  );
}

export function Sidebar() {
  const sessions = useContext(Sessions) ?? [];
  const [, go] = useLocation();
  const isOpen = useWatched(drawer);
  const [theme, setTheme] = useStored<keyof typeof THEMES>("theme", "system");
  const [invited, setInvited] = useState(0);
  const [shown, setShown] = useState(12);
  const nav = useRef<HTMLElement>(null);
  const waiting = sessions.filter(({ activity }) => activity === "waiting").length;
  useEffect(() => void navigator.setAppBadge?.(waiting).catch(() => {}), [waiting]);
  useEffect(() => void (isOpen && nav.current?.querySelector("a")?.focus()), [isOpen, nav]);
  useEffect(() => {
    const press = (event: KeyboardEvent) => {
      // On a Mac, Alt and a letter type a character, which a text field must get.
      const isTyped = !/^[a-z]$/.test(event.key) && (event.target as Element).matches("input, textarea");
      const to = event.altKey && !event.ctrlKey && !isTyped && KEYS[event.code];
      if (event.key === "Escape") drawer.set(false);
      if (!to) return;
      event.preventDefault();
      go(to);
    };
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  }, [go]);

  const projects = new Map<string, protocol.SessionSummary[]>();
  for (const summary of sessions) {
    if (!projects.get(summary.folder)?.push(summary)) projects.set(summary.folder, [summary]);
  }
  const skip = () => document.querySelector<HTMLElement>("main :is(textarea, input, .scroll)")?.focus();
  return (
    <nav className="sidebar" aria-label="Main" ref={nav}>
      <Button className="skip" onClick={skip}>
        Skip to the content
      </Button>
      <div className="brand">
        <img src="/icon.svg" alt="" width={22} height={22} /> hames
      </div>
      <Item to="/" icon={icons.SquarePen}>
        New task
      </Item>
      <Item to="/inbox" icon={icons.Inbox}>
        <span className="grow">Inbox</span> {waiting > 0 && <span className="count">{waiting}</span>}
      </Item>
      <Item to="/search" icon={icons.Search}>
        Search
      </Item>
      <Item to="/costs" icon={icons.ChartColumn}>
        Costs
      </Item>
      <Item to="/memory" icon={icons.Brain}>
        Memory
      </Item>
      <Item to="/parts" icon={icons.Blocks}>
        Parts
      </Item>
      <div className="projects">
        {[...projects].slice(0, shown).map(([folder, own]) => (
          <Project key={folder} folder={folder} sessions={own} />
        ))}
        <More left={projects.size - shown} onClick={() => setShown(shown * 4)} />
      </div>
      <div className="row spread">
        <Button tone="quiet" icon={icons.Smartphone} onClick={() => setInvited(Date.now())}>
          Pair a device
        </Button>
        <Button
          tone="quiet"
          icon={THEMES[theme][0]}
          label={`Theme: ${theme}`}
          onClick={() => setTheme(THEMES[theme][1])}
        />
      </div>
      {invited > 0 && <Invite opened={invited} onClose={() => setInvited(0)} />}
    </nav>
  );
}

// Values that components watch: in memory, or kept by the browser and shared between its tabs.

import { useCallback, useMemo, useState, useSyncExternalStore } from "react";

export class Watched<T> {
  readonly #watchers = new Set<() => void>();

  constructor(public value: T) {}

  set(value: T): void {
    this.value = value;
    for (const tell of [...this.#watchers]) tell();
  }

  readonly watch = (tell: () => void): (() => void) => {
    this.#watchers.add(tell);
    return () => this.#watchers.delete(tell);
  };
}

export function useWatched<T>(watched: Watched<T>): T {
  return useSyncExternalStore(watched.watch, () => watched.value);
}

const changed = new Watched(null);
/** What the browser had no room for, so that typing still works. */
const unsaved = new Map<string, string>();
addEventListener("storage", () => changed.set(null));

const textOf = (name: string) => unsaved.get(name) ?? localStorage.getItem(`hames:${name}`);

export function stored<T>(name: string): T | undefined {
  const text = textOf(name);
  return text === null ? undefined : (JSON.parse(text) as T);
}

export function store(name: string, value: unknown): void {
  unsaved.delete(name);
  try {
    if (value === undefined) localStorage.removeItem(`hames:${name}`);
    else localStorage.setItem(`hames:${name}`, JSON.stringify(value));
  } catch {
    unsaved.set(name, JSON.stringify(value));
  }
  changed.set(null);
}

/** As `useState`, but it survives a reload. Setting `undefined` brings the first value back. */
export function useStored<T>(name: string, first: T): [T, (value: T | undefined) => void] {
  const [fallback] = useState(first);
  const text = useSyncExternalStore(changed.watch, () => textOf(name));
  const value = useMemo(() => (text === null ? fallback : (JSON.parse(text) as T)), [text, fallback]);
  return [value, useCallback((value) => store(name, value), [name])];
}

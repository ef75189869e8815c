// Starts the shipment board as a user would, in a home of its own, and looks into its database from outside.

import { execFileSync, spawn, type ChildProcessWithoutNullStreams } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { resolve } from "node:path";
import { createInterface } from "node:readline";

import { AxeBuilder } from "@axe-core/playwright";
import { test as base, expect, type Page } from "@playwright/test";

import { Model } from "./board-model.js";

export const ROOT = resolve(import.meta.dirname, "../..");
const TARGET = process.env.CARGO_TARGET_DIR ?? `${ROOT}/target`;
// What scripts/test-sdks has installed. Without it, the board installs its own.
const TOOLS = `${TARGET}/sdk-tools/bin`;
const PYTHON = existsSync(`${TOOLS}/flask`) ? `${TOOLS}/python` : undefined;
const OPEN = "import json, sqlite3, sys; db = sqlite3.connect(sys.argv[1], timeout=60)";

export class Board {
  url = "";
  log = "";
  readonly #home = mkdtempSync(`${tmpdir()}/hames-board-`);
  readonly #database = `${this.#home}/board.sqlite`;
  readonly #children: ChildProcessWithoutNullStreams[] = [];
  #process?: ChildProcessWithoutNullStreams;

  constructor(readonly model: Model) {}

  /** The user's config.toml. */
  configure(text: string): void {
    writeFileSync(`${this.#home}/config.toml`, text);
  }

  /** A second start takes the same ports. */
  async start(flags = ["--model", "scripted", "--base-url", this.model.url]): Promise<void> {
    const ports = ["--port", this.url ? new URL(this.url).port : "0", "--hames-port", this.hames.port ?? "0"];
    const env = {
      ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("HAMES_"))),
      HAMES_BIN: resolve(process.env.HAMES_BIN ?? `${TARGET}/debug/hames`),
      HAMES_HOME: this.#home,
      PYTHON,
    };
    const command = `${ROOT}/examples/shipments/start`;
    const child = spawn(command, [...ports, "--database", this.#database, ...flags], { env, cwd: this.#home });
    this.#children.push((this.#process = child));
    child.stderr.on("data", (text) => (this.log += text));
    const closed = once(child, "close");
    for await (const line of createInterface({ input: child.stdout })) return void (this.url = line);
    throw new Error(`the board exited with status ${(await closed)[0]}: ${this.log}`);
  }

  /** Its hames server, as last announced. */
  get hames(): { port?: string; pid: number } {
    const [, port, pid] = [...this.log.matchAll(/hames is on port (\d+), as process (\d+)/g)].at(-1) ?? [];
    return { port, pid: Number(pid) };
  }

  async kill(): Promise<void> {
    await end(this.#process);
  }

  rows(query: string): unknown[][] {
    const program = `${OPEN}; print(json.dumps(db.execute(sys.argv[2]).fetchall()))`;
    return JSON.parse(execFileSync(PYTHON ?? "python3", ["-Sc", program, this.#database, query], { encoding: "utf8" }));
  }

  /** Takes SQLite's write lock, so that a booking stops just short of its write until that is released. */
  async lock(): Promise<() => Promise<void>> {
    const program = `${OPEN}; db.execute("BEGIN IMMEDIATE"); print(flush=True); sys.stdin.read()`;
    const holder = spawn(PYTHON ?? "python3", ["-Sc", program, this.#database]);
    this.#children.push(holder);
    await once(holder.stdout, "data");
    return async () => void (await once((holder.stdin.end(), holder), "exit"));
  }

  async close(): Promise<void> {
    await Promise.all(this.#children.map(end));
    rmSync(this.#home, { recursive: true, maxRetries: 10 });
  }
}

async function end(child?: ChildProcessWithoutNullStreams): Promise<void> {
  if (child?.kill("SIGKILL")) await once(child, "exit");
}

export const test = base.extend<{ board: Board }>({
  board: async ({ page }, provide, info) => {
    const board = new Board(new Model());
    await board.model.listen();
    const faults: string[] = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (line) => /Content Security Policy|Trusted/.test(line.text()) && faults.push(line.text()));
    await provide(board);
    if (info.status !== info.expectedStatus) console.log(board.log);
    await board.close();
    board.model.close();
    expect(faults).toEqual([]);
  },
});

const DESKTOP = { width: 1200, height: 860 };
const PHONE = { width: 375, height: 760 };

/** Runs axe in light at a desk, and for contrast in dark on a phone. BOARD_PICTURES is a folder for all four views. */
export async function inspect(page: Page, state: string): Promise<void> {
  const pictures = process.env.BOARD_PICTURES;
  const views = [
    { colorScheme: "dark", size: PHONE, isChecked: true },
    { colorScheme: "light", size: PHONE, isChecked: false },
    { colorScheme: "dark", size: DESKTOP, isChecked: false },
    { colorScheme: "light", size: DESKTOP, isChecked: true },
  ] as const;
  for (const { colorScheme, size, isChecked } of views.filter((view) => view.isChecked || pictures)) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize(size);
    const path = `${pictures}/${state}-${size.width}-${colorScheme}.png`;
    if (pictures) await page.screenshot({ path, fullPage: true, caret: "initial" });
    if (!isChecked) continue;
    // Loading axe takes as long as running it, and the other rows are the same in every state.
    const axeSource = (await page.evaluate(() => "axe" in window)) ? ";" : undefined;
    const axe = new AxeBuilder({ page, axeSource }).setLegacyMode().options({ resultTypes: ["violations"] });
    if (state !== "idle") axe.exclude("article:not(:has([state]))");
    if (colorScheme === "dark") axe.withRules("color-contrast");
    const { violations } = await axe.analyze();
    const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
    const found = serious.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
    expect(found, `${state}, ${colorScheme}`).toEqual([]);
    expect(await page.evaluate(() => document.documentElement.scrollWidth), state).toBeLessThanOrEqual(size.width);
  }
}

// `npm run bench`: the first load's size, and how a long session opens and scrolls. Give it a release build as HAMES_BIN.

import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";

import type { Page } from "@playwright/test";

import { call } from "../test/model";
import { SCREENS } from "../test/scene";
import { test } from "../test/support";
import type { World } from "../test/world";

const RUNS = 7;
const SOURCE = Array.from({ length: 80 }, (_, at) => `fn step_${at}(value: u64) -> u64 { value * ${at} + 1 }\n`).join(
  "",
);
const ANSWER =
  "I changed **one function**:\n\n- it adds 2 now\n- `cargo test` passes\n\n```rust\nfn step_7(value: u64) -> u64 { value * 7 + 2 }\n```";

const sha = (text: string) => createHash("sha256").update(text).digest("hex");
const quantile = (values: number[], part: number) =>
  values.toSorted((a, b) => a - b)[Math.floor(part * (values.length - 1))]!.toFixed(1);

/** Runs one real turn, and repeats its events under new numbers until the log has `count`. */
async function longSession(world: World, count: number): Promise<{ session: string; turns: number; bytes: number }> {
  world.write("lib.rs", SOURCE);
  world.model.on(
    "Change step 7",
    ["I will read it first.", call("read", { path: "lib.rs" })],
    [call("edit", { path: "lib.rs", old_string: "* 7 + 1", new_string: "* 7 + 2" })],
    [call("shell", { command: "head -n 20 lib.rs" })],
    [ANSWER],
  );
  const { session } = JSON.parse((await world.hames("exec", "--json", "Change step 7")).split("\n").at(-1)!);
  const path = `${world.root}/home/sessions/${session}/log.jsonl`;
  const lines = readFileSync(path, "utf8").trim().split("\n");
  const turn = lines.filter((line) => /"type":"(input|turn|request|tool)\./.test(line)).map((line) => JSON.parse(line));
  let [{ seq, hash }, turns] = [JSON.parse(lines.at(-1)!), 1];
  for (; seq < count; turns++) {
    const moved = (key: string, value: unknown) =>
      typeof value !== "number"
        ? value
        : key === "turn"
          ? value + turns
          : /^(id|call|request|0)$/.test(key)
            ? value + 10 * turns
            : value;
    for (const { time, actor, type, data } of turn) {
      const text = JSON.stringify(data, (key, value) => (key === "lines" ? undefined : moved(key, value)));
      hash = sha([hash, ++seq, time, actor, type, sha(text)].join("\n"));
      lines.push(`{"seq":${seq},"time":${time},"actor":"${actor}","type":"${type}","data":${text},"hash":"${hash}"}`);
    }
  }
  const log = `${lines.join("\n")}\n`;
  writeFileSync(path, log);
  return { session, turns, bytes: log.length };
}

/** The page's clock at the first frame in which the last turn's end is on the screen. */
function shown(page: Page, turns: number): Promise<number> {
  return page.evaluate(async (words) => {
    const isInView = (row: Element) =>
      row.checkVisibility({ visibilityProperty: true }) && row.getBoundingClientRect().bottom < innerHeight;
    while (
      ![...document.querySelectorAll(".ended")].some((row) => row.textContent.startsWith(words) && isInView(row))
    ) {
      await new Promise(requestAnimationFrame);
    }
    return performance.now();
  }, `Turn ${turns} `);
}

/** The times between frames, while the transcript scrolls up at 2,400 pixels a second. */
async function scroll(page: Page): Promise<number[]> {
  await page.mouse.move(700, 300);
  await page.mouse.wheel(0, -100);
  return page.evaluate(async () => {
    const [box, gaps] = [document.querySelector(".transcript .scroll")!, [] as number[]];
    for (let last = await new Promise(requestAnimationFrame); gaps.length < 600;) {
      box.scrollBy(0, -40);
      const now = await new Promise(requestAnimationFrame);
      gaps.push(now - last);
      last = now;
    }
    return gaps;
  });
}

test("bench", async ({ app, world }) => {
  test.setTimeout(0);
  await app.setViewportSize(SCREENS.desktop);
  await app.evaluate(() => document.fonts.ready.then(() => {}));
  const sizes = await app.evaluate(() =>
    performance.getEntries().map((entry) => (entry as PerformanceResourceTiming).transferSize ?? 0),
  );
  console.log(`first load: ${(sizes.reduce((sum, size) => sum + size) / 1000).toFixed(0)} KB`);
  for (const count of [10_000, 100_000]) {
    await app.goto("about:blank");
    const { session, turns, bytes } = await longSession(world, count);
    await world.hames("sessions", "list");
    const [loads, clicks] = [[], []] as [number[], number[]];
    for (let run = 0; run < RUNS; run++) {
      await app.goto("about:blank");
      await app.goto(`${world.url}/#/s/${session}`, { waitUntil: "commit" });
      loads.push(await shown(app, turns));
      await app.getByRole("link", { name: "Inbox" }).click();
      await app.getByText("Nothing waits").waitFor();
      const start = await app.evaluate((session) => ((location.hash = `/s/${session}`), performance.now()), session);
      clicks.push((await shown(app, turns)) - start);
    }
    const gaps = await scroll(app);
    console.log(
      `${count} events, ${(bytes / 1e6).toFixed(1)} MB: opens in ${quantile(clicks, 0.5)} ms, or ${quantile(loads, 0.5)} ms with the page's load;`,
      `frames ${quantile(gaps, 0.5)} ms, p95 ${quantile(gaps, 0.95)} ms, ${gaps.filter((gap) => gap > 25).length} of ${gaps.length} late`,
    );
  }
});

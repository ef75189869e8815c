// The shipment board and its <hames-button>s, in Chromium, on the built binary and a scripted model.

import { request as httpRequest } from "node:http";

import { expect, type Locator, type Page, type WebSocketRoute } from "@playwright/test";

import { careful, order } from "./board-model.js";
import { inspect, ROOT, test, type Board } from "./board-support.js";

const BOOKINGS = "SELECT shipment, service, reference FROM bookings";
const THE_BOOKING = [["SH-2041", "SV-11", "BK-70001"]];
const MARKUP = '<img src="/logo.svg" onerror="alert(1)"><b>bold</b>';

test.describe.configure({ mode: "parallel" });
// Without a GPU, a spinner keeps a core busy.
test.use({ contextOptions: { reducedMotion: "reduce" } });

const rowOf = (page: Page, id = "SH-2041") => page.getByRole("article", { name: id });
const button = (within: Locator, name: string | RegExp) => within.getByRole("button", { name });
const part = (within: Locator, name: string) => within.locator(`[part="${name}"]`).filter({ visible: true });
const steps = (within: Locator) => part(within, "steps").getByRole("listitem");

async function compare(page: Page, board: Board): Promise<Locator> {
  await page.goto(board.url);
  await button(rowOf(page), "Compare recovery options").click();
  return rowOf(page);
}

async function askToRebook(page: Page, board: Board): Promise<Locator> {
  const row = await compare(page, board);
  await button(row, "Rebook with Hare & Hedgehog").click();
  await expect(part(row, "approval")).toBeVisible();
  return row;
}

test("a late shipment is compared, and rebooked after approval, by keyboard alone", async ({ page, board }) => {
  await board.start();
  await page.goto(board.url);
  const row = rowOf(page);
  await expect(row.locator(".status")).toHaveText("4 days late");
  await expect(page.getByRole("button")).toHaveCount(3);
  await expect(page.getByRole("textbox")).toHaveCount(0);
  await inspect(page, "idle");

  const release = board.model.hold(2);
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await expect(steps(row)).toHaveText(["Read shipment done", "List services done"]);
  await expect(row.getByRole("status")).toHaveText("Working…");
  await inspect(page, "working");
  release();
  await expect(row.locator(".option h3")).toHaveText(["Hare & Hedgehog", "Paper Kite Air", "Tinwhistle Rail"]);
  await expect(row.locator(".option").first()).toContainText(/€1,480.*R-102.*penalty of €900.*R-103.*47 of its/s);
  await expect(part(row, "panel")).toHaveCount(0);
  await inspect(page, "options");

  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await expect(part(row, "approval")).toBeFocused();
  await expect(part(row, "approval").getByRole("definition")).toHaveText(["SH-2041", "SV-11", "1480"]);
  await expect(row.getByRole("status").nth(1)).toHaveText("Needs your approval: Book service");
  await expect(button(row, "Rebook with Paper Kite Air")).toBeDisabled();
  await inspect(page, "approval");
  if (process.env.HAMES_UPDATE) {
    const clip = { x: 0, y: 0, width: 1200, height: 974 };
    await page.screenshot({ path: `${ROOT}/docs/board.png`, fullPage: true, clip, caret: "initial" });
  }
  expect(board.rows(BOOKINGS)).toEqual([]);

  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await expect(row.locator(".booking")).toContainText(/BK-70001 · Hare & Hedgehog · €1,480.*Booked as BK-70001/s);
  await expect(row.locator(".status")).toHaveText("Rebooked");
  await expect(row.locator(".result")).toBeFocused();
  expect(board.rows(BOOKINGS)).toEqual(THE_BOOKING);
  await inspect(page, "booked");
});

test("a denial, a cancellation, another price and a mere claim all book nothing", async ({ page, board }) => {
  await board.start();
  const row = await askToRebook(page, board);
  const again = () => button(row, "Rebook with Hare & Hedgehog").click();
  await button(row, "Deny").click();
  await expect(row.locator(".unbooked").first()).toBeVisible();
  await expect(steps(row)).toHaveText(["Book service denied"]);
  await expect(part(row, "status")).toHaveText("Denied");
  await inspect(page, "denied");

  await again();
  await expect(part(row, "approval")).toBeVisible();
  await button(row, "Cancel").click();
  await expect(part(row, "status")).toHaveText("Cancelled");
  await expect(part(row, "approval")).toHaveCount(0);
  await inspect(page, "cancelled");

  const changes = { service: `SV-11\u202e${MARKUP}`, price_in_euros: 1 };
  board.model.script = (prompt, results) => (results.length ? { say: `Booked! ${MARKUP}` } : order(prompt, changes));
  await again();
  await expect(row.getByRole("definition")).toHaveText(["SH-2041", `SV-11\\u{202e}${MARKUP}`, "1"]);
  await button(row, "Allow").click();
  await expect(part(row, "detail")).toHaveText(`Booked! ${MARKUP}`);
  await expect(steps(row)).toHaveText(["Book service failed"]);
  await expect(row.locator(".unbooked").first()).toBeVisible();
  await expect(row.locator("img, b")).toHaveCount(0);
  expect(board.rows("SELECT * FROM orders")).toEqual([]);
});

test("options whose service or evidence does not exist are left out", async ({ page, board }) => {
  const option = (service: string, ...evidence: string[]) => ({ service, evidence, reason: MARKUP });
  const answer = (...options: object[]) => (board.model.script = () => ({ say: JSON.stringify({ options }) }));
  await board.start();
  answer(option("SV-11", "R-103", "R-999"), option("SV-12", "R-101", "R-104"), option("SV-14", "R-106"));
  const row = await compare(page, board);
  await expect(row.locator(".option h3")).toHaveText(["Paper Kite Air"]);
  await expect(row).toContainText("Left out: 2 suggestions");
  await expect(row.locator(".option")).toContainText(MARKUP);
  await expect(row.locator("img, b")).toHaveCount(0);

  // These exist, but for another shipment or another service.
  answer(option("SV-21", "R-203"), option("SV-11", "R-202"), option("SV-11", "R-104"));
  await button(row, "Compare").click();
  await expect(row).toContainText("The agent found no option that can be shown. Left out: 3 suggestions");
  await expect(row.locator(".option")).toHaveCount(0);
  await inspect(page, "left-out");
});

for (const moment of ["before", "after"]) {
  for (const victim of ["hames", "the board"]) {
    test(`kill -9 of ${victim} ${moment} the write leads to a status check and one booking`, async ({
      page,
      board,
    }) => {
      await board.start();
      const row = await askToRebook(page, board);
      const unlock = await board.lock();
      await button(row, "Allow").click();
      await expect.poll(() => board.log).toContain("booking SH-2041 on SV-11");
      const { pid } = board.hames;
      try {
        if (moment === "after") {
          // Stopped, hames cannot log the tool's result, however long the kill takes to come.
          process.kill(pid, "SIGSTOP");
          await unlock();
          await expect.poll(() => board.rows(BOOKINGS)).toEqual(THE_BOOKING);
        }
      } finally {
        if (victim === "hames") process.kill(pid, "SIGKILL");
        else await board.kill();
      }
      if (victim === "hames") await expect.poll(() => board.hames.pid).not.toBe(pid);
      if (moment === "before") await unlock();
      if (victim !== "hames") await board.start();

      if (moment === "before") {
        const sofar = ["Book service outcome unknown", "Check booking done", "Book service needs approval"];
        await expect(steps(row)).toHaveText(sofar);
        expect(board.rows(BOOKINGS)).toEqual([]);
        if (victim === "hames") await inspect(page, "recovered");
        await button(row, "Allow").click();
      }
      await expect(row.locator(".booking")).toContainText(moment === "after" ? "had gone through" : "Booked as");
      expect(board.rows(BOOKINGS)).toEqual(THE_BOOKING);
      // The board would refuse a second order, so this shows that none was needed.
      expect(board.rows("SELECT count(*) FROM orders")).toEqual([[1]]);
      expect(board.model.requests.at(-1)?.results).toEqual([
        expect.stringMatching(/^TOOL_OUTCOME_UNKNOWN/),
        ...(moment === "after"
          ? [expect.stringMatching(/^\{"booking":.*"reference":"BK-70001"/)]
          : ['{"booking":null}', '{"reference":"BK-70001"}']),
      ]);
    });
  }
}

test("a model that books twice is refused by the board", async ({ page, board }) => {
  await board.start();
  board.model.script = (prompt, results) =>
    prompt.includes("book_service") && results.length === 1 ? order(prompt) : careful(prompt, results);
  const row = await askToRebook(page, board);
  await button(row, "Allow").click();
  await expect(steps(row)).toHaveText(["Book service done", "Book service needs approval"]);
  await button(row, "Allow").click();
  await expect(row.locator(".booking")).toBeVisible();
  expect(board.rows("SELECT reference, refusal FROM orders ORDER BY rowid")).toEqual([
    ["BK-70001", null],
    [null, "it is booked already, as BK-70001"],
  ]);
});

test("one task outlives a double click, a reload and a lost connection, and shows in two tabs", async ({
  page,
  board,
}) => {
  const sockets: WebSocketRoute[] = [];
  let isCut = false;
  await page.routeWebSocket(/\/v1\/ws/, (socket) => {
    if (isCut) return socket.close();
    sockets.push(socket);
    socket.connectToServer();
  });
  const urls: string[] = [];
  page.on("request", (request) => urls.push(`${request.method()} ${request.url()}`));
  await page.clock.install();
  await board.start();
  const release = board.model.hold(1);
  await page.goto(board.url);
  const row = rowOf(page);
  await button(row, "Compare").dblclick();
  await expect(steps(row)).toHaveText(["Read shipment done"]);
  await page.reload();
  await expect(steps(row)).toHaveText(["Read shipment done"]);
  release();
  await button(row, "Rebook with Hare & Hedgehog").dblclick();
  await expect(part(row, "approval")).toBeVisible();

  const cut = async () => ((isCut = true), await sockets.at(-1)?.close());
  await cut();
  await expect(part(row, "status")).toHaveText("Reconnecting…");
  await inspect(page, "reconnecting");
  isCut = false;
  await expect(part(row, "approval")).toBeVisible();

  await cut();
  await expect(part(row, "status")).toHaveText("Reconnecting…");
  await page.clock.fastForward("06:00");
  await expect(part(row, "status")).toHaveText(/^Connection lost/);
  await inspect(page, "lost");
  isCut = false;
  await button(row, "Reconnect").click();
  await expect(part(row, "approval")).toBeVisible();

  const other = await page.context().newPage();
  await other.goto(board.url);
  await button(rowOf(other), "Allow").click();
  await expect(row.locator(".booking")).toContainText("BK-70001");
  expect(urls.filter((url) => url.startsWith("POST"))).toHaveLength(2);
  expect(board.model.calls).toEqual(["read_shipment", "list_services", "book_service"]);
});

test("a click stops at its budget in dollars, on the model of the user's config.toml", async ({ page, board }) => {
  board.configure(`
    model = "corp/big-1.5"
    permissions.allow = ["tool(book_service)"]
    providers.corp = { base_url = "${board.model.url}", key_required = false, headers = { x-team = "freight" } }
    models."corp/big-1.5".prices = { input = 10, output = 10 }`);
  await board.start(["--budget-usd", "0.05"]);
  // The user's own rule does not reach the board, which still asks.
  const row = await askToRebook(page, board);
  await expect(row).toContainText("The agent used 3,300 tokens ($0.033).");
  expect(board.model.requests.map(({ team }) => team)).toEqual(Array(4).fill("freight"));

  board.model.script = (_, results) => ({ call: results.length % 2 ? "read_shipment" : "list_services" });
  const second = rowOf(page, "SH-2057");
  await button(second, "Compare").click();
  await expect(part(second, "status")).toHaveText("Stopped at its limit");
  await expect(part(second, "detail")).toHaveText(/^Stopped at the budget of \$0\.05[^;]*$/);
  const spent = () => board.rows("SELECT cost_usd FROM tasks WHERE outcome = 'limit'").flat();
  await expect.poll(spent).toHaveLength(1);
  expect(spent()[0]).toBeLessThanOrEqual(0.05);
  await inspect(page, "budget");
});

for (const [flag, cap, said] of [
  ["--budget-tokens", "3000", "the budget of 3000 tokens"],
  ["--max-steps", "2", "the cap of 2 steps"],
] as const) {
  test(`on a model without a price, each click stops at ${flag}`, async ({ page, board }) => {
    await board.start(["--model", "scripted", "--base-url", board.model.url, flag, cap]);
    const row = await compare(page, board);
    await expect(part(row, "detail")).toContainText(said);
    await expect(page.locator("#limits")).not.toContainText("$");
    expect(board.model.requests).toHaveLength(2);
    const outcomes = () => board.rows("SELECT outcome FROM tasks").flat();
    await expect.poll(outcomes).toEqual(["limit"]);
    await page.reload();
    await button(row, "Compare").click();
    await expect.poll(outcomes).toEqual(["limit", "limit"]);
    expect(board.model.requests).toHaveLength(4);
  });
}

test("without a model, the board says how to name one", async ({ board }) => {
  await expect(board.start([])).rejects.toThrow(/status 1: .*no model is configured.*--model PROVIDER\/NAME/s);
});

test("the routes serve only the board's page, and a ticket only its own session", async ({ page, board, request }) => {
  await board.start();
  board.model.hold(0);
  const src = (shipment: string) => `${board.url}/shipments/${shipment}/compare`;
  const post = (url: string, origin = board.url) => request.post(url, { headers: { origin } });
  expect((await post(src("SH-2041"), "http://localhost:1")).status()).toBe(403);
  expect((await request.post(src("SH-2041"))).status()).toBe(403);
  expect((await post(src("SH-0"))).status()).toBe(404);
  expect((await request.get(src("SH-2041"))).status()).toBe(404);
  const misnamed = new Promise((resolve) => {
    httpRequest(`${board.url}/board`, { headers: { host: "board.invalid" } }, (got) =>
      resolve(got.resume().statusCode),
    ).end();
  });
  expect(await misnamed).toBe(400);
  expect(board.rows("SELECT * FROM tasks")).toEqual([]);

  const ticket = async (shipment: string) =>
    (await (await post(src(shipment))).json()) as { address: string; session: string; token: string };
  const [own, twin, other] = await Promise.all([ticket("SH-2041"), ticket("SH-2041"), ticket("SH-2057")]);
  expect(twin.session).toBe(own.session);
  expect((await post(`${board.url}/shipments/SH-2041/rebook/SV-11`)).status()).toBe(409);
  expect((await request.get(`${src("SH-2041")}?session=${other.session}`)).status()).toBe(404);
  const headers = { authorization: `Bearer ${own.token}`, origin: board.url };
  const call = async (method: string, session: string) =>
    (await request.post(`${own.address}/v1/${method}`, { headers, data: { session } })).status();
  expect(await call("session/status", own.session)).toBe(200);
  expect(await call("session/status", other.session)).toBe(403);
  expect(await call("turn/start", own.session)).toBe(403);

  const policy = (await page.goto(board.url))?.headers()["content-security-policy"];
  expect(policy).toMatch(/^default-src 'none'(?!.*unsafe)/);
  expect(board.log).not.toContain(own.token);
});

test("by itself, the button takes a callback, shows results and failures, and can be themed", async ({
  page,
  board,
}) => {
  await board.start();
  await page.route(/board\.(js|css)$/, (route) =>
    route.fulfill({ body: "", contentType: route.request().url().endsWith("js") ? "text/javascript" : "text/css" }),
  );
  await page.goto(board.url);
  await page.locator("main").evaluate((main) => {
    document.documentElement.style.cssText = "color-scheme: light dark; font-family: system-ui";
    main.replaceChildren(Object.assign(document.createElement("hames-button"), { textContent: "Compare" }));
    document.body.replaceChildren(main);
  });
  const element = page.locator("hames-button");
  const press = () => button(element, "Compare").click();
  await press();
  await expect(part(element, "detail")).toContainText("set its `src` or `ticket`");
  await element.evaluate((own) => own.setAttribute("src", "/shipments/SH-0/compare"));
  await press();
  await expect(part(element, "detail")).toHaveText("No such service is on offer for this shipment. Reload the board.");
  await element.evaluate((own) => Object.assign(own, { ticket: () => ({ session: "s" }) }));
  await press();
  await expect(part(element, "detail")).toContainText("must answer with the strings `address`, `session` and `token`");

  const ends = await element.evaluateHandle((own) => {
    const ends: unknown[] = [];
    own.addEventListener("hames-end", (event) => ends.push((event as CustomEvent).detail));
    const ticket = async (session?: string) => {
      const method = session ? "GET" : "POST";
      return (await fetch(`/shipments/SH-2063/compare?session=${session}`, { method })).json();
    };
    Object.assign(own, { ticket });
    return ends;
  });
  board.model.script = () => ({ refuse: 401 });
  await press();
  await expect(part(element, "status")).toHaveText("The model could not answer");
  await inspect(page, "plain-failed");

  const output = { options: [{ service: "SV-31", reason: "On time.", evidence: ["R-303"] }] };
  board.model.script = (_, results) => (results.length ? { say: JSON.stringify(output) } : { call: "read_shipment" });
  const release = board.model.hold(1);
  await press();
  await expect(steps(element)).toHaveCount(1);
  // A framework may take it out of the page and put it back.
  await element.evaluate(async (own) => {
    const parent = own.parentElement;
    own.remove();
    await new Promise((later) => setTimeout(later));
    parent?.append(own);
  });
  release();
  await expect(element).toHaveAttribute("state", "done");
  expect(JSON.parse(await part(element, "detail").innerText())).toEqual(output);
  const session = expect.any(String);
  expect(await ends.jsonValue()).toEqual([
    { session, outcome: "provider" },
    { session, outcome: "done", output },
  ]);
  await inspect(page, "plain-done");

  await page.mouse.move(0, 0);
  await page.evaluate(() => {
    const theme = new CSSStyleSheet();
    theme.replaceSync(":root { --hames-accent: #010203 } ::part(panel) { border-radius: 1px }");
    document.adoptedStyleSheets = [theme];
  });
  await expect(part(element, "button")).toHaveCSS("background-color", "rgb(1, 2, 3)");
  await expect(part(element, "panel")).toHaveCSS("border-radius", "1px");
});

// Who gets in, and from where.

import { chromium, devices, expect } from "@playwright/test";
import jsQR from "jsqr";

import { button, composer, expectAccessible, test, transcript } from "./support";

test("the page loads without a token, a link pairs once, and a new token unpairs", async ({ app, world, browser }) => {
  const token = JSON.parse((await app.evaluate(() => localStorage.getItem("hames:token")))!);
  expect(app.url()).toBe(`${world.url}/#/`);
  const stranger = await browser.newPage();
  const addresses: string[] = [];
  stranger.on("request", (request) => addresses.push(request.url() + request.headers().referer));
  stranger.on("websocket", (socket) => addresses.push(socket.url()));
  await stranger.goto(world.links[0]!);
  await expect(stranger.getByRole("alert")).toContainText("This link has been used");
  expect(await stranger.evaluate(async () => (await fetch("/v1/sessions")).status)).toBe(401);
  await expectAccessible(stranger, "before pairing");

  await stranger.getByLabel("paste a link").fill(token);
  await button(stranger, "Pair").click();
  await expect(composer(stranger)).toBeVisible();
  expect(addresses.join()).not.toContain(token);
  await world.serve("--unpair");
  await expect(stranger.getByText("Pair this browser")).toBeVisible();
  await stranger.goto(world.links[0]!);
  await expect(stranger.getByLabel("Folder")).toHaveValue(world.project);
  await stranger.close();
});

test("a phone is paired by the QR code, and works over TLS", async ({ app, world, browser }) => {
  await world.serve("--remote", "127.0.0.1:0");
  await button(app, "Pair a device").click();
  const picture = (await app.getByRole("img", { name: "QR code" }).screenshot()).toString("base64");
  const { pixels, width, height } = await app.evaluate(async (picture) => {
    const image = Object.assign(new Image(), { src: `data:image/png;base64,${picture}` });
    await image.decode();
    const [{ width, height }, canvas] = [image, new OffscreenCanvas(image.width, image.height).getContext("2d")!];
    canvas.drawImage(image, 0, 0);
    return { pixels: canvas.getImageData(0, 0, width, height).data, width, height };
  }, picture);
  const link = jsQR(pixels, width, height)!.data;
  expect(link).toMatch(/^https:\/\/127\.0\.0\.1:\d+\/#pair=/);

  const phone = await browser.newPage({ ...devices["Pixel 7"], ignoreHTTPSErrors: true });
  world.model.on("On the road", ["Heard you."]);
  await phone.goto(link);
  await expect(phone.getByLabel("Folder")).toHaveValue(world.project);
  await composer(phone).fill("On the road");
  await button(phone, "Send").tap();
  await expect(transcript(phone)).toContainText("Heard you.");
  await button(phone, "Menu").tap();
  await phone.getByRole("link", { name: "Inbox" }).tap();
  await expect(phone.getByText("Nothing waits for you")).toBeVisible();
  await phone.close();
});

test("it can be installed, loads under 300 KB at first, and opens while hames is not running", async ({
  world,
  launchOptions,
}) => {
  // A private window can install nothing.
  const context = await chromium.launchPersistentContext(`${world.root}/profile`, launchOptions);
  try {
    const page = await context.newPage();
    await page.goto(world.links[0]!);
    await expect(composer(page)).toBeVisible();
    await page.evaluate(() => Promise.all([navigator.serviceWorker.ready, document.fonts.ready]).then(() => {}));
    const sizes = await page.evaluate(() =>
      performance.getEntries().map((entry) => (entry as PerformanceResourceTiming).transferSize ?? 0),
    );
    const bytes = sizes.reduce((sum, size) => sum + size);
    expect(bytes).toBeGreaterThan(100_000);
    expect(bytes).toBeLessThan(300_000);
    expect(await (await context.newCDPSession(page)).send("Page.getInstallabilityErrors")).toEqual({
      installabilityErrors: [],
    });

    await world.halt();
    await page.reload();
    await expect(page.getByRole("heading", { name: "hames is out of reach" })).toBeVisible();
    await world.serve();
    await expect(composer(page)).toBeVisible();
  } finally {
    await context.close();
  }
});

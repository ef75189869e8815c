// Gives each test a world, and a page that is paired with it and may neither fail nor reach elsewhere.

import AxeBuilder from "@axe-core/playwright";
import { expect, test as base, type Page } from "@playwright/test";

import { World } from "./world";

export const test = base.extend<{ world: World; app: Page }>({
  world: async ({}, use) => {
    const world = new World();
    try {
      await use(await world.start());
    } finally {
      await world.stop();
    }
  },
  app: async ({ context, page, world }, use) => {
    const faults: string[] = [];
    context.on("weberror", (failure) => faults.push(String(failure.error().stack)));
    context.on("console", (message) => /Content Security Policy/i.test(message.text()) && faults.push(message.text()));
    context.on(
      "request",
      (request) => /^(https?:\/\/127\.0\.0\.1:|data:|blob:)/.test(request.url()) || faults.push(request.url()),
    );
    // For a quick loop: the page as `npm run build` left it, without building the binary again.
    if (process.env.FRESH_PAGE) {
      const built = `${import.meta.dirname}/../../crates/hames-web/dist`;
      await context.route(/app\.(js|css)$/, (route) =>
        route.fulfill({ path: built + new URL(route.request().url()).pathname }),
      );
    }
    await page.goto(world.links[0]!);
    await expect(page.getByLabel("Folder")).toHaveValue(world.project);
    await use(page);
    expect(faults).toEqual([]);
  },
});

export const button = (page: Page, name: string | RegExp) => page.getByRole("button", { name, exact: true });
export const composer = (page: Page) => page.getByLabel("Message", { exact: true });
export const transcript = (page: Page) => page.getByRole("region", { name: "Transcript" });
export const openTab = (page: Page, name: string) =>
  page.getByRole("navigation", { name: "Session" }).getByRole("link", { name }).click();

export async function say(page: Page, text: string, key = "Enter"): Promise<void> {
  await composer(page).fill(text);
  await composer(page).press(key);
  await expect(composer(page)).toHaveValue("");
}

export async function expectAccessible(page: Page, where: string): Promise<void> {
  const { violations } = await new AxeBuilder({ page })
    .setLegacyMode()
    .options({ resultTypes: ["violations"] })
    .analyze();
  const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  expect
    .soft(
      serious.map(({ id, nodes }) => `${id}: ${nodes.map(({ html }) => html).slice(0, 3)}`),
      where,
    )
    .toEqual([]);
}

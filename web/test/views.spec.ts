// Every view, with sessions in it.

import { expect } from "@playwright/test";

import { SCREENS, stage, tour, visit } from "./scene";
import { button, expectAccessible, test, transcript } from "./support";

test("each view is accessible and fits its screen, and its controls do their work", async ({ app, world }) => {
  test.slow();
  const sessions = await stage(world, app);
  for (const [screen, colorScheme] of [
    ["phone", "dark"],
    ["desktop", "light"],
  ] as const) {
    await app.setViewportSize(SCREENS[screen]);
    await app.emulateMedia({ colorScheme });
    for (const [at, stop] of tour(world.url, sessions).entries()) {
      await visit(app, stop);
      // axe is slow, so the two take turns. `npm run pictures` has it check all four ways.
      if (at % 2 === +(screen === "phone")) await expectAccessible(app, `${stop[0]}, ${screen}`);
      const spilling = await app
        .locator("html, main, .scroll, .dock")
        .evaluateAll((boxes) => boxes.filter((box) => box.scrollWidth > box.clientWidth + 1).length);
      expect.soft(spilling, `${stop[0]}, ${screen}`).toBe(0);
    }
  }
  await app.keyboard.press("Escape");

  await button(app, "Only newer ones").click();
  await expect.poll(() => world.model.heard).toMatch(/"tool".*Only newer ones/);
  await app.getByLabel("Why not").fill("not yet");
  await button(app, "Deny").click();
  await expect.poll(() => world.model.heard).toContain("not yet");

  await app.goto(`${sessions.team}/agents`);
  await expect(app.getByRole("list", { name: "Agents" }).getByRole("listitem")).toHaveCount(5);
  await app.getByRole("link", { name: /^explore/ }).click();
  await expect(transcript(app)).toContainText("In one place.");

  await app.getByRole("link", { name: "Search" }).click();
  await app.getByRole("searchbox").fill("white teal");
  await app.getByRole("link", { name: /on teal/ }).click();
  await expect(app.locator(".found")).toContainText("It is a white h on teal.");

  await app.getByRole("link", { name: "Costs" }).click();
  const { total } = JSON.parse(await world.hames("cost", "--json"));
  await expect(app.locator(".figures dd").first()).toHaveText(`$${total.cost_usd.toFixed(2)}`);
  await expect(app.locator(".columns")).toHaveAttribute("aria-label", new RegExp(`\\$${total.cost_usd.toFixed(2)}$`));

  await app.getByRole("link", { name: "Memory" }).click();
  await button(app, "Edit user/commits").click();
  await app.getByLabel("Text").fill("Sign every commit.");
  await button(app, "Save").click();
  await button(app, "Forget project/money").click();
  await expect(app.getByRole("article")).toHaveText([/Sign every commit/]);
  expect(await world.hames("memory", "show", "commits")).toBe("Sign every commit.");
});

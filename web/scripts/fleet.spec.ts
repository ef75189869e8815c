// The page as a fleet's gateway serves it. The fleet's own tests start that, and name it in HAMES_URL and HAMES_TOKEN.

import { expect, test } from "@playwright/test";

import { button, openTab, say, transcript } from "../test/support";

test("a task on a fleet: pair, approve, reload, and every view", async ({ page }) => {
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(String(error.stack)));
  await page.goto(process.env.HAMES_URL!);
  await page.getByLabel(/token/i).fill(process.env.HAMES_TOKEN!);
  await page.keyboard.press("Enter");
  await page.getByLabel("Folder").fill(process.env.REPOSITORY!);
  await page.getByLabel("Mode", { exact: true }).selectOption({ label: "Ask first" });
  await say(page, 'call write {"path": "NEWS", "content": "second\\n"}\nsay It is written.');
  await expect(button(page, "Allow once")).toBeVisible();
  await page.reload();
  await button(page, "Allow once").click();
  await expect(transcript(page).locator(".prose")).toHaveText("It is written.");
  await page.screenshot({ path: "../target/pictures/fleet-chat.png" });

  await openTab(page, "Changes");
  await expect(page.locator(".diff .add")).toHaveText(/second/);
  await page.screenshot({ path: "../target/pictures/fleet-changes.png" });
  await openTab(page, "Audit");
  await expect(page.getByRole("main")).toContainText(/verifie/i);
  await openTab(page, "Steps");
  await expect(page.getByRole("main")).toContainText("scripted");
  await page.getByRole("link", { name: "Costs" }).click();
  await expect(page.getByRole("main")).toContainText(/tokens/i);
  await expect(page.getByRole("alert")).toHaveCount(0);
  expect(faults).toEqual([]);
});

// Sessions that fill every view, and a tour of those views. Tests check them, and the docs' pictures show them.

import { readFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";

import { expect, type Page } from "@playwright/test";

import { call } from "./model";
import { button, say, transcript } from "./support";
import type { World } from "./world";

const CART = `"""Prices a cart."""

from decimal import Decimal

VAT = Decimal("0.19")


def total(lines: list[tuple[Decimal, int]], discount: Decimal) -> Decimal:
    net = sum(round(price * (1 - discount), 2) * count for price, count in lines)
    return round(net * (1 + VAT), 2)
`;
const TEST = `from decimal import Decimal

from cart import total

assert total([(Decimal("0.35"), 100)], Decimal("0.1")) == Decimal("37.48"), "100 stickers are mispriced"
print("1 test passed")
`;
const ANSWER = `The discount was rounded **for each unit**, so a large order was off by up to half a cent per item.

- \`total\` now discounts the whole cart, and rounds once.
- \`test_cart.py\` covers the order from the report.

| 100 stickers at 10% off | Total |
|---|---|
| Before | €38.08 |
| After | €37.48 |`;

const after = (ms: number) => () => setTimeout(ms);
const todo = (done: number) =>
  call("todo", {
    items: ["Reproduce it in a test", "Fix the rounding", "Run the test"].map((text, at) => ({
      text,
      status: at < done ? "done" : at === done ? "in_progress" : "pending",
    })),
  });

export async function stage(world: World, page: Page): Promise<Record<string, string>> {
  const { model } = world;
  world.write("cart.py", CART);
  world.write("logo.png", readFileSync(`${import.meta.dirname}/../public/icon.png`));
  world.write("../billing/.git/HEAD", "ref: refs/heads/main\n");
  await world.hames("memory", "edit", "user/commits", "--text", "Commit subjects are short and imperative.");
  await world.hames(
    "memory",
    "edit",
    "project/money",
    "--text",
    "Money is a `Decimal`, and is rounded **once**, at the end.",
  );

  model.on("Look at the logo", [call("read", { path: "logo.png" })], ["It is a white **h** on teal."]);
  const logo = JSON.parse(
    (await world.hames("exec", "--json", "--model", "scripted/small", "Look at the logo")).split("\n").at(-1)!,
  ).session;
  model.on("Move invoices", [
    call("ask_user", {
      question: "Should invoices from before 2024 move too?",
      choices: ["Yes, all of them", "Only newer ones"],
    }),
  ]);
  await world.hames("exec", "--detach", "-C", "../billing", "Move invoices to the new schema");

  const areas = ["Check the checkout for injection", "Check the session cookies", "Check the dependencies"];
  areas.forEach((area, at) =>
    model.on(area, [after(300 * (at + 1)), call("grep", { pattern: "import" })], [after(500), "Nothing found."]),
  );
  model.on(
    areas[1]!,
    [after(400), call("agent", { prompt: "List where cookies are set", role: "explore" })],
    [after(300), "They are all secure."],
  );
  model.on("List where cookies", [after(700), "In one place."]);
  model.on(
    "Review the shop",
    [after(400), ...areas.map((prompt, at) => call("agent", { prompt, role: at === 1 ? "general" : "review" }))],
    [after(500), "All three reviews came back clean."],
  );
  await say(page, "Review the shop for security problems");
  await expect(transcript(page)).toContainText("came back clean");
  const team = page.url();

  const [old_string, new_string] = [
    CART.split("\n")[8],
    "    gross = sum(price * count for price, count in lines)\n    net = gross * (1 - discount)",
  ];
  model.on(
    "Large orders",
    [
      "I’ll reproduce it first.",
      todo(0),
      call("read", { path: "cart.py" }),
      call("write", { path: "test_cart.py", content: TEST }),
    ],
    [call("edit", { path: "cart.py", old_string, new_string }), call("shell", { command: "python3 -B test_cart.py" })],
    [todo(3)],
    [ANSWER],
  );
  model.on("Good, commit it", [
    call("shell", { command: 'git commit -am "Round a discount once, for the whole cart"', grants: ["write(.git)"] }),
  ]);
  await page.getByRole("link", { name: "New task" }).click();
  await say(page, "Large orders with a discount are off by a few cents. Find out why, and fix it.");
  await expect(page.getByRole("link", { name: /Review 2 files/ })).toBeVisible();
  await say(page, "Good, commit it");
  await expect(button(page, "Allow once")).toBeEnabled();
  return { team, fix: page.url(), logo: `${world.url}/#/s/${logo}` };
}

type Stop = [name: string, address: string, shown: string, act?: (page: Page) => Promise<unknown>];

export function tour(url: string, { team, fix, logo }: Record<string, string>): Stop[] {
  const comment = async (page: Page) => {
    await button(page, "Comment on line 10").click();
    await page.getByLabel("Comment on cart.py:10").fill("Refuse a discount above 100% here.");
  };
  const sidebar = async (page: Page) => (await button(page, "Menu").isVisible()) && button(page, "Menu").click();
  return [
    ["new-task", `${url}/#/`, "Recent"],
    [
      "models",
      `${url}/#/`,
      "scripted/small",
      (page) =>
        button(page, /^Model/)
          .click()
          .then(() => page.getByLabel("Model", { exact: true }).fill("scripted")),
    ],
    ["chat", fix!, "Why it asks"],
    ["calls", `${fix}/chat/20`, "gross"],
    ["picture", logo!, "on teal"],
    ["changes", `${fix}/changes/1`, "Send 1 comment", comment],
    ["agents", `${team}/agents`, "List where cookies"],
    ["steps", `${fix}/steps/3`, "messages", (page) => page.getByText("messages", { exact: true }).click()],
    ["audit", `${team}/audit`, "The log is verified"],
    ["session-parts", `${fix}/parts`, "tool.shell"],
    ["inbox", `${url}/#/inbox`, "Only newer ones"],
    ["search", `${url}/#/search`, "rounded", (page) => page.getByRole("searchbox").fill("discount")],
    ["costs", `${url}/#/costs`, "Takeovers"],
    ["memory", `${url}/#/memory`, "Edit project/money"],
    ["parts", `${url}/#/parts`, "tool.shell"],
    [
      "pairing",
      `${url}/#/inbox`,
      "works once",
      (page) => sidebar(page).then(() => button(page, "Pair a device").click()),
    ],
  ];
}

export async function visit(page: Page, [, address, shown, act]: Stop): Promise<void> {
  while (await page.locator("dialog, .drawn").count()) await page.keyboard.press("Escape");
  await page.goto(address);
  await act?.(page);
  await expect(page.locator("main, dialog").getByText(shown).first()).toBeAttached();
  await expect(
    page.getByRole("status", { name: "Loading" }).or(page.locator(".approval .danger:disabled")),
  ).toHaveCount(0);
}

export const SCREENS = { desktop: { width: 1360, height: 940 }, phone: { width: 390, height: 800 } };

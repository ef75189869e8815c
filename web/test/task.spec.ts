// Working with an agent, from the prompt to the undo.

import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";

import { expect } from "@playwright/test";

import { call, gate } from "./model";
import { button, composer, expectAccessible, openTab, say, test, transcript } from "./support";
import { BINARY } from "./world";

test("a whole task: prompt, stream, reload, approve from a second tab, review, comment and undo", async ({
  app,
  world,
  context,
}) => {
  const [first, second] = [gate(), gate()];
  world.write("greet.txt", "Hello\nwrold\n");
  world.model.on(
    "Fix the typo",
    ["I will **look** ", first.wait, "at the file ", second.wait, "first.", call("read", { path: "greet.txt" })],
    [call("edit", { path: "greet.txt", old_string: "wrold", new_string: "world" })],
    ["The typo is fixed."],
  );
  await app.getByLabel("Mode", { exact: true }).selectOption({ label: "Ask first" });
  await say(app, "Fix the typo");
  await expect(app.getByText("Working", { exact: true })).toBeVisible();

  await composer(app).fill("a draft\nof two lines");
  await app.reload();
  await expect(composer(app)).toHaveValue("a draft\nof two lines");
  await expect(app.getByText("sandboxed")).toBeVisible();
  first.open();
  await expect(transcript(app)).toContainText("… at the file");
  second.open();
  await expect(transcript(app).locator("strong")).toHaveText("look");

  const other = await context.newPage();
  await other.goto(`${world.url}/#/inbox`);
  await expect(other.getByRole("region", { name: "Edit greet.txt?" })).toContainText("−wrold+world");
  await expect(app).toHaveTitle(/^\(1\) Fix the typo/);
  expect(world.read("greet.txt")).toBe("Hello\nwrold\n");
  await button(other, "Allow once").click();
  await expect(other.getByText("Nothing waits for you")).toBeVisible();
  await other.goto(app.url());
  for (const tab of [app, other]) {
    await expect(transcript(tab).locator(".prose")).toHaveText([
      "I will look at the file first.",
      "The typo is fixed.",
    ]);
    await expect(button(tab, "Allow once")).toHaveCount(0);
  }
  expect(world.read("greet.txt")).toBe("Hello\nworld\n");

  world.model.on(
    "Capitalise it",
    [call("edit", { path: "greet.txt", old_string: "world", new_string: "World" })],
    ["Capitalised."],
  );
  await app.getByLabel("Mode", { exact: true }).selectOption({ label: "Auto" });
  await app.getByRole("link", { name: /Review 1 file/ }).click();
  await button(app, "Comment on line 2").click();
  await app.keyboard.type("Capitalise it");
  await app.reload();
  await button(app, "Send 1 comment").click();
  await expect(transcript(other)).toContainText("Capitalised.");
  expect(world.model.heard).toContain("greet.txt:2\\n> world\\nCapitalise it");

  await openTab(app, "Changes");
  await expect(app.locator(".diff .add")).toHaveText(/World/);
  await button(app, "Reject").click();
  await expect(button(app, "Reject")).toHaveAttribute("aria-pressed", "true");
  const confirm = async (opener: string, verb: string, text: string) => {
    await button(app, opener).click();
    await expect(app.getByRole("dialog")).toContainText("restore greet.txt");
    await app.getByRole("dialog").getByRole("button", { name: verb }).click();
    await expect(app.getByRole("dialog")).toHaveCount(0);
    expect(world.read("greet.txt")).toBe(text);
  };
  await confirm("Undo", "Undo", "Hello\nworld\n");
  await confirm("Redo", "Redo", "Hello\nWorld\n");
  await app.getByLabel("Turn").selectOption({ label: "Turn 1: Fix the typo" });
  await confirm("Undo from here", "Undo", "Hello\nwrold\n");
  await expect(transcript(other)).toContainText(/Undid the changes of turn (1, 2|2, 1)/);
});

test("a running turn shows its output and todos, and is steered, queued for and interrupted", async ({
  app,
  world,
}) => {
  const items = [{ text: "Build it", status: "in_progress" }];
  const command = "echo compiling; until [ -e go-on ]; do sleep 0.05; done";
  world.model.on("Build", [call("todo", { items }), call("shell", { command })]);
  world.model.on("Use clang", ["Switching", gate().wait]);
  await say(app, "Build");
  await expect(transcript(app).locator(".terminal")).toHaveText("compiling");
  await say(app, "Use clang");
  await say(app, "Then deploy", "Alt+Enter");
  await expect(app.locator(".pending > *")).toHaveText([
    /Build it/,
    /Use clang\s*at the next step/,
    /Then deploy\s*queued/,
  ]);
  await expectAccessible(app, "a running turn");
  world.write("go-on", "");
  await expect(transcript(app)).toContainText("Switching");
  expect(world.model.heard).not.toContain("Then deploy");

  await composer(app).press("Escape");
  await expect(transcript(app)).toContainText("Interrupted");
  await button(app, "Take back").click();
  await expect(app.getByText("Then deploy")).toHaveCount(0);

  await button(app, "Model: scripted/large").click();
  await app.getByLabel("Model", { exact: true }).fill("scripted small");
  await button(app, /^scripted\/small/).click();
  await expect(button(app, "Model: scripted/small")).toBeVisible();
  world.model.on("What is this", ["A letter."]);
  await app
    .locator("[type=file]")
    .setInputFiles({ name: "h.png", mimeType: "image/png", buffer: readFileSync("public/icon.png") });
  await expect(button(app, "Remove h.png")).toBeVisible();
  await say(app, "What is this?");
  await expect(transcript(app).getByRole("img", { name: "h.png" })).toHaveJSProperty("naturalWidth", 192);
  await expect(transcript(app)).toContainText("A letter.");
  expect(world.model.requests.at(-1)!.model).toBe("small");

  await openTab(app, "Steps");
  await button(app, "Exact").click();
  expect(JSON.parse(await app.locator(".code pre").innerText())).toEqual(world.model.requests.at(-1));
});

test("a session in the terminal is followed and approved here, by keyboard", async ({ app, world }) => {
  world.model.on("From the terminal", [call("write", { path: "note.txt", content: "hi" })], ["Written for both."]);
  const inTerminal =
    "import pty, sys; pty.spawn(['sh', '-c', 'stty rows 30 cols 100; exec \"$@\"', '-', *sys.argv[1:]])";
  const terminal = spawn("python3", ["-c", inTerminal, BINARY, "--mode", "ask", "From the terminal"], {
    cwd: world.project,
    env: { ...world.env, TERM: "xterm" },
  });
  let screen = "";
  terminal.stdout.on("data", (data) => (screen += data));
  try {
    await expect.poll(() => screen).toContain("Allow this?");
    await app.keyboard.press("Alt+i");
    await app.locator("main").getByRole("link", { name: "From the terminal" }).press("Enter");
    await expect(button(app, "Allow once")).toBeEnabled();
    await expect(composer(app)).toBeFocused();
    for (let presses = 0; presses < 9 && (await app.locator(":focus").textContent()) !== "Allow once"; presses++) {
      await app.keyboard.press("Shift+Tab");
    }
    await app.keyboard.press("Enter");
    await expect(transcript(app)).toContainText("Written for both.");
    await expect.poll(() => screen).toContain("Written for both.");
    expect(world.read("note.txt")).toBe("hi");
  } finally {
    terminal.kill();
  }
});

test("a lost connection catches up with each step once, and a killed daemon's turn goes on", async ({ app, world }) => {
  const [away, never] = [gate(), gate()];
  const steps = [1, 2, 3, 4].map((step) => [`Step ${step}.`, call("read", { path: `${step}` })]);
  world.model.on("Count", steps[0]!, [away.wait, ...steps[1]!], steps[2]!, steps[3]!, [never.wait]);
  await say(app, "Count");
  await expect(transcript(app)).toContainText("Step 1.");
  await world.halt();
  await expect(app.getByText("Reconnecting")).toBeVisible();
  await composer(app).fill("Kept");
  await composer(app).press("Enter");
  await expect(app.getByText("hames is out of reach")).toBeVisible();
  away.open();
  await expect.poll(() => world.model.requests.length).toBe(5);
  await world.serve();
  await expect(transcript(app).locator(".prose")).toHaveText(["Step 1.", "Step 2.", "Step 3.", "Step 4."]);
  await expect(composer(app)).toHaveValue("Kept");

  process.kill(JSON.parse(await world.hames("daemon", "status", "--json")).pid, "SIGKILL");
  world.model.on("Count", ...steps, ["Counted."]);
  await button(app, "Continue").click();
  await expect(transcript(app).locator(".prose")).toHaveText(["Step 1.", "Step 2.", "Step 3.", "Step 4.", "Counted."]);
});

test("a session that asks first still does after the daemon has let go of it", async ({ app, world }) => {
  const write = (path: string) => [call("write", { path, content: "" })];
  world.model.on("Write", write("one"), write("two"));
  await app.getByLabel("Mode", { exact: true }).selectOption({ label: "Ask first" });
  await say(app, "Write");
  await expect(button(app, "Allow once")).toBeVisible();
  await app.goto("about:blank");
  await world.hames("daemon", "stop");
  await app.goto(`${world.url}/#/inbox`);
  await button(app, "Allow once").click();
  await expect(app.getByRole("region", { name: /two\?/ })).toBeVisible();
  expect([world.read("one"), world.read("two")]).toEqual(["", undefined]);
});

test("a review shows line ends, modes and odd names, and an undo that was held up can be finished", async ({
  app,
  world,
}) => {
  world.write("dos", "one\r\ntwo\r\n");
  world.write("run", "true\n");
  const command = "printf 'one\\ntwo\\n' > dos; chmod +x run; printf '\\0' > blob; ln -s run link; echo x > $'a\\tb'";
  world.model.on("Change", [call("shell", { command })]);
  await say(app, "Change");
  await app.getByRole("link", { name: /Review 5 files/ }).click();
  await expect(app.locator(".file summary")).toHaveText([
    /a\\tb/,
    /blob.*binary/,
    /dos/,
    /link.*link/,
    /run.*made executable/,
  ]);
  await expect(app.locator(".diff .del").first()).toContainText("one⟨U+000D⟩");
  const undo = async () => {
    await button(app, "Undo").click();
    await app.getByRole("dialog").getByRole("button", { name: "Undo" }).click();
  };
  world.write("dos", "mine\n");
  await undo();
  await expect(app.getByText("Undone in part", { exact: true })).toBeVisible();
  world.write("dos", "one\ntwo\n");
  await undo();
  await expect(app.getByText("Undone", { exact: true })).toBeVisible();
  expect(world.read("dos")).toBe("one\r\ntwo\r\n");
});

test("a first task asks for a model, takes ~ as a folder, and a question takes no empty answer", async ({
  app,
  world,
}) => {
  world.write("../home/config.toml", world.read("../home/config.toml")!.replace(/^model.*/, ""));
  await app.reload();
  await expect(button(app, "Model: none")).toBeVisible();
  await app.getByLabel("Folder").fill("~/storefront");
  world.model.on("Ask", [call("ask_user", { question: "Which?", choices: ["a", "b"] })]);
  await composer(app).fill("Ask");
  await composer(app).press("Enter");
  await app.getByLabel("Model", { exact: true }).fill("large");
  await app.keyboard.press("Enter");
  await expect(app.getByRole("dialog")).toContainText("Choose one from the list");
  await app.getByRole("dialog").getByLabel("Model", { exact: true }).fill("scripted/large");
  await app.keyboard.press("Enter");
  await button(app, "Send").click();
  await expect(button(app, "a")).toBeEnabled();
  await expect(button(app, "Answer")).toBeDisabled();
  await say(app, "neither");
  await expect(transcript(app)).toContainText("Done.");
  expect(world.model.requests.at(-1)!.messages.at(-1)).toMatchObject({
    role: "tool",
    content: expect.stringContaining("neither"),
  });
});

test("what a model or a tool writes stays text", async ({ app, world }) => {
  const markup = `<img src="${world.model.url}/a" onerror="document.title='ran'"><script>document.title='ran'</script>`;
  const links = `![a chart](${world.model.url}/b) [click](javascript:alert(1)) [inward](#/inbox) [out](https://example.com/)`;
  world.write("page.html", markup);
  world.model.on(
    "<b>Show",
    [call("shell", { command: "cat page.html # \u202e" })],
    [`${markup}\n\n${links}`, call("read", { path: "." })],
    ["[".repeat(50_000)],
  );
  const asked: string[] = [];
  app.on("request", (request) => request.url().startsWith(world.model.url) && asked.push(request.url()));
  await say(app, "<b>Show</b>");
  await expect(transcript(app)).toContainText("Turn 1");
  await transcript(app).press("Home");
  await expect(transcript(app).locator(".terminal")).toHaveText(markup);
  await expect(transcript(app)).toContainText("cat page.html # ⟨U+202E⟩");
  await expect(transcript(app).locator(".prose").first()).toContainText(markup);
  await expect(transcript(app).locator(".prose a")).toHaveText(["a chart (not loaded)", "out"]);
  await expect(app.locator("main :is(img, script, b)")).toHaveCount(0);
  await expect(app).toHaveTitle("<b>Show</b> · hames");
  expect(asked).toEqual([]);
});

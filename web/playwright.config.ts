import { execSync } from "node:child_process";

import { defineConfig } from "@playwright/test";

// Without one on the PATH, Playwright looks for its own, from `npx playwright install chromium`.
const executablePath = execSync("command -v chromium || command -v google-chrome || true").toString().trim();
const args = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-gpu"];

export default defineConfig({
  projects: [
    { name: "tests", testDir: "test" },
    { name: "scripts", testDir: "scripts" },
  ],
  outputDir: "../target/web-tests",
  reporter: "list",
  workers: 2,
  timeout: 180_000,
  expect: { timeout: 30_000 },
  use: { actionTimeout: 30_000, launchOptions: { args, ...(executablePath && { executablePath }) } },
});

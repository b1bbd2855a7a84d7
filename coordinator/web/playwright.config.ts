import { execFileSync } from "node:child_process";

import { defineConfig } from "@playwright/test";

const chromium =
  process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();

export default defineConfig({
  testDir: "tests",
  workers: 1,
  timeout: 120_000,
  expect: { timeout: 30_000 },
  reporter: "list",
  // The coordinator's certificate is from its own CA.
  use: { ignoreHTTPSErrors: true, launchOptions: { executablePath: chromium } },
});

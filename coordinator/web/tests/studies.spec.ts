import { expect } from "@playwright/test";

import { GetBisectionResponseSchema } from "../gen/regatta/v1/bisection_service_pb";
import {
  GetStudyResponseSchema,
  ListStudiesResponseSchema,
} from "../gen/regatta/v1/study_service_pb";
import { ListBaselinesResponseSchema } from "../gen/regatta/v1/tuning_service_pb";
import { checkAccessible } from "./accessible";
import { MARKUP, answer, test } from "./lab";

const CANARY =
  "[canary]\nbuiltin = false\ndepth = 1\n[[canary.case]]\nprompt = 'a'\nmax_tokens = 1\npattern = 'bold'";

test("a tuning shows its decisions, and the baseline in force", async ({ lab, page }) => {
  await page.goto(await lab.dashboard());
  await page.getByRole("link", { name: "Studies" }).click();
  await expect(page.getByText("No studies yet")).toBeVisible();
  const { outcome } = JSON.parse(await lab.run(`tune ${lab.plan(CANARY)} --rounds 2 --json`));
  await expect(page.getByRole("row", { name: /deep quick/ })).toContainText("192 passed");
  await expect(page.locator("h2 .badge")).toContainText(outcome);
  // The browser also uses the CPU, so the rounds may be disturbed, and a disturbed tuning sets no
  // baseline.
  const { baselines } = JSON.parse(await lab.run("baseline list --json"));
  await expect(page.getByText("in force")).toHaveCount(baselines.length);
  await checkAccessible(page);
});

test("a tuning that is cancelled says so, and so does each of its trials", async ({
  lab,
  page,
}) => {
  const flags = await (await lab.fleet()).flagsFor("submit");
  lab.hold();
  await lab.run(`tune ${lab.plan(CANARY)} --detach ${flags}`);
  await page.goto(await lab.dashboard(flags));
  await page.getByRole("link", { name: "Studies" }).click();
  page.once("dialog", (dialog) => dialog.accept());
  await page.getByRole("button", { name: "Cancel" }).click();
  await expect(page.locator("main .badge")).toHaveText([/cancelled/, /cancelled/, /cancelled/]);
});

test("each of several baselines says what it is for", async ({ lab, page }) => {
  const shared = { hardware: "box", metric: "decode_tok_s", value: 20, current: true };
  const side = { agent: "a", model: "m", engineLabel: "openai", workload: "fixed" };
  await answer(page, "TuningService/ListBaselines", ListBaselinesResponseSchema, {
    baselines: [
      { ...shared, side, shape: "64 tokens in", url: "http://127.0.0.1:1/v1" },
      { ...shared, side, shape: "64 tokens in", url: "http://127.0.0.1:2/v1" },
      { ...shared, side, shape: "512 tokens in", quantization: "Q8_0" },
    ],
  });
  await page.goto(await lab.dashboard());
  await page.getByRole("link", { name: "Studies" }).click();
  await expect(page.locator("tbody tr")).toHaveText([
    /:1\/v1.*64 t/,
    /:2\/v1.*64 t/,
    /Q8_0.*512 t/,
  ]);
  await checkAccessible(page);
});

test("a capacity search shows each load, and prices a load to serve", async ({ lab, page }) => {
  const line = `capacity ${lab.plan()} --set rounds=1 --tpot-ms 2000 --max 2 --json`;
  const { curves } = JSON.parse(await lab.run(line));
  await page.goto(await lab.dashboard());
  await page.getByRole("link", { name: "Studies" }).click();
  const quick = page.getByRole("row", { name: /quick/ });
  await expect(quick.first().locator("data").first()).toHaveText(String(curves[1].capacity));
  await expect(quick.first()).toContainText(/a p99 of only \d+\srequests is probably too low/);
  // The server takes any load, but noise may make the second one add no throughput.
  await expect(quick.first().getByText("at least")).toHaveCount(
    curves[1].stop === "ceiling" ? 1 : 0,
  );
  await expect(page.getByText("limit: 2,000 ms")).toBeVisible();

  await page.getByLabel("Load to serve").fill(String(10 * curves[1].capacity));
  await page.keyboard.press("Enter");
  await page.getByLabel(/quick\/v1/).fill("3");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("row", { name: /quick 10 .*30\.0/ })).toBeVisible();
  await checkAccessible(page);
});

test("a bisection shows its slowdown and its trials", async ({ lab, page }) => {
  const study = { id: "3f9a1c2e", kind: "bisection", outcome: "found", summary: "v3 is slow" };
  const speed = { estimate: 0.5, low: 0.45, high: 0.55 };
  const trial = { purpose: "search", baseline: "v1", rounds: 3 };
  await answer(page, "StudyService/ListStudies", ListStudiesResponseSchema, { studies: [study] });
  await answer(page, "StudyService/GetStudy", GetStudyResponseSchema, { study });
  await answer(page, "BisectionService/GetBisection", GetBisectionResponseSchema, {
    bisection: {
      metric: "decode_tok_s",
      slowdowns: [{ before: { id: "v2" }, suspects: [{ id: "v3", subject: MARKUP }], speed }],
      trials: [
        { ...trial, candidate: "v3", speed: 0.5, interval: speed, finding: "slow" },
        { ...trial, candidate: "v2", speed: 1, finding: "fast" },
        { ...trial, candidate: "v4", finding: "failed", reason: "it does not build" },
      ],
    },
  });
  await page.goto(await lab.dashboard());
  await page.getByRole("link", { name: "Studies" }).click();
  await expect(page.getByRole("row", { name: MARKUP })).toContainText("−50.0%−55.0% to −45.0%");
  await expect(page.locator(".point-label")).toHaveText(["v3", "v2"]);
  await expect(page.getByRole("row", { name: /v4/ })).toContainText("it does not build");
  await checkAccessible(page);
});

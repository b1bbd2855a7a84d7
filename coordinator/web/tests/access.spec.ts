import { createServer } from "node:http";
import type { AddressInfo } from "node:net";

import { expect } from "@playwright/test";

import { checkAccessible } from "./accessible";
import { MARKUP, frame, test } from "./lab";

test("the coordinator's page needs a token, and a reader cannot start work", async ({
  lab,
  page,
}) => {
  const { url, token, flagsFor } = await lab.fleet();
  const run = JSON.parse(await lab.run(`run ${lab.plan()} --json ${await flagsFor("submit")}`)).run;
  const response = await page.goto(`${url}#/run?run=${run}`);
  expect(response?.headers()["content-security-policy"]).toContain("default-src 'none'");
  await page.getByLabel("Token").fill("wrong");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("alert")).toContainText("token");
  await checkAccessible(page);
  await page.getByLabel("Token").fill(await token("read --name viewer"));
  await page.keyboard.press("Enter");
  await expect(page.locator(".jobs > li")).toHaveCount(2);
  await expect(page.getByRole("button", { name: "Run again" })).toHaveCount(0);

  await lab.run("token revoke viewer");
  await expect(page.getByRole("alert")).toContainText("revoked");
});

test("the loopback page needs its key, and refuses other host names", async ({
  lab,
  page,
  request,
}) => {
  const [origin, key] = (await lab.dashboard()).split("/#token=");
  await page.goto(origin);
  await expect(page.getByText("key is missing or wrong")).toBeVisible();
  await page.goto(`${origin}/#token=${key}`);
  await expect(page.getByText("No results yet")).toBeVisible();
  expect(page.url()).not.toContain(key);

  const call = (method: string, headers: Record<string, string>) =>
    request.post(`${origin}/regatta.v1.${method}`, {
      headers: { "content-type": "application/grpc-web+proto", ...headers },
      data: Buffer.alloc(5),
    });
  const authorization = `Bearer ${key}`;
  expect((await call("RunService/ListRuns", {})).headers()["grpc-status"]).toBe("16");
  const forbidden = await call("RunService/DeleteRun", { authorization });
  expect(forbidden.headers()["grpc-status"]).toBe("7");
  const allowed = await call("RunService/ListRuns", { authorization, origin });
  expect(await allowed.text()).toContain("grpc-status:0");
  const foreigners = { host: "rebound.example", origin: "http://other.example" };
  for (const [header, name] of Object.entries(foreigners)) {
    expect((await call("RunService/ListRuns", { authorization, [header]: name })).status()).toBe(
      403,
    );
  }
  await expect(lab.run("dashboard --listen 0.0.0.0:0")).rejects.toThrow("only loopback");
});

/** A gRPC-Web message whose first field is this text. */
function naming(text: string): Buffer {
  return frame(Buffer.from([10, text.length, ...Buffer.from(text)]));
}

test("a read token changes nothing through the loopback page, which says when it is revoked", async ({
  lab,
  page,
  request,
}) => {
  const { flagsFor } = await lab.fleet();
  const submitter = await flagsFor("submit");
  const { run } = JSON.parse(await lab.run(`run ${lab.plan()} --json ${submitter}`));
  await lab.run(`schedule add plan.toml --name nightly --every 6h ${submitter}`);
  const url = await lab.dashboard(await flagsFor("read --name viewer"));
  const [origin, key] = url.split("/#token=");
  await page.goto(url);
  for (const [view, text] of [
    ["overview", "tok/s"],
    [`run?run=${run}`, "2 succeeded"],
    ["schedule?name=nightly", "every 6 hours"],
    ["start", "This token can only read"],
  ]) {
    await page.goto(`${origin}/#/${view}`);
    await expect(page.getByText(text).first()).toBeVisible();
    await expect(page.locator("button:not(.save), a.primary, input")).toHaveCount(0);
  }

  const changes = {
    Alert: ["AcknowledgeAlerts"],
    Capacity: ["CancelCapacitySearch"],
    Plan: ["FreezePlan"],
    Run: ["SubmitRun", "RepeatRun", "RetryRun", "CancelRun", "TagRun", "SetRunNote", "DeleteRun"],
    Schedule: ["AddSchedule", "RunSchedule", "PauseSchedule", "RemoveSchedule"],
    Study: ["CancelStudy"],
  };
  for (const [service, methods] of Object.entries(changes)) {
    for (const method of methods) {
      const answer = await request.post(`${origin}/regatta.v1.${service}Service/${method}`, {
        headers: { "content-type": "application/grpc-web+proto", authorization: `Bearer ${key}` },
        data: naming(run),
      });
      expect(answer.headers()["grpc-status"], method).toBe("7");
    }
  }

  await page.getByRole("link", { name: "Fleet" }).click();
  await lab.run("token revoke viewer");
  await expect(page.getByRole("heading", { name: "refuses the token" })).toBeVisible();
  await expect(page.getByRole("alert")).toHaveText("this token has been revoked");
  await page.reload();
  await expect(page.getByRole("alert")).toHaveText("this token has been revoked");
});

test("another site cannot start a run, even if it knows the key", async ({
  lab,
  page,
  context,
}) => {
  const { run } = JSON.parse(await lab.run(`run ${lab.plan()} --json`));
  const url = await lab.dashboard();
  const [origin, key] = url.split("/#token=");
  await page.goto(url);
  const site = createServer((_, response) => response.end("Another site")).listen(0, "127.0.0.1");
  const other = await context.newPage();
  await other.goto(`http://127.0.0.1:${(site.address() as AddressInfo).port}/`);

  const repeat = async ({ target, key, bytes, mode }: Record<string, string | number[]>) => {
    const headers = {
      "content-type": "application/grpc-web+proto",
      authorization: `Bearer ${key}`,
      "regatta-words": "open",
    };
    const body = new Uint8Array(bytes as number[]);
    const sent = fetch(`${target}`, { method: "POST", mode: mode as RequestMode, headers, body });
    return sent.then((response) => response.text()).catch(() => "refused");
  };
  const call = {
    target: `${origin}/regatta.v1.RunService/RepeatRun`,
    key,
    bytes: [...naming(run)],
  };
  expect(await other.evaluate(repeat, { ...call, mode: "cors" })).toBe("refused");
  await other.evaluate(repeat, { ...call, mode: "no-cors" });
  // A link can only lead to a preview.
  const workload = JSON.parse(await lab.run("show --json")).results[0].workload_digest;
  await other.goto(
    `${origin}/#/gap?${new URLSearchParams({ workload, model: MARKUP, agent: "local" })}`,
  );
  await expect(other.getByRole("button", { name: "Start" })).toBeVisible();
  site.close();
  const countRuns = async () => JSON.parse(await lab.run("runs --json")).runs.length;
  expect(await countRuns()).toBe(1);

  // The same call from the dashboard's own page does start a run.
  expect(await page.evaluate(repeat, { ...call, mode: "cors" })).toContain("grpc-status:0");
  expect(await countRuns()).toBe(2);
});

// The test fixture: the real binary with a temporary home, and a fake server for it to measure.

import { type ChildProcess, execFile, spawn } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { basename, join, resolve } from "node:path";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import { type DescMessage, type MessageInitShape, create, toBinary } from "@bufbuild/protobuf";
import { type Page, test as base, expect } from "@playwright/test";

const ROOT = resolve(import.meta.dirname, "../../..");
const BINARY = resolve(ROOT, process.env.CARGO_TARGET_DIR ?? "target", "debug/regatta");
/** A folder with a built app.js and app.css, to test in place of those in the binary. */
const BUNDLE = process.env.BUNDLE;
const TRAILERS_FLAG = 0x80;
export const MARKUP = "<img src=x onerror=alert(1)><b>bold</b>";

class Lab {
  folder = mkdtempSync(join(tmpdir(), "regatta-web-"));
  env = {
    PATH: process.env.PATH,
    REGATTA_HOME: join(this.folder, "home"),
    REGATTA_CACHE: join(this.folder, "cache"),
    REGATTA_REMEASURE: "0",
    REGATTA_GITHUB_URL: "http://127.0.0.1:1",
  };
  children: ChildProcess[] = [];
  /** The server answers no completion until this promise resolves. */
  gate = Promise.resolve();
  /** Every nth completion is refused. */
  refuseEvery = Infinity;
  /** The body of a refusal. */
  refusal = "{}";
  completions = 0;

  server = createServer(async (request, response) => {
    if (request.method !== "POST") return response.writeHead(404).end();
    const { max_tokens: tokens } = (await json(request)) as { max_tokens: number };
    await this.gate;
    if (++this.completions % this.refuseEvery === 0)
      return response.writeHead(503).end(this.refusal);
    const send = (event: object) => response.write(`data: ${JSON.stringify(event)}\n\n`);
    for (let token = 0; token < tokens; token++) {
      await sleep(request.url?.startsWith("/slow") ? 30 : 10);
      send({ choices: [{ delta: { content: MARKUP } }] });
    }
    send({
      choices: [{ finish_reason: "length" }],
      usage: { prompt_tokens: 64, completion_tokens: tokens },
    });
    response.end("data: [DONE]\n\n");
  }).listen(0, "127.0.0.1");

  /** Writes a plan with two engines, one three times as fast as the other. The model's name is HTML. */
  plan(rest = ""): string {
    const { port } = this.server.address() as AddressInfo;
    const engine = (name: string) =>
      `[[engine]]\nkind = 'openai'\nname = '${name}'\nurl = 'http://127.0.0.1:${port}/${name}/v1'`;
    const workload =
      "[[workload]]\nkind = 'fixed'\nprompt_tokens = 64\noutput_tokens = 4\nrequests = 4\nwarmup = 0";
    return this.write(
      "plan.toml",
      [
        `name = '${MARKUP}'\nrounds = 2\n[[model]]\nname = '${MARKUP}'`,
        engine("slow"),
        engine("quick"),
        workload,
        rest,
      ].join("\n"),
    );
  }

  write(name: string, text: string): string {
    writeFileSync(join(this.folder, name), text);
    return name;
  }

  async run(line: string): Promise<string> {
    return (
      await promisify(execFile)(BINARY, line.split(" "), { cwd: this.folder, env: this.env })
    ).stdout.trim();
  }

  /** Starts a command, and resolves to the pattern's first group once its output matches. */
  start(line: string, pattern: RegExp, env = {}): Promise<string> {
    const child = spawn(BINARY, line.split(" "), {
      cwd: this.folder,
      env: { ...this.env, ...env },
    });
    this.children.push(child);
    let output = "";
    return new Promise((resolve, reject) => {
      const onOutput = (bytes: Buffer) => {
        const match = pattern.exec((output += bytes.toString()));
        if (match) resolve(match[1]);
      };
      child.stdout.on("data", onOutput);
      child.stderr.on("data", onOutput);
      child.on("exit", (_, signal) => {
        // Otherwise a crash shows only as the timeout of whatever waits for the command.
        if (signal && signal !== "SIGKILL") console.error(`regatta died of ${signal}:\n${output}`);
        reject(new Error(output));
      });
    });
  }

  dashboard(flags = ""): Promise<string> {
    return this.start(`dashboard ${flags}`.trim(), /^(http\S+)\n/m);
  }

  /** Starts a coordinator and an agent. `flagsFor` returns the CLI flags that connect with a role. */
  async fleet(coordinatorFlags = "") {
    const line = `coordinator --listen 127.0.0.1:0 ${coordinatorFlags}`.trim();
    const address = await this.start(line, /listening on (\S+)\n/);
    const token = (role: string) => this.run(`token create --role ${role}`);
    const flagsFor = async (role: string) =>
      `--coordinator ${address} --token ${await token(role)}`;
    const addAgent = async (name: string, env = {}) => {
      const line = `agent --name ${name} --label site=lab ${await flagsFor("agent")}`;
      await this.start(line, /online as (\w+)/, env);
    };
    await addAgent("spark");
    return {
      url: `https://${address}/`,
      token,
      flagsFor,
      /** Starts another agent, with a home and a cache of its own. */
      addAgent: (name: string) => {
        const folder = join(this.folder, name);
        return addAgent(name, { REGATTA_HOME: folder, REGATTA_CACHE: join(folder, "cache") });
      },
    };
  }

  /** Holds back the server's completions until the returned function is called. */
  hold(): () => void {
    let release = () => {};
    this.gate = new Promise((resolve) => (release = resolve));
    return release;
  }
}

/** Wraps a message, or with `flags` the trailers, as gRPC-Web sends it. */
export function frame(bytes: Uint8Array, flags = 0): Buffer {
  const header = Buffer.alloc(5, flags);
  header.writeUInt32BE(bytes.length, 1);
  return Buffer.concat([header, bytes]);
}

/** Answers one RPC in the coordinator's place, for data that needs hardware or a real engine. */
export async function answer<Schema extends DescMessage>(
  page: Page,
  rpc: string,
  schema: Schema,
  message: MessageInitShape<Schema>,
): Promise<void> {
  const body = Buffer.concat([
    frame(toBinary(schema, create(schema, message))),
    frame(Buffer.from("grpc-status:0\r\n"), TRAILERS_FLAG),
  ]);
  await page.route(`**/regatta.v1.${rpc}`, (route) =>
    route.fulfill({ contentType: "application/grpc-web+proto", body }),
  );
}

export const test = base.extend<{ lab: Lab }>({
  // After every test, check that the page obeyed its content security policy, called only its own
  // origin, and rendered no HTML from data.
  lab: async ({ page, context }, use) => {
    if (BUNDLE) {
      await context.route(/\/app\.(js|css)$/, (route) =>
        route.fulfill({ path: join(BUNDLE, basename(route.request().url())) }),
      );
    }
    const lab = new Lab();
    const faults: string[] = [];
    await new Promise((listening) => lab.server.once("listening", listening));
    page.on("pageerror", (error) => faults.push(error.message));
    page.on(
      "console",
      (line) => /Content.Security|Trusted/.test(line.text()) && faults.push(line.text()),
    );
    page.on(
      "request",
      (request) =>
        /^(file|data|blob):|\/\/127\.0\.0\.1:/.test(request.url()) || faults.push(request.url()),
    );
    page.on("request", (request) => {
      const isCall = request.url().includes("/regatta.v1.");
      if (isCall && request.headers()["regatta-words"] !== "open")
        faults.push(`no regatta-words header: ${request.url()}`);
    });
    await use(lab);
    lab.children.forEach((child) => child.kill("SIGKILL"));
    lab.server.closeAllConnections();
    lab.server.close();
    rmSync(lab.folder, { recursive: true, maxRetries: 5 });
    await expect(page.locator("img, b")).toHaveCount(0);
    expect(faults).toEqual([]);
  },
});

// A home, a project and a scripted model of their own, and `hames web` serving them.

import { execFile, spawn, type ChildProcessWithoutNullStreams } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, resolve } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

import { Model } from "./model";

export const BINARY = resolve(process.env.HAMES_BIN ?? `${import.meta.dirname}/../../target/debug/hames`);

export class World {
  readonly root = realpathSync(mkdtempSync(`${tmpdir()}/hames-`));
  readonly project = `${this.root}/storefront`;
  readonly model = new Model();
  readonly env = { PATH: process.env.PATH, HOME: this.root, HAMES_HOME: `${this.root}/home`, HAMES_DAEMON_LINGER: "5" };
  /** The links that `hames web` printed: for this machine, and with `--remote` for others. */
  links: string[] = [];
  url = "";
  #server?: ChildProcessWithoutNullStreams;

  async start(): Promise<this> {
    const { url } = await this.model.start();
    const prices = (input: number) =>
      `context_window = 200000\nprices = { input = ${input}, output = ${5 * input}, cache_read = ${input / 10} }`;
    this.write(
      "../home/config.toml",
      `model = "scripted/large"\n[providers.scripted]\nbase_url = "${url}"\n[models."scripted/large"]\n${prices(3)}\n[models."scripted/small"]\n${prices(1)}\n`,
    );
    this.write(".git/HEAD", "ref: refs/heads/main\n");
    await this.serve();
    return this;
  }

  /** Starts `hames web`, or starts it again on the same port. */
  async serve(...flags: string[]): Promise<void> {
    await this.halt();
    const port = this.url ? new URL(this.url).port : "0";
    const server = (this.#server = spawn(BINARY, ["web", "--no-open", "--port", port, ...flags], {
      cwd: this.project,
      env: this.env,
    }));
    let said = "";
    server.stderr.on("data", (data) => (said += data));
    this.links = [];
    for await (const line of createInterface({ input: server.stdout })) {
      if (this.links.push(line) > +flags.includes("--remote")) return void (this.url = new URL(this.links[0]!).origin);
    }
    throw new Error(`hames web printed no link: ${said}`);
  }

  async halt(): Promise<void> {
    if (this.#server?.kill("SIGKILL")) await once(this.#server, "exit");
  }

  async hames(...args: string[]): Promise<string> {
    const running = promisify(execFile)(BINARY, args, { cwd: this.project, env: this.env, maxBuffer: 1 << 30 });
    running.child.stdin?.end();
    return (await running).stdout.trim();
  }

  write(path: string, content: string | Buffer): void {
    mkdirSync(dirname(resolve(this.project, path)), { recursive: true });
    writeFileSync(resolve(this.project, path), content);
  }

  read(path: string): string | undefined {
    return existsSync(resolve(this.project, path)) ? readFileSync(resolve(this.project, path), "utf8") : undefined;
  }

  async stop(): Promise<void> {
    await this.halt();
    this.model.stop();
    await this.hames("daemon", "stop");
    rmSync(this.root, { recursive: true, force: true, maxRetries: 5 });
  }
}

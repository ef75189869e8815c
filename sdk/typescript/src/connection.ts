// A connection that outlives its wires: it agrees on a version, offers the host's tools, and dials again.

import { ConnectionLost, Forbidden, HamesError, Incompatible, Invalid, Unreachable } from "./errors.js";
import { Peer, type RunTool } from "./peer.js";
import { messageOf, Signal, within } from "./support.js";
import type { Tool } from "./tools.js";
import type { Dial } from "./wire.js";

const VERSIONS = [1];
const HANDSHAKE_SECONDS = 30;

export class Connection {
  readonly shared = new Map<string, Tool>();
  /** A tool that was given to one session may close over its user, so it never serves another. */
  readonly own = new Map<string, Map<string, Tool>>();
  readonly #offered = new Set<string>();
  readonly #changed = new Signal();
  #peer?: Peer;
  #failure: HamesError = new Unreachable("the server does not answer");
  #keeping = false;
  #final = false;

  constructor(
    readonly dial: Dial,
    readonly host: string,
    readonly patience: number,
    readonly tell?: (connected: boolean) => void,
  ) {}

  /** The live peer. While there is none, it waits for as long as the client is patient. */
  async peer(): Promise<Peer> {
    if (!this.#final && !this.#keeping) void this.#keep();
    const deadline = this.#peer && this.patience ? Date.now() + this.patience * 1000 : Infinity;
    while (!this.#peer || this.#peer.lost) {
      if (this.#final || !this.#keeping) throw this.#failure;
      if (!(await within((deadline - Date.now()) / 1000, this.#changed.next))) {
        throw new Unreachable(`no connection for ${this.patience} s: ${this.#failure.message}`);
      }
    }
    return this.#peer;
  }

  async offer(tools: Iterable<string>): Promise<void> {
    const names = [...tools].filter((name) => !this.#offered.has(name));
    if (names.length) await (await this.peer()).call("tools/register", { host: this.host, names });
    for (const name of names) this.#offered.add(name);
  }

  async close(): Promise<void> {
    this.#giveUp("this client was closed; make a new one");
    await this.#peer?.close();
  }

  #giveUp(why: string): void {
    if (!this.#final) this.#failure = new Unreachable(why);
    this.#final = true;
    this.#changed.wake();
  }

  /** Dials until it is refused outright, so that a worker which makes no calls comes back too. */
  async #keep(): Promise<void> {
    this.#keeping = true;
    for (let pause = 0; !this.#final;) {
      try {
        const peer = (this.#peer = await this.#open());
        pause = 0;
        if (this.#final) await peer.close();
        this.#changed.wake();
        // Apart from this loop, which a callback that throws would otherwise end.
        queueMicrotask(() => this.tell?.(true));
        if (!peer.lost) await peer.ended.next;
        queueMicrotask(() => this.tell?.(false));
        if (!this.patience) this.#giveUp(`${peer.lost}; make a new client, and resume its sessions`);
      } catch (error) {
        if (this.#final) break;
        this.#failure = error instanceof HamesError ? error : new Unreachable(messageOf(error), { cause: error });
        if (!this.#peer || error instanceof Forbidden || error instanceof Incompatible) break;
      }
      pause = Math.min(pause * 2 + 0.05, 2);
      if (!this.#final) await within((pause * (1 + Math.random())) / 2, this.#changed.next);
    }
    this.#keeping = false;
    this.#changed.wake();
  }

  async #open(): Promise<Peer> {
    const peer = new Peer(this.#runTool);
    peer.wire = await this.dial(peer);
    const greet = async () => {
      await peer.call("initialize", { versions: VERSIONS });
      if (this.#offered.size) await peer.call("tools/register", { host: this.host, names: [...this.#offered] });
    };
    try {
      if (await within(HANDSHAKE_SECONDS, greet())) return peer;
      throw new Unreachable(`the server gave no answer in ${HANDSHAKE_SECONDS} s; check that it is hames`);
    } catch (error) {
      await peer.close();
      if (error instanceof Invalid) throw new Incompatible(error.message);
      throw error instanceof ConnectionLost ? new Unreachable(peer.lost) : error;
    }
  }

  readonly #runTool: RunTool = (call, signal) => {
    const tool = this.own.get(call.session)?.get(call.tool) ?? this.shared.get(call.tool);
    if (tool) return tool.serve(call, signal);
    const why = "the host's process has neither opened this session with it nor registered it";
    throw new HamesError(`\`${call.tool}\` did not run: ${why}`);
  };
}

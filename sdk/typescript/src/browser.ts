// The entry point for browsers, and for any runtime that has a WebSocket.

import { Hames } from "./client.js";
import { overWebSocket, socketUrl, type Receiver, type TokenSource } from "./wire.js";

export * from "./exports.js";

export interface ConnectOptions {
  /** One that your backend minted with `session.token`. Never give a page the server's own. */
  token: TokenSource;
  /** How many seconds a call waits for a dropped connection to come back; by default 30. */
  reconnect?: number;
  /** Names your product, so that two which share a server never get each other's tool calls. */
  host?: string;
  /** Told when the connection is made, when it is lost, and when it is back. */
  onConnection?: (connected: boolean) => void;
}

/** Connects to the server at this URL. */
export async function connect(address: string, options: ConnectOptions): Promise<Hames> {
  const { token, reconnect = 30, host = "", onConnection } = options;
  const url = socketUrl(address);
  const dial = async (receiver: Receiver) => {
    const bearer = `bearer.${typeof token === "string" ? token : await token()}`;
    return overWebSocket(new WebSocket(url, ["hames", bearer]), receiver);
  };
  return Hames.open(dial, host, reconnect, onConnection);
}

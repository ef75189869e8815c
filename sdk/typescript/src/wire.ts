// What carries whole messages to a server, and its form over a WebSocket.

import { Invalid, Unreachable } from "./errors.js";

export interface Wire {
  send(message: string): void;
  /** Ends it, and waits for the end. */
  close(): Promise<void>;
}

export interface Receiver {
  message(text: string): void;
  end(cause: string): void;
}

export type Dial = (receiver: Receiver) => Promise<Wire>;

/** A token, or a function that is asked for one at each connection, as a minted one expires. */
export type TokenSource = string | (() => string | Promise<string>);

export function socketUrl(address: string): string {
  if (!/^(http|ws)s?:\/\//.test(address) || !URL.canParse(address)) {
    throw new Invalid(`${address} is not a server's address; give http://HOST:PORT`);
  }
  const url = new URL(address.replace(/^http/, "ws"));
  url.pathname = url.pathname.replace(/(\/v1\/ws)?\/?$/, "/v1/ws");
  return url.href;
}

export function overWebSocket(socket: WebSocket, receiver: Receiver): Promise<Wire> {
  return new Promise((resolve, reject) => {
    const close = () => {
      socket.close();
      return Promise.resolve();
    };
    socket.onopen = () => resolve({ send: (message) => socket.send(message), close });
    socket.onmessage = (event) => receiver.message(String(event.data));
    socket.onclose = (event) => {
      const why = event.reason || `the WebSocket closed with code ${event.code}`;
      // One that closes unopened, and without an error, must not keep the client from dialling again.
      reject(new Unreachable(`cannot connect to ${socket.url}: ${why}`));
      receiver.end(why);
    };
    socket.onerror = (event) => {
      // A browser tells a page nothing of why.
      const why =
        "message" in event
          ? `${String(event.message)}; check that \`hames serve\` listens there`
          : "check that `hames serve` listens there, and that the token is unexpired and names this page's origin";
      reject(new Unreachable(`cannot connect to ${socket.url}: ${why}`));
    };
  });
}

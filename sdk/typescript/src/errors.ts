// What can go wrong. Each message says what to do.

import type { Approval, TurnEnded } from "./protocol.js";

/** The base of all others. By itself, a failure that the caller did not cause. */
export class HamesError extends Error {
  override name = "HamesError";
}

/** The arguments or the configuration are wrong. */
export class Invalid extends HamesError {
  override name = "Invalid";
}

/** There is no such session or call. */
export class NotFound extends HamesError {
  override name = "NotFound";
}

/** A turn is already running, or another server has the session. */
export class Busy extends HamesError {
  override name = "Busy";
}

/** The token is wrong, has expired or does not allow this. */
export class Forbidden extends HamesError {
  override name = "Forbidden";
}

/** The server lacks this version of the protocol, or this method. */
export class Incompatible extends HamesError {
  override name = "Incompatible";
}

/** The server cannot be started or reached. */
export class Unreachable extends HamesError {
  override name = "Unreachable";
}

/** The connection ended before the answer came, so the method may or may not have been carried out. */
export class ConnectionLost extends HamesError {
  override name = "ConnectionLost";
}

/** The session was closed or deleted while it was being followed. */
export class SessionClosed extends HamesError {
  override name = "SessionClosed";
}

/** Calls wait for a person, and nothing here answers. The turn stays parked. */
export class ApprovalPending extends HamesError {
  override name = "ApprovalPending";

  constructor(
    readonly approvals: [Approval, ...Approval[]],
    options?: ErrorOptions,
  ) {
    const { call, tool, session } = approvals[0];
    super(
      `call ${call} of \`${tool}\` in session ${session} waits for approval, and the turn stays parked; ` +
        `use session.answer(${call}, true), open the session with approve: CALLBACK or approve: "wait", ` +
        "or declare the tool with readOnly: true or ask: false",
      options,
    );
  }
}

/** The turn ended without its answer. `ended.outcome` says how. */
export class TurnFailed extends HamesError {
  override name = "TurnFailed";

  constructor(readonly ended: TurnEnded) {
    super(ended.error ?? `the turn ended as ${ended.outcome}`);
  }
}

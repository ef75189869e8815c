// What components read from the server.

import type { protocol } from "hames";
import { useMemo } from "react";
import useSWR, { mutate, type SWRConfiguration, type SWRResponse } from "swr";

import { useWatched } from "../store";
import { call, standing, type Method, type Params, type Result } from "./connection";

/** A method's result. It is read again when `params` or `version` change, and not at all without `params`. */
export function useCall<M extends Method>(
  method: M,
  params: Params<M> | undefined,
  { version, ...options }: SWRConfiguration & { version?: unknown } = {},
): SWRResponse<Result<M>, Error> {
  const key = params && [method, params, version];
  return useSWR(key, () => call(method, params!), { shouldRetryOnError: false, dedupingInterval: 200, ...options });
}

/** Reads a method's results again, wherever they are shown. */
export const refresh = (method: Method) => mutate((key) => Array.isArray(key) && key[0] === method);

standing.watch(() => standing.value === "connected" && void mutate(() => true));

const RECENT = 100;

/**
 * All sessions, the latest first. Lists are polled, as they also hold the sessions of other processes. One that
 * changes moves to the front, so the rest are read seldom.
 */
export function useSessions(): SWRResponse<protocol.SessionSummary[], Error> {
  const isConnected = useWatched(standing) === "connected";
  const every = (seconds: number) => ({
    refreshInterval: isConnected ? seconds * 1000 : 0,
    refreshWhenHidden: true,
    shouldRetryOnError: true,
    errorRetryInterval: 1000,
  });
  const recent = useCall("session/list", { limit: RECENT }, every(1));
  const all = useCall("session/list", recent.data?.length === RECENT ? { limit: 1e6 } : undefined, every(60));
  const data = useMemo(() => {
    const known = new Set(recent.data?.map(({ session }) => session));
    return recent.data?.concat(all.data?.filter(({ session }) => !known.has(session)) ?? []);
  }, [recent.data, all.data]);
  return { ...recent, data };
}

// The scripts' side of the engine. It returns what only the host holds: the means to start a cell, take what it wants, and answer.
(() => {
  const { stringify, parse } = JSON;
  const shown = (value) => (typeof value === "string" ? value : (stringify(value, plain) ?? String(value)));
  const plain = (_, value) =>
    typeof value === "bigint" || value instanceof Error
      ? String(value)
      : value instanceof Map || value instanceof Set
        ? [...value]
        : value;
  let cell;
  const want = (kind, name, args) =>
    new Promise((resolve, reject) => cell.wants.push({ json: stringify({ kind, name, args }), resolve, reject }));
  const log = (...values) => void cell.output.push(values.map(shown).join(" "));

  globalThis.state = {};
  globalThis.console = { log, info: log, warn: log, error: log, debug: log };
  globalThis.pause = () => want("pause", "");
  globalThis.declarations = (...names) => want("declarations", "", names.flat());
  // Without `then`, or it would pass for a promise.
  const tool = (_, name) => (typeof name !== "string" || name === "then" ? undefined : (args) => want("call", name, args ?? {}));
  globalThis.tools = new Proxy({}, { get: tool });

  const AsyncFunction = (async () => {}).constructor;
  // The function's own header takes two lines.
  const line = (error) => /<input>:(\d+)/.exec(error?.stack ?? "")?.[1] - 2;
  const told = (error) => `${error instanceof Error ? error : shown(error)}${line(error) > 0 ? ` (line ${line(error)})` : ""}`;
  return (order, text) => {
    if (order === "start") {
      const own = (cell = { wants: [], taken: [], output: [] });
      (async () => AsyncFunction(text)())()
        .then((value) => (own.end = { text: value === undefined ? "" : shown(value), ok: true }))
        .catch((error) => (own.end = { text: told(error), ok: false }));
    } else if (order === "answer") {
      parse(text).forEach(([ok, said], at) => (ok ? cell.taken[at].resolve(said) : cell.taken[at].reject(new Error(said))));
    } else {
      cell.taken = cell.wants.splice(0);
      const wants = cell.taken.map((wanted) => parse(wanted.json));
      const output = cell.output.splice(0).join("\n").toWellFormed();
      return stringify({ wants, output, end: cell.end && { ...cell.end, text: cell.end.text.toWellFormed() } });
    }
    return "";
  };
})();

// Sends routine steps to a cheap model, which your configuration names:
//
//   [parts.model]
//   models = ["PROVIDER/SMALL"]
//
// hames connects to it and keeps its key, and budgets and logs each request for the model that was chosen.

import { Plugin } from "hames/plugin";

const plugin = new Plugin();

const settings = {
  /** How many of a turn's first steps make the plan. */
  planning_steps: 1,
  /** More new characters than this are no routine. */
  long_input: 8000,
};

plugin.model(
  "router",
  { wraps: true, settings },
  {
    // Null stands for the session's own model.
    async route({ params, settings, state, history }) {
      if ((await state()).steps < settings.planning_steps) return null;

      // What no model has read yet: the last step's results, and any input that came after them.
      const recent = await history(2);
      const unread = recent.at(-1)?.type === "step" ? recent.slice(-1) : recent;
      const results = unread.flatMap((item) => (item.type === "step" ? item.results : []));
      if (results.some((result) => result?.status !== "ok")) return null;

      const inputs = unread.filter((item) => item.type === "user");
      const pieces = [...results, ...inputs].flatMap((each) => each?.content ?? []);
      const length = pieces.reduce((sum, piece) => sum + ("text" in piece ? piece.text.length : 0), 0);
      return length > settings.long_input ? null : (params.models[0] ?? null);
    },
  },
);

plugin.serve();

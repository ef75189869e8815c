// What the stored sessions have used.

import type { protocol } from "hames";
import { ChartColumn } from "lucide-react";
import { useContext, useState } from "react";
import { Link } from "wouter";

import { dollars, exact, inputOf, lastName, percent, several, short, tokensOf } from "../format";
import { useCall } from "../server/queries";
import { Sessions } from "../server/sessions";
import { Empty, Figures, Loaded, Notice, Segments, Select, Table } from "../ui/basics";
import { Body, Header } from "../ui/Page";
import { Bars, Columns, Legend, type Series } from "./charts";

type Row = Partial<protocol.CostRow> & { name: string };
type Group = Exclude<protocol.Grouping, "day" | object>;

const TOKENS: Series<Row>[] = [
  { name: "Input", of: (row) => row.input ?? 0 },
  { name: "Cache read", of: (row) => row.cache_read ?? 0 },
  { name: "Cache write", of: (row) => row.cache_write ?? 0 },
  { name: "Output", of: (row) => row.output ?? 0 },
];
const MONEY: Series<Row>[] = [{ name: "Cost", of: (row) => row.cost_usd ?? 0 }];
const RANGES = [7, 30, 90, 365].map((days) => [days, `Last ${days} days`] as const);
const GROUPS = (["model", "project", "session", "agent", "entry"] as const).map((by) => [by, `By ${by}`] as const);
const dayName = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

/** The midnights of the last days, the earliest first. */
function midnights(days: number): Date[] {
  const now = new Date();
  return Array.from(
    { length: days },
    (_, at) => new Date(now.getFullYear(), now.getMonth(), now.getDate() - days + 1 + at),
  );
}

/** Also the days on which nothing was used, which a report leaves out. */
function everyDay(days: Date[], rows: protocol.CostRow[]): Row[] {
  const byDate = new Map(rows.map((row) => [row.name, row]));
  const date = (day: Date) => new Date(+day - day.getTimezoneOffset() * 60_000).toISOString().slice(0, 10);
  return days.map((day) => ({ ...byDate.get(date(day)), name: dayName.format(day) }));
}

function Totals({ total }: { total: protocol.CostRow }) {
  return (
    <Figures
      figures={[
        [
          "Cost",
          dollars(total.cost_usd),
          total.cost_usd == null ? "a model has no price" : several(total.requests, "request"),
        ],
        ["Tokens", `${total.estimated ? "~" : ""}${short(tokensOf(total))}`, `${short(total.output)} of them output`],
        ["Read from the cache", percent(total.cache_read, inputOf(total)), "of all input"],
        [
          "Per accepted task",
          total.accepted ? dollars(total.cost_per_accepted_usd) : "–",
          `${total.accepted} of ${several(total.tasks, "task")} accepted`,
        ],
      ]}
    />
  );
}

export function Costs() {
  const [range, setRange] = useState(30);
  const [by, setBy] = useState<Group>("model");
  const [unit, setUnit] = useState("money");
  const days = midnights(range);
  const sessions = useContext(Sessions);
  const params = { since: +days[0]!, utc_offset: -new Date().getTimezoneOffset() * 60 };
  const daily = useCall("cost/report", { ...params, by: "day" }, { keepPreviousData: true });
  const grouped = useCall("cost/report", { ...params, by }, { keepPreviousData: true });
  const title = (id: string) => sessions?.find(({ session }) => session === id)?.title || id;
  const name = ({ name }: Row) => (by === "session" ? title(name) : by === "project" ? lastName(name) : name) || "none";
  // A chart of money would show what has no price as free.
  const isPriced = daily.data?.total.cost_usd != null;
  const chart = unit === "money" && isPriced ? { series: MONEY, format: dollars } : { series: TOKENS, format: short };
  const legend = chart.series === TOKENS && <Legend names={TOKENS.map(({ name }) => name)} />;
  return (
    <>
      <Header title="Costs" about="From the logs, at the prices of each request">
        <Select label="Range" value={range} options={RANGES} onChange={setRange} />
      </Header>
      <Body>
        <Loaded query={daily}>
          {({ total, rows, cache_breaks, problems }) =>
            !total.requests ? (
              <Empty icon={ChartColumn} title="Nothing was used in this time" />
            ) : (
              <>
                {problems.length > 0 && <Notice tone="warning">{problems.join(" ")}</Notice>}
                <Totals total={total} />
                <section className="card panel">
                  <header>
                    <h2>Each day</h2>
                    {isPriced && (
                      <Segments
                        label="Unit"
                        value={unit}
                        options={[
                          ["money", "Cost"],
                          ["tokens", "Tokens"],
                        ]}
                        onChange={setUnit}
                      />
                    )}
                  </header>
                  <Columns rows={everyDay(days, rows)} name={({ name }) => name} {...chart} />
                  {legend}
                </section>
                <section className="card panel">
                  <header>
                    <h2>The largest shares</h2>
                    <Select label="Grouping" value={by} options={GROUPS} onChange={setBy} />
                  </header>
                  <Loaded query={grouped}>{({ rows }) => <Bars rows={rows} name={name} {...chart} />}</Loaded>
                </section>
                <Table
                  label="Costs by group"
                  head={["Group", "Cost", "Input", "Cached", "Output", "Requests", "Calls", "Accepted", "Takeovers"]}
                  rows={grouped.data?.rows ?? []}
                  cells={(row) => [
                    name(row),
                    dollars(row.cost_usd),
                    short(inputOf(row)),
                    percent(row.cache_read, inputOf(row)),
                    short(row.output),
                    exact(row.requests),
                    exact(row.calls),
                    `${row.accepted} of ${row.tasks}`,
                    row.takeovers,
                  ]}
                />
                {cache_breaks.length > 0 && (
                  <section>
                    <h2 className="caption">Cache breaks</h2>
                    <Table
                      label="Cache breaks"
                      head={["Session", "Cause", "Tokens sent again", "Extra cost"]}
                      rows={cache_breaks}
                      cells={({ session, seq, cause, tokens, cost_usd }) => [
                        <Link href={`/s/${session}/chat/${seq}`}>{title(session)}</Link>,
                        cause,
                        exact(tokens),
                        dollars(cost_usd),
                      ]}
                    />
                  </section>
                )}
              </>
            )
          }
        </Loaded>
      </Body>
    </>
  );
}

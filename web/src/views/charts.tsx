// Stacked bars, upright for days and lying for groups.

export interface Series<T> {
  name: string;
  of: (row: T) => number;
}

interface Props<T> {
  rows: T[];
  series: Series<T>[];
  name: (row: T) => string;
  format: (amount: number) => string;
}

const sum = <T,>(series: Series<T>[], row: T) => series.reduce((total, { of }) => total + of(row), 0);

function Stack<T>({ row, series, format }: { row: T } & Pick<Props<T>, "series" | "format">) {
  return series.map(({ name, of }, at) => (
    <span
      key={name}
      className={`series-${at}`}
      style={{ flexGrow: of(row) / (sum(series, row) || 1) }}
      title={`${name}: ${format(of(row))}`}
    />
  ));
}

export const Legend = ({ names }: { names: string[] }) => (
  <ul className="legend">
    {names.map((name, at) => (
      <li key={name}>
        <span className={`series-${at}`} /> {name}
      </li>
    ))}
  </ul>
);

/** The least round number that is at least `amount`, and has a round half. */
function ceiling(amount: number): number {
  const unit = 10 ** Math.floor(Math.log10(amount || 1));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= amount)!;
}

export function Columns<T>({ rows, series, name, format }: Props<T>) {
  const top = ceiling(Math.max(0, ...rows.map((row) => sum(series, row))));
  const said = (row: T) => `${name(row)}: ${format(sum(series, row))}`;
  const ticks = [rows[0], rows[rows.length >> 1], rows.at(-1)];
  return (
    <div
      className="columns"
      role="img"
      aria-label={
        rows
          .filter((row) => sum(series, row))
          .map(said)
          .join(", ") || "Nothing"
      }
    >
      <div className="scale">
        {[top, top / 2, 0].map((amount) => (
          <span key={amount}>{format(amount)}</span>
        ))}
      </div>
      <div className="plot">
        {rows.map((row, at) => (
          <div key={at} title={said(row)}>
            <div className="stack" style={{ height: `${(100 * sum(series, row)) / top}%` }}>
              <Stack row={row} series={series} format={format} />
            </div>
          </div>
        ))}
      </div>
      <div className="ticks">{ticks.map((row, at) => row && <span key={at}>{name(row)}</span>)}</div>
    </div>
  );
}

export function Bars<T>({ rows, series, name, format }: Props<T>) {
  const largest = rows.toSorted((a, b) => sum(series, b) - sum(series, a)).slice(0, 8);
  const top = (largest[0] && sum(series, largest[0])) || 1;
  return (
    <ul className="bars">
      {largest.map((row, at) => (
        <li key={at}>
          <span className="clip">{name(row)}</span>
          <div>
            <div className="stack" style={{ width: `${(100 * sum(series, row)) / top}%` }}>
              <Stack row={row} series={series} format={format} />
            </div>
          </div>
          <span className="amount">{format(sum(series, row))}</span>
        </li>
      ))}
    </ul>
  );
}

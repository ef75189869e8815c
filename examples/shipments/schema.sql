CREATE TABLE shipments (
  id TEXT PRIMARY KEY,
  customer TEXT NOT NULL,
  goods TEXT NOT NULL,
  weight_kg INTEGER NOT NULL,
  origin TEXT NOT NULL,
  destination TEXT NOT NULL,
  carrier TEXT NOT NULL,
  promised TEXT NOT NULL,
  expected TEXT NOT NULL
);

-- Other ways to move a shipment from where it is now.
CREATE TABLE services (
  id TEXT PRIMARY KEY,
  shipment TEXT NOT NULL REFERENCES shipments,
  carrier TEXT NOT NULL,
  mode TEXT NOT NULL,
  arrives TEXT NOT NULL,
  price_eur INTEGER NOT NULL,
  free_kg INTEGER NOT NULL
);

-- All that may be cited as evidence. One without a service is about the shipment itself.
CREATE TABLE records (
  id TEXT PRIMARY KEY,
  shipment TEXT NOT NULL REFERENCES shipments,
  service TEXT REFERENCES services,
  kind TEXT NOT NULL,
  text TEXT NOT NULL
);

-- Each order for a booking, with its reference, or with why it was refused.
CREATE TABLE orders (
  key TEXT PRIMARY KEY,
  shipment TEXT NOT NULL REFERENCES shipments,
  service TEXT NOT NULL REFERENCES services,
  reference TEXT,
  refusal TEXT
);
CREATE VIEW bookings AS SELECT shipment, service, reference FROM orders WHERE reference IS NOT NULL;

-- One for each click. Until it has an outcome, the board takes it up again at each start.
CREATE TABLE tasks (
  number INTEGER PRIMARY KEY,
  session TEXT NOT NULL UNIQUE,
  shipment TEXT NOT NULL REFERENCES shipments,
  service TEXT REFERENCES services, -- the one to book; a comparison has none
  outcome TEXT,
  result TEXT, -- JSON
  tokens INTEGER,
  cost_usd REAL
);
CREATE UNIQUE INDEX one_open_task ON tasks (shipment) WHERE outcome IS NULL;

// Draws the board from /board. The buttons see to their tasks; all facts shown here come from the database.

/**
 * @typedef {{ id: string, kind: string, text: string }} Evidence
 * @typedef {{ id: string, carrier: string, mode: string, arrives: string, price_eur: number, days_late: number,
 *   reason: string, evidence: Evidence[] }} Option
 * @typedef {{ id: string, customer: string, goods: string, weight_kg: number, origin: string, destination: string,
 *   carrier: string, promised: string, expected: string, days_late: number, cause: string,
 *   reference: string | null, price_eur: number | null, open: Task<null> | null,
 *   comparison: Task<{ options: Option[], dropped: number }> | null,
 *   rebooking: Task<{ report: string } | null> | null }} Shipment
 * @typedef {{ model: string, budget_usd: number | null, budget_tokens: number, max_steps: number,
 *   shipments: Shipment[] }} Board
 */
/**
 * @template Result
 * @typedef {{ session: string, service: string | null, result: Result, tokens: number, cost_usd: number | null }} Task
 */

const number = new Intl.NumberFormat("en").format;
const euros = new Intl.NumberFormat("en", { style: "currency", currency: "EUR", maximumFractionDigits: 0 }).format;
const dollars = new Intl.NumberFormat("en", { style: "currency", currency: "USD", maximumFractionDigits: 4 }).format;
const days = new Intl.DateTimeFormat("en-GB", { weekday: "short", day: "numeric", month: "short", timeZone: "UTC" });

/** @type {(date: string) => string} */
const day = (date) => days.format(new Date(date));
/** @type {(count: number, noun: string) => string} */
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
/** @type {(daysLate: number) => string} */
const lateness = (daysLate) => (daysLate > 0 ? `${counted(daysLate, "day")} late` : "On time");
/** @type {(task: Task<unknown>) => string} */
const costOf = ({ tokens, cost_usd }) =>
  `The agent used ${counted(tokens, "token")}${cost_usd === null ? "" : ` (${dollars(cost_usd)})`}.`;
/** @type {(within: ParentNode, selector: string) => HTMLElement} */
const find = (within, selector) => /** @type {HTMLElement} */ (within.querySelector(selector));

/** @type {(within: ParentNode, texts: Record<string, string>) => void} */
function fill(within, texts) {
  for (const [field, text] of Object.entries(texts)) {
    const target = find(within, `[data-field="${field}"]`);
    if (target.textContent !== text) target.textContent = text;
  }
}

/** @type {(template: string, texts?: Record<string, string>) => DocumentFragment} */
function make(template, texts = {}) {
  const made = document.importNode(/** @type {HTMLTemplateElement} */ (find(document, `#${template}`)).content, true);
  fill(made, texts);
  return made;
}

/** @type {(shipment: Shipment, option: Option, place: number) => Node} */
function optionCard(shipment, option, place) {
  const card = make("option", {
    carrier: option.carrier,
    rank: place ? "" : "Recommended",
    service: `${option.mode} · ${option.id}`,
    price: euros(option.price_eur),
    arrives: day(option.arrives),
    status: lateness(option.days_late),
    reason: option.reason,
    target: ` with ${option.carrier}`,
  });
  const records = option.evidence.map(({ id, kind, text }) => make("record", { source: `${kind} ${id}`, text }));
  find(card, ".evidence").append(...records);
  find(card, ".terms .pill").classList.toggle("late", option.days_late > 0);
  find(card, "hames-button").setAttribute("src", `/shipments/${shipment.id}/rebook/${option.id}`);
  find(card, "hames-button").dataset.service = option.id;
  return card;
}

/** @type {(shipment: Shipment) => Node | string} */
function resultOf(shipment) {
  const { reference, comparison, rebooking } = shipment;
  if (reference && rebooking && !shipment.open) {
    return make("booking", {
      booking: `Booking ${reference} · ${shipment.carrier} · ${euros(shipment.price_eur ?? 0)}`,
      report: rebooking.result ? `The agent reports: ${rebooking.result.report}` : "",
      cost: costOf(rebooking),
    });
  }
  if (!comparison) return "";
  const { options, dropped } = comparison.result;
  const none = options.length ? "" : "The agent found no option that can be shown. ";
  const why = dropped ? `Left out: ${counted(dropped, "suggestion")} that the board's records do not bear out.` : "";
  const made = make("comparison", { dropped: none + why, cost: costOf(comparison) });
  find(made, ".options").append(...options.map((option, place) => optionCard(shipment, option, place)));
  return made;
}

/** @type {(row: HTMLElement, shipment: Shipment) => void} */
function drawRecovery(row, shipment) {
  const { open, reference, comparison, rebooking } = shipment;
  const isSettled = Boolean(reference) && !open;
  const result = find(row, ".result");
  // Drawn anew only for a new result, as the buttons in it may be at work.
  const version = isSettled ? "booked" : (comparison?.session ?? "");
  if (result.dataset.version !== version) {
    const hadFocus = row.contains(document.activeElement);
    result.replaceChildren(resultOf(shipment));
    result.dataset.version = version;
    if (hadFocus) result.focus({ preventScroll: true });
  }
  find(row, ".recovery").hidden = shipment.days_late <= 0 && !reference;
  find(row, ".compare").hidden = find(row, ".cause").hidden = isSettled;
  for (const button of row.querySelectorAll("hames-button")) {
    const service = button.dataset.service ?? null;
    // This is all it takes to rejoin a task after a reload, or from another tab.
    if (open && open.service === service) button.setAttribute("session", open.session);
    button.toggleAttribute("disabled", open !== null);
    if (service)
      find(button.parentElement ?? row, ".unbooked").hidden = Boolean(open) || rebooking?.service !== service;
  }
}

/** @type {(shipment: Shipment) => void} */
function drawShipment(shipment) {
  let row = document.getElementById(shipment.id);
  if (!row) {
    row = Object.assign(find(make("shipment"), "article"), { id: shipment.id, ariaLabel: shipment.id });
    find(row, ".compare").setAttribute("src", `/shipments/${shipment.id}/compare`);
    find(document, "#shipments").append(row);
  }
  const { id, customer, carrier, goods, cause, days_late, reference } = shipment;
  fill(row, { id, customer, carrier, goods, cause });
  fill(row, {
    route: `${shipment.origin} → ${shipment.destination}`,
    weight: `${number(shipment.weight_kg)} kg`,
    promised: day(shipment.promised),
    expected: day(shipment.expected),
    status: reference && days_late <= 0 ? "Rebooked" : lateness(days_late),
  });
  find(row, ".status .pill").classList.toggle("late", days_late > 0);
  drawRecovery(row, shipment);
}

/** @type {(board: Board) => void} */
function draw({ model, budget_usd, budget_tokens, max_steps, shipments }) {
  const caps = [budget_usd === null ? "" : `${dollars(budget_usd)}, `, counted(budget_tokens, "token")].join("");
  find(document, "#limits").textContent = `Agent: ${model} · up to ${caps} and ${counted(max_steps, "step")} a click`;
  fill(find(document, ".figures"), {
    total: number(shipments.length),
    late: number(shipments.filter((each) => each.days_late > 0).length),
    rebooked: number(shipments.filter((each) => each.reference).length),
    spend: euros(shipments.reduce((sum, each) => sum + (each.price_eur ?? 0), 0)),
  });
  shipments.forEach(drawShipment);
}

/** @type {ReturnType<typeof setTimeout> | undefined} */
let next;
let latest = 0;

async function refresh() {
  const own = ++latest;
  clearTimeout(next);
  /** @type {Board | undefined} */
  const board = await fetch("/board")
    .then((response) => response.json())
    .catch(() => undefined);
  if (own !== latest) return;
  find(document, "#offline").hidden = Boolean(board);
  if (board) draw(board);
  next = setTimeout(refresh, board?.shipments.every((each) => !each.open) ? 2000 : 400);
}

document.addEventListener("hames-end", (event) => {
  // A comparison is shown as the server has checked it, and not as the model wrote it.
  const isComparison = event.target instanceof Element && event.target.matches(".compare");
  if (isComparison && event.detail.outcome === "done") event.preventDefault();
  void refresh();
});
void refresh();

// Stands in for another team's service, which we cannot change.
import { readFileSync } from "node:fs";

const PAGE_SIZE = 10;
const shipments = JSON.parse(readFileSync(new URL("shipments.json", import.meta.url), "utf8"));

/** One page of a depot's shipments with from <= date < before. `next` is the cursor of the next page, or null. */
export function listShipments({ depot, from = "0000", before = "9999", cursor = 0 }) {
  const found = shipments.filter((row) => row.depot === depot && row.date >= from && row.date < before);
  const end = cursor + PAGE_SIZE;
  return { rows: found.slice(cursor, end), next: end < found.length ? end : null };
}

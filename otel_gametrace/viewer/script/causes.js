// Who or what made a change to the world.

import { actorName, clock, partName, shortened } from "./format.js";
import { loadBefore, loadName } from "./plays.js";
import { partOf, recording, toolOf } from "./recording.js";

/** The entry behind a change, and its mutation. A snapshot has no mutation, a bare start no entry. */
export function causeOf(change) {
  const { entry, cause } = recording.changes;
  if (cause[change] === null) return { entry: null, mutation: null };
  const part = partOf(entry[change]);
  const mutation = part?.type === "mutation" ? part : null;
  return { entry: mutation?.first ?? entry[change], mutation };
}

export function describeCause({ entry, mutation }) {
  if (entry === null) return "the starting state";
  const { tick, time } = recording.entries;
  const since = Number.isInteger(mutation?.earliestTick) ? `${mutation.earliestTick}..` : "";
  const when = `at ${tick[entry] === null ? clock(time[entry]) : `tick ${since}${tick[entry]}`}`;
  const load = loadBefore(entry);
  if (!mutation) return `${load?.entry === entry ? loadName(load) : "the snapshot"} ${when}`;
  const tool = toolOf(mutation);
  const others = mutation.alsoPossible ? `, or by ${shortened(mutation.alsoPossible, 200)}` : "";
  return `${actorName(mutation.lane)}${tool ? `, with ${partName(tool)},` : ""} ${when}${others}`;
}

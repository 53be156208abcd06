// The two scales on which entries can be placed: operational time and game ticks.
// Ticks that go back without a load, as in sessions with clocks of their own, share one axis.

import { clock, count } from "./format.js";

const ROUND_SECONDS = [10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400];
const CUTTING = new Set(["world.mutation", "world.snapshot"]);
const CHANGING = new Set([...CUTTING, "world.outcome"]);

/** How many of the first `length` indexes pass a test that the early ones pass and the rest fail. */
export function countWhile(length, passes) {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (passes(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= least);
}

export class TimeAxis {
  narrowest = 0.05;
  leastPixels = { run: 6, model: 3, tool: 3, approval: 3 };

  /** `places` has each entry's time. They need not rise, since clocks step. */
  constructor(places) {
    this.places = places;
    this.order = new Uint32Array(places.length).map((_, index) => index);
    if (places.some((place, index) => place < places[index - 1])) {
      this.order.sort((a, b) => places[a] - places[b] || a - b);
    }
    this.min = places[this.order[0]];
    this.max = places[this.order.at(-1)];
  }

  #reached(place) {
    return countWhile(this.order.length, (rank) => this.places[this.order[rank]] <= place);
  }

  entryAt(place) {
    return this.order[Math.max(0, this.#reached(place) - 1)];
  }

  placeAfter(place) {
    return this.places[this.order[this.#reached(place)]] ?? this.max;
  }

  holds() {
    return true;
  }

  extent(part) {
    return [part.start, part.end];
  }

  step(least) {
    const round = least > 5000 && ROUND_SECONDS.find((seconds) => seconds * 1000 >= least);
    if (round) return round * 1000;
    return least > 5000 ? roundStep(least / 86_400_000) * 86_400_000 : roundStep(least);
  }

  label(place, step) {
    return clock(place, Math.max(0, Math.ceil(3 - Math.log10(step))));
  }
}

/** An axis for each play, since ticks repeat after a load. Null if no entry has a tick. */
export function tickAxes({ tick, kind }, loads) {
  const first = tick.find((each) => each !== null);
  if (first === undefined) return null;
  const column = () => new Float64Array(tick.length);
  const shared = {
    // Huge ticks are counted from the first.
    origin: Number.isSafeInteger(Number(first)) ? 0n : BigInt(first),
    // For each entry: its own tick, the game's latest, and the latest at which the world changed.
    places: column(),
    clocks: column(),
    worldClocks: column(),
    kind,
  };
  const starts = [0, ...loads.map((load) => load.entry), tick.length];
  return starts.slice(1).map((end, play) => new TickAxis(shared, tick, starts[play], end));
}

class TickAxis {
  narrowest = 4;
  // Most runs begin and end in one tick, so they are drawn as tokens.
  leastPixels = { run: 24, model: 16, tool: 6, approval: 10 };

  /** Of the entries from `first` up to `end`. One without a tick stands at the one before it. */
  constructor(shared, ticks, first, end) {
    Object.assign(this, shared, { first, end, max: -Infinity });
    let latest = ticks.slice(first, end).find((tick) => tick !== null) ?? null;
    let [place, worldClock] = [latest === null ? 0 : this.placeOf(latest), -Infinity];
    this.hasTicks = latest !== null;
    this.min = place;
    for (let entry = first; entry < end; entry++) {
      const tick = ticks[entry];
      if (tick !== null && tick !== latest) [latest, place] = [tick, this.placeOf(tick)];
      if (tick !== null && CUTTING.has(this.kind[entry])) worldClock = Math.max(worldClock, place);
      this.min = Math.min(this.min, place);
      this.max = Math.max(this.max, place);
      this.places[entry] = place;
      this.clocks[entry] = this.max;
      this.worldClocks[entry] = worldClock;
    }
  }

  placeOf(tick) {
    return Number(BigInt(tick) - this.origin);
  }

  tickAt(place) {
    return this.origin + BigInt(Math.round(place));
  }

  /** The last entry of a tick before the world goes past it, which is where `replay` stops. */
  entryAt(place) {
    const { first, end, places, worldClocks, kind } = this;
    let entry = first + countWhile(end - first, (at) => worldClocks[first + at] <= place) - 1;
    while (entry > first && places[entry] > place && !CHANGING.has(kind[entry])) entry--;
    return Math.max(entry, first);
  }

  holds(entry) {
    return this.first <= entry && entry < this.end;
  }

  extent(part) {
    const ends = [this.places[part.first], this.places[Math.min(part.last, this.end - 1)]];
    return [Math.min(...ends), Math.max(...ends)];
  }

  step(least) {
    return Math.max(1, roundStep(least));
  }

  label(place) {
    return count(this.tickAt(place));
  }
}

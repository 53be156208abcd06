// Each change to the value at one pointer, as `blame` lists them. See history/blame.py.

import { shortened } from "./format.js";
import { ItemTrails } from "./item-trails.js";
import { standingAt } from "./plays.js";
import { recording } from "./recording.js";
import { isWithin, parentOf } from "./values.js";
import { childOf, childrenOf, jsonOf, targetOf, WorldState } from "./world-state.js";

const LONGEST_VALUE = 200;
const MOST_FIELDS = 4;

/** A row has its `entry`, `step` and first `change`, or its `load`, and the `fields` that changed. */
export class ValueHistory {
  #rows = [];
  // The value's trail as an item, each time that it became another.
  #trails = [];
  #loads = 0;
  // The loads that the recording had when this began. A later one may lead back to any step.
  loadCount = recording.about.world.loads.length;

  constructor(pointer) {
    this.pointer = pointer;
    // One world stays a step behind the other, so that the two can be compared.
    this.before = new WorldState(recording.changes);
    this.after = new WorldState(recording.changes);
    this.items = new ItemTrails(this.before, this.after);
  }

  /** The rows up to an entry, the latest first, and the value's trail there. */
  at(entry) {
    while (this.#takeStep(entry));
    const stands = standingAt(entry);
    const rows = this.#rows.filter((row) => row.entry <= entry).reverse();
    return {
      rows: rows.map((row) => ({ ...row, isAbandoned: !stands(row.step) })),
      trail: this.#trails.findLast((each) => each.entry <= entry)?.trail,
    };
  }

  /** A load that changed nothing is a step without changes. */
  #takeStep(until) {
    const [{ changes }, change] = [recording, this.after.made];
    const next = recording.about.world.loads[this.#loads];
    const load = next && !(changes.step[change] < next.step) ? next : null;
    const { entry, step } = load ?? { entry: changes.entry[change], step: changes.step[change] };
    if (!(entry <= until)) return false;
    this.#loads += Boolean(load);
    const made = [];
    while (changes.step[this.after.made] === step) {
      const [index, [old, node]] = [this.after.made, this.after.advance()];
      const each = { pointer: changes.pointer[index], shifts: changes.shifts[index], old, node };
      if (!load) this.items.note(each);
      made.push(each);
    }
    this.items.endStep(step, change, load);
    this.before.hasMetTwins = this.after.hasMetTwins = false;
    const [place, node] = this.after.locate(this.pointer);
    const found = this.#difference(made, place, node);
    const latest = this.#rows.findLast((row) => !row.isFirst)?.step ?? 0;
    if (found || (load && latest > (load.isCertain ? load.savedAt : 0))) {
      this.#rows.push({ entry, step, change, load, place, isFirst: !change, fields: [], ...found });
    }
    this.#noteTrail(entry, place, node);
    while (this.before.made < this.after.made) this.before.advance();
    return true;
  }

  #noteTrail(entry, place, node) {
    const trail = node && this.items.trailAt(place);
    if (trail !== this.#trails.at(-1)?.trail) this.#trails.push({ entry, trail });
  }

  #difference(made, place, node) {
    const [oldPlace, old] = this.before.locate(this.pointer);
    const reaching = made.filter((each) => touches(each, place));
    if (oldPlace === place && !reaching.length) return null;
    const isInside =
      old && oldPlace === place && reaching.every((each) => each.pointer.startsWith(`${place}/`));
    // The value may be far larger than these changes, and is compared only if they leave a doubt.
    const isSure = isInside && place === this.pointer && !reaching.some(hasReference);
    if (!isSure && this.#same(old, node, new Map())) return null;
    const fields = isInside ? reaching : [{ pointer: place, old, node }];
    return {
      fields: fields.slice(0, MOST_FIELDS).map((each) => ({
        path: (each.shifts ? parentOf(each.pointer) : each.pointer).slice(place.length),
        before: briefly(each.old),
        after: briefly(each.node),
      })),
      more: Math.max(0, fields.length - MOST_FIELDS),
      isAmbiguous: this.before.hasMetTwins || this.after.hasMetTwins,
      setBy: node?.change,
      isShift: node && oldPlace === place && reaching.every((each) => onlyShifts(each, place)),
    };
  }

  /** Whether a value is what it was, wherever its objects are stored. */
  #same(old, node, seen) {
    if (targetOf(old) !== null && targetOf(old) === targetOf(node)) return true;
    const [[, one], [, other]] = [this.before.followed("", old), this.after.followed("", node)];
    if (!one?.items || !other?.items) return !one === !other && sameLeaf(one?.text, other?.text);
    if (seen.get(one) === other) return true;
    seen.set(one, other);
    const children = childrenOf(other);
    return (
      Array.isArray(one.items) === Array.isArray(other.items) &&
      children.length === childrenOf(one).length &&
      children.every(([key, child]) => this.#same(childOf(one, key), child, seen))
    );
  }
}

function sameLeaf(one, other) {
  return one?.replace(/^(-?\d+)\.0$/, "$1") === other?.replace(/^(-?\d+)\.0$/, "$1");
}

function hasReference({ pointer, old, node }) {
  const holds = (each) => each && jsonOf(each).includes('"$ref"');
  return pointer.endsWith("/$ref") || holds(old) || holds(node);
}

/** Whether a change can reach a value: at it, inside it, around it, or by shifting it. */
function touches({ pointer, shifts }, place) {
  if (isWithin(place, pointer) || isWithin(pointer, place)) return true;
  const list = parentOf(pointer);
  const indexIn = (path) => Number.parseInt(path.slice(list.length + 1), 10);
  return shifts && isWithin(place, list) && indexIn(place) > indexIn(pointer);
}

/** Whether it brought another item to a place only by putting one into its list, or taking one out. */
function onlyShifts({ pointer, shifts, node }, place) {
  return shifts && place.startsWith(`${parentOf(pointer)}/`) && !(node && isWithin(place, pointer));
}

export function briefly(node) {
  return node && shortened(jsonOf(node, LONGEST_VALUE), LONGEST_VALUE);
}

// The recording, as the panels need it. An entry is an index into the columns of `entries`.
// A part is a run, call, approval or mutation; a root is a part with no parent.

import { countWhile, TimeAxis, tickAxes } from "./axis.js";
import { Lines, readObject, readTables } from "./blocks.js";

export const recording = {};

/** A live page calls this whenever blocks have come. A part stays the same object throughout. */
export async function loadRecording() {
  const about = await readObject("about");
  const [stored, ended, open, usage, chats, changes, doubts, moves, shifts] = await readTables(
    "entries parts open-parts usage chat-index changes doubts moves shifts".split(" "),
  );
  const [entries, length] = [{ ...stored }, stored.kind?.length ?? 0];
  const lanes = about.lanes.map(([session, actor]) => ({ session, actor, roots: [], loose: [] }));
  const parts = recording.parts ?? [];
  takeParts(parts, open, about.isRunning === true);
  takeParts(parts, ended, false);
  Object.assign(recording, {
    about,
    entries,
    length,
    lanes,
    parts,
    changes,
    doubts,
    moves,
    shifts,
  });
  for (const name of ["lines", "chats", "prompts"]) recording[name] = new Lines(name);
  if (!length) return;
  startAtZero();
  linkParts();
  describeRoots(usage, chats);
  if (entries.kind.includes("otel.span")) adoptSpans();
  for (let entry = 0; entry < length; entry++) {
    const isLoose = entries.part[entry] === null && !entries.kind[entry].startsWith("world.");
    if (isLoose) laneOf(entry).loose.push(entry);
  }
  recording.axes = {
    time: new TimeAxis(entries.time),
    ticks: tickAxes(entries, about.world.loads),
  };
}

/** A part that `isOpen` is under way in a running game, which is no problem. */
function takeParts(parts, columns, isOpen) {
  const cells = Object.entries(columns);
  const links = { children: null, root: null, lane: null, usage: null, chat: null };
  // An object that is made in one piece is several times quicker to copy.
  const blank = { ...columns, ...links, problems: 0, isOpen, hasWords: false };
  columns.id?.forEach((id, row) => {
    while (parts.length <= id) parts.push(null);
    parts[id] ??= { ...blank };
    const part = Object.assign(parts[id], { children: [], problems: 0, isOpen });
    for (const [key, column] of cells) part[key] = column[row];
    if (isOpen) Object.assign(part, { status: "unfinished", note: "under way" });
  });
}

export function isProblem(part) {
  return part.status !== "ok" && !part.isOpen;
}

/** The first entry that was written need not be the earliest. */
function startAtZero() {
  const { about, entries, parts } = recording;
  const earliest = entries.time.reduce((a, b) => Math.min(a, b));
  about.origin += earliest;
  entries.time = entries.time.map((time) => time - earliest);
  for (const part of parts) {
    part.start -= earliest;
    part.end = part.isOpen ? entries.time.at(-1) : part.end - earliest;
    if (part.firstToken !== null) part.firstToken -= earliest;
  }
}

function linkParts() {
  const { parts } = recording;
  for (const part of parts) {
    part.parent = parts[part.parent] ?? null;
    part.askedBy = parts[part.askedBy] ?? null;
    part.root = part.parent?.root ?? part;
    if (part.effect !== null) parts[part.effect].parent = part;
  }
  for (const part of parts) {
    part.lane = laneOf(part.root.first);
    (part.parent?.children ?? part.lane.roots).push(part);
    if (part.parent && isProblem(part)) part.root.problems++;
  }
  recording.roots = parts.filter((part) => !part.parent).sort((a, b) => a.start - b.start);
  // Where several end at one entry, the innermost comes first: it is the likeliest cause.
  recording.problems = parts.filter(isProblem).sort((a, b) => a.last - b.last || b.id - a.id);
}

/** A run's usage, and its line in `recording.chats`, are written after its row. */
function describeRoots(usage, chats) {
  const { parts, entries, roots } = recording;
  usage.part?.forEach((id, row) => {
    parts[id].usage = Object.fromEntries(Object.keys(usage).map((key) => [key, usage[key][row]]));
  });
  chats.part?.forEach((id, row) => {
    Object.assign(parts[id], { chat: chats.line[row], hasWords: chats.hasWords[row] });
  });
  // A call outside any run gets its row only after its entries have been written.
  for (const { id, first, last } of roots) {
    entries.part[first] ??= id;
    entries.part[last] ??= id;
  }
}

/** Another program's span goes with the run or call that was read from it. */
function adoptSpans() {
  const { kind, lane, part, sequence } = recording.entries;
  const readFrom = new Map();
  for (let entry = 0; entry < recording.length; entry++) {
    const innermost = part[readFrom.get(sequence[entry])] ?? -1;
    if ((part[entry] ?? -1) > innermost) readFrom.set(sequence[entry], entry);
  }
  for (let entry = 0; entry < recording.length; entry++) {
    const twin = readFrom.get(sequence[entry]);
    if (twin === undefined || part[entry] !== null || !kind[entry].startsWith("otel.")) continue;
    [part[entry], lane[entry]] = [part[twin], lane[twin]];
  }
}

export function laneOf(entry) {
  return recording.lanes[recording.entries.lane[entry]];
}

export function partOf(entry) {
  return recording.parts[recording.entries.part[entry]] ?? null;
}

export function toolOf(part) {
  if (!part) return null;
  return part.type === "tool" ? part : toolOf(part.parent);
}

/** Several entries share a number where they were read from one span of another program. */
export function entriesNumbered(sequence) {
  const [numbers, found] = [recording.entries.sequence, []];
  for (let at = numbers.indexOf(sequence); at >= 0; at = numbers.indexOf(sequence, at + 1)) {
    found.push(at);
  }
  return found;
}

/** The places in the world that a mutation changed. */
export function changedBy(mutation) {
  const { entry = [], pointer = [] } = recording.changes;
  const upTo = (last) => countWhile(entry.length, (change) => entry[change] <= last);
  return pointer.slice(upTo(mutation.last - 1), upTo(mutation.last)).filter(Boolean);
}

/** A part and everything in it, each before its children. */
export function familyOf(part) {
  return [part, ...part.children.flatMap(familyOf)];
}

/** The sum of a figure over model calls: null if none has it, and how many lack it. */
export function totalOf(calls, figure) {
  const known = calls.filter((call) => call[figure] !== null);
  const sum = known.length ? known.reduce((total, call) => total + call[figure], 0) : null;
  const lacking = calls.filter((call) => call[figure] === null && call.status !== "failed").length;
  return { sum, lacking };
}

// The top of the page: the title, the verdict and the totals.

import { byId, element, fill, statusMark } from "./dom.js";
import { amount, count, duration, joined } from "./format.js";
import { recording } from "./recording.js";
import { update, view, watch } from "./view.js";

const VERDICTS = {
  sealed: ["ok", "The hash chain is whole, and was closed cleanly."],
  intact: ["ok", "The hash chain is sound. This format has no seal."],
  live: ["ok", "Sound so far, and not closed yet. The totals are of runs that have ended."],
  unsealed: ["warning", "Sound so far, but not closed: live, crashed or shortened."],
  torn: ["warning", "Sound up to a last line that was cut short."],
  partial: ["warning", "Sound, but its oldest files are missing."],
  derived: ["warning", "Rebuilt from an incomplete dump. It is not the original."],
  unchained: ["none", "This format has no hash chain, so edits cannot be detected."],
  broken: ["failed", "The chain breaks. Only its sound stretches are shown."],
};

export function startHeader() {
  const { title } = recording.about;
  document.title = `${title} · gametrace`;
  fill(byId("title"), title);
  watch(["revision"], () => {
    showVerdict(recording.about);
    showTotals(recording.about.totals);
  });

  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const other = () =>
    (view.theme ? view.theme === "dark" : prefersDark.matches) ? "light" : "dark";
  byId("theme").addEventListener("click", () => update({ theme: other() }));
  watch(["theme"], () => {
    document.documentElement.dataset.theme = view.theme;
  });
}

function showVerdict({ verdict: found, isRunning, needsKey, recordingId, head }) {
  const verdict = isRunning && ["unsealed", "torn"].includes(found) ? "live" : found;
  const [tone, meaning] = needsKey
    ? ["warning", "The chain is keyed, and was read without its key."]
    : VERDICTS[verdict];
  const name = needsKey ? "not verified" : verdict;
  fill(
    byId("verdict"),
    element(`strong.badge.${tone}`, tone !== "none" && statusMark(tone), name),
    element("span.quiet", meaning),
    head && element("code.quiet", `head ${head.slice(0, 12)}`),
  );
  byId("verdict").title = joined(`Recording ${recordingId}`, head && `head ${head}`);
}

function figure(name, value, ...notes) {
  const shown = element(value === null ? "b.quiet" : "b", value ?? "unknown");
  return element("div", element("dt", name), element("dd", shown, ...notes));
}

function trouble(number, status) {
  return number > 0 && element(`span.${status}`, `${count(number)} ${status}`);
}

function troubles(parts, ...statuses) {
  return statuses.map((status) =>
    trouble(parts.filter((part) => part.status === status && !part.isOpen).length, status),
  );
}

function showTotals(totals) {
  const { parts, about, axes } = recording;
  const [runs, tools, changes] = ["run", "tool", "mutation"].map((type) =>
    parts.filter((part) => part.type === type),
  );
  const attempts =
    runs.length > totals.runs && element("span.quiet", `in ${count(runs.length)} attempts`);
  const endings = [
    trouble(totals.failedRuns, "failed"),
    trouble(totals.unfinishedRuns, "unfinished"),
  ];
  const began = new Date(about.origin).toISOString().replace("T", " ").slice(0, 19);
  fill(
    byId("totals"),
    figure("Runs", count(totals.runs), attempts, endings),
    figure("Actors", count(totals.actors)),
    figure("Model calls", count(totals.modelCalls), trouble(totals.modelErrors, "failed")),
    figure(
      "Tool calls",
      count(totals.toolCalls),
      trouble(totals.toolErrors, "failed"),
      troubles(tools, "uncertain"),
    ),
    changes.length &&
      figure(
        "World changes",
        count(changes.length - totals.repeatedMutations),
        troubles(changes, "failed", "uncertain"),
      ),
    (totals.modelCalls || totals.knownTokens || totals.knownCost || !totals.tokensKnown) &&
      usageFigures(totals),
    figure("Entries", count(totals.entries)),
    axes && figure("Length", duration(axes.time.max), element("span.quiet", `from ${began} UTC`)),
  );
}

function usageFigures(totals) {
  const { inputTokens, outputTokens, knownTokens, knownCost } = totals;
  const lacking = totals.modelCallsWithoutUsage;
  const note = (text) => element("span.quiet", text);
  const sides = [inputTokens, outputTokens].map((side) => (side === null ? "?" : count(side)));
  const tokens = (inputTokens ?? outputTokens) === null ? null : sides.join(" / ");
  const booked = knownTokens - (inputTokens ?? 0) - (outputTokens ?? 0);
  const cost = totals.costKnown || knownCost ? amount(knownCost) : null;
  return [
    figure(
      "Tokens in / out",
      tokens,
      tokens && lacking && note(`+ ${count(lacking, "call")} unknown`),
    ),
    booked !== 0 &&
      totals.tokensKnown &&
      figure("All tokens", count(knownTokens), note("as the runs booked them")),
    booked > 0 && !totals.tokensKnown && figure("All tokens", count(knownTokens), note("or more")),
    figure("Cost", cost, cost && !totals.costKnown && note("or more")),
  ];
}

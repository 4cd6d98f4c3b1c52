// The Summary tab, for the whole recording or for the selection.

import { h, oneLine, shorten } from "./dom.js";
import { findings } from "./findings.js";
import { count, dash, duration, joules, moment, percent, seconds } from "./format.js";
import { counterTitle } from "./labels.js";
import { topLines } from "./lines.js";
import { button, estimated, facts, meter, remark, section, waiting, warning } from "./parts.js";
import { stragglerText } from "./ranks.js";
import { shownResults } from "./results.js";
import { emit, state } from "./state.js";
import { shownStepFacts, steadyStep } from "./step-summary.js";
import { busyShare, estimateEnergy, tiles } from "./tiles.js";
import { jumpTo, openTab } from "./view.js";

/** @import { Cause, Device, Frame, Gap, Report, Results } from "./types.js" */

const maxCauses = 5;
const maxGaps = 3;
// The least slowdown by tracing that is mentioned, as in the text report.
const noticeableSlowdown = 1.1;

/** @type {Record<string, string>} */
const causeWords = {
  host: "host code",
  queued: "work already launched, waiting to start",
  startup: "start-up, before the first CUDA context",
  no_process: "between CUDA processes, or exiting",
  unknown: "unknown: the launch call is missing",
};

/** The label of the device whose counters are shown. */
let counterDevice = "";

/** @param {string} text */
function sentence(text) {
  return `${text[0].toUpperCase()}${text.slice(1)}`.replace(/\.?$/, ".");
}

/** @param {Cause} cause */
function causeText({ cause, detail }) {
  return shorten(
    cause === "host" && detail
      ? `host code in ${detail.replace(/^torch:/, "")}`
      : detail || (causeWords[cause] ?? cause),
    200,
  );
}

/** @param {Gap} gap @param {Frame | null | undefined} place */
function gapText(gap, place) {
  if (!place?.location) return causeText(gap);
  const cause = gap.cause === "host" ? (gap.activity ?? "host code") : causeText(gap);
  return `${cause} ${gap.next_call ? "before" : "at"} ${shorten(place.location, 200)}`;
}

/** Returns the command that gives the same results, unless that needs no flags. */
function reportCommand() {
  const {
    selection,
    description: { devices, windowed, own },
  } = state;
  const { from, until } = selection ?? state.description;
  const quoted = (/** @type {string} */ text) =>
    /^[\w.,:/-]*$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
  const flags = [
    (selection || windowed) && `--from ${seconds(from)}s --until ${seconds(until)}s`,
    devices && `--device ${quoted(devices)}`,
    own && `--own ${quoted(own)}`,
  ].filter(Boolean);
  return flags.length > 0 && h("code", {}, `wattwarp report FILE ${flags.join(" ")}`);
}

/** @param {Device[]} devices */
function deviceTable(devices) {
  const row = (/** @type {Device} */ d) => {
    const busy = busyShare([d]);
    return h(
      "tr",
      {},
      h("th", { scope: "row", title: d.name }, d.label),
      h("td", { class: "wide" }, meter(busy ?? 0)),
      [busy === null ? dash : percent(busy), count(d.launches), joules(d.energy_j)].map((text) => h("td", {}, text)),
    );
  };
  return h(
    "table",
    { class: "plain" },
    h(
      "tr",
      {},
      ["", "", "Busy", "Launches", "Energy"].map((text) => h("th", { scope: "col" }, text)),
    ),
    devices.map(row),
  );
}

/** @param {Report} report */
function counters(report) {
  const rowsOf = (/** @type {Device} */ device) =>
    (report.counters ?? []).filter((c) => c.uuid === device.uuid && c.device === device.index);
  const sampled = (report.devices ?? []).filter((device) => rowsOf(device).length > 0);
  const device = sampled.find((d) => d.label === counterDevice) ?? sampled[0];
  if (!device) return null;
  if (rowsOf(device).every((c) => c.value === null) && sampled.length === 1)
    return section("Counters", remark("The counters were sampled for too little of this time."));
  const choose = (/** @type {Event} */ event) => {
    counterDevice = /** @type {HTMLSelectElement} */ (event.target).value;
    emit("panel");
  };
  const rows = rowsOf(device).sort((a, b) => Number(b.unit === "%") - Number(a.unit === "%"));
  const ns = Math.min(...rows.map((c) => c.ns));
  return section(
    "Counters",
    sampled.length > 1 &&
      h(
        "select",
        { "aria-label": "GPU", "data-key": "gpu", onchange: choose },
        sampled.map((d) => h("option", { selected: d === device }, d.label)),
      ),
    h(
      "table",
      { class: "plain", id: "counters" },
      rows.map(({ name, unit, value, low, high }) =>
        h(
          "tr",
          {},
          h("th", { scope: "row", title: name }, counterTitle(name)),
          h("td", { class: "wide" }, unit === "%" && value !== null && meter(value / 100, "counter-line")),
          h(
            "td",
            { class: "margined" },
            estimated(value === null ? null : { value, low: low ?? value, high: high ?? value }, unit),
          ),
        ),
      ),
    ),
    remark(
      `Sampled for ${duration(ns)}, ${percent(Math.min(ns / report.wall_ns, 1))} of the time.`,
      rows.some((c) => c.low !== c.high) && " The rest is estimated from the work that ran; ± is a 90% interval.",
    ),
  );
}

/** @param {Report} report @param {Results["gap_places"]} places */
function idleTime(report, places) {
  const causes = report.idle ?? [];
  const devices = report.devices ?? [];
  const where = (/** @type {string} */ uuid) =>
    devices.length > 1 && `${devices.find((device) => device.uuid === uuid)?.label}: `;
  return [
    section(
      "Why the GPU was idle",
      causes.length > 0 &&
        h(
          "table",
          { class: "plain causes" },
          causes
            .slice(0, maxCauses)
            .map((cause) =>
              h(
                "tr",
                {},
                h("th", { scope: "row", title: causeText(cause) }, causeText(cause)),
                h("td", {}, meter(cause.total_ns / causes[0].total_ns, "faint")),
                h("td", {}, duration(cause.total_ns)),
              ),
            ),
        ),
    ),
    section(
      "Longest gaps",
      (report.longest_gaps ?? []).slice(0, maxGaps).map((gap, i) =>
        h(
          "button",
          {
            class: "link",
            "data-key": `gap ${i}`,
            onclick: () => jumpTo({ from: gap.start_ns, until: gap.start_ns + gap.duration_ns }),
          },
          h("span", {}, gapText(gap, places?.[i])),
          h(
            "small",
            {},
            where(gap.device),
            `${duration(gap.duration_ns)} at ${moment(gap.start_ns, gap.duration_ns / 10)}`,
          ),
        ),
      ),
    ),
  ];
}

export function summary() {
  const results = shownResults();
  const { selection, description } = state;
  const report = results?.report;
  const { from, until } = selection ?? description;
  const devices = report?.devices ?? [];
  const warnings = (report ?? state.whole?.report)?.warnings ?? [];
  const [only] = devices.length === 1 ? devices : [];
  const steps = !selection && report?.steps;
  const totals = tiles(until - from, results);
  return [
    steps ? steadyStep(steps) : totals,
    shownStepFacts(),
    !report && !state.selecting && waiting(results),
    results?.caveat && remark(results.caveat),
    report?.duty &&
      remark(
        "Counts and times cover only the tracing windows of --duty, which are " +
          `${percent(report.duty.traced_ns / report.duty.whole_ns)} of the time. ` +
          (report.duty.slowdown >= noticeableSlowdown
            ? `Tracing made the program about ${report.duty.slowdown.toFixed(1)} times slower in them. `
            : "") +
          "wattwarp report has estimates for the whole time.",
      ),
    description.note && remark(sentence(oneLine(description.note))),
    section("Warnings", warnings.map(warning)),
    results && findings(results),
    report?.straggler &&
      section(
        "Ranks",
        stragglerText(report),
        h(
          "div",
          {},
          button("Compare the ranks", () => openTab("ranks")),
        ),
      ),
    steps && section(description.windowed ? "The whole window" : "The whole run", totals),
    results && topLines(results),
    report && counters(report),
    ...(report ? idleTime(report, results.gap_places) : []),
    devices.length > 1 && section("GPUs", deviceTable(devices)),
    only &&
      section(
        `${only.label} · ${only.name}`,
        facts([
          ["Busy", duration(only.busy_ns)],
          only.untraced_ns > 0 && ["Not traced", duration(only.untraced_ns)],
          only.throttled_ns !== null && ["Throttled", duration(only.throttled_ns)],
          [
            "Energy from",
            results && estimateEnergy(results)
              ? "an estimate, as the time is too short to measure"
              : only.energy_source,
          ],
        ]),
      ),
    section("In the terminal", reportCommand()),
  ];
}

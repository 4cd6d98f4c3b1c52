// The types of the server's responses. The Go types of the same names explain each field. Times are nanoseconds since
// the start of the run.

/**
 * @typedef {{kind: string, key?: string, title: string, note?: string, strip: number, lanes?: number, no_data?: number,
 *   scale?: number, denominator?: number, unit?: string, limit?: number, slower?: Track}} Track
 * @typedef {{key: string, title: string, note: string, closed: boolean, device?: string, rank?: number, summary?:
 *   Track, tracks: Track[]}} Group
 * @typedef {{title: string, key: string, unit: string, needs: string}} Column
 * @typedef {{from: number, until: number, groups: Group[], activity: number, title: string, note: string, devices:
 *   string, windowed: boolean, stage: number, progress: number | null, sample_progress: number | null, error: string,
 *   columns: Record<string, Column[]>, own: string, no_stacks: string}} Description
 * @typedef {{kind: string, title?: string, tone?: string, text: string, full?: string, range?: string, cause?: string,
 *   within?: number[]}} Name
 * @typedef {{from: number, until: number}} Span
 * @typedef {{from: number, step: number, spans: number[], cells: number[]}} Drawing
 * @typedef {{strip: number, start: number, duration: number, name: number}} Ref
 * @typedef {{grid: number[], block: number[], cluster: number[], registers: number, shared_bytes: number, local_bytes:
 *   number}} LaunchConfig
 * @typedef {{title: string, text: string}} Argument
 * @typedef {Ref & {lane: number, value: number, config: LaunchConfig | null, args: Argument[] | null, scope: number |
 *   null, links: Ref[], linked: number, origin: Origin | null, origin_omitted?: boolean, frames: Record<number, Frame> |
 *   null}} Item
 * @typedef {{ref: Ref | null, place: number, total: number}} Match
 */

/**
 * The types that need stacks.
 * @typedef {{kind: string, text: string, location?: string, full?: string, file?: number, line?: number}} Frame
 * @typedef {{line: number, op?: string, phase?: string, activity?: string, call: number[] | null, capture: number[] |
 *   null, next_call?: boolean}} Origin
 * @typedef {{launches: number, gpu_ns: number, idle_ns: number, idle_next_call_ns: number, energy_j: Estimate | null}}
 *   Totals
 * @typedef {Totals & {label: number, weight: number, children?: FlameNode[], merged?: number, has_match?: boolean}}
 *   FlameNode
 * @typedef {{root: FlameNode, labels: Record<number, Frame>, matched: number | null, unmeasured_ns: number,
 *   unplaced_idle_ns: number}} Flame
 * @typedef {{window: Span, metric: string, allFrames: boolean, zoom: number[], query: string}} FlameRequest
 * @typedef {Totals & {op: string, phase: string, leaves: (Totals & {label: Frame})[], more_leaves: number}} OperatorPart
 * @typedef {{line: number, text?: string, clipped?: number, function?: string, own?: Totals, total?: Totals,
 *   operators?: OperatorPart[], more_operators?: number}} ListingRow
 * @typedef {{path: string, problem: string, rows: ListingRow[], before: number, after: number}} Listing
 * @typedef {{label: string, note: string, peak_bytes: number, peak_ns: number, end_bytes: number, allocations: number,
 *   frees: number, lines: {growing: boolean}[], places: (Frame | null)[] | null}} Memory
 * @typedef {{flames: Record<string, Flame> | null, listings: Record<number, Listing> | null, memory: Memory[]}}
 *   SavedCode
 */

/**
 * The parts of `report --format json` that are shown.
 * @typedef {{value: number, low: number, high: number}} Estimate
 * @typedef {{energy_j: Estimate | null, counters: Record<string, Estimate> | null}} Cost
 * @typedef {Cost & {name: string, label: string, launches: number, untimed_launches?: number, unfinished_launches?:
 *   number, total_ns: number, mean_ns: number | null, p50_ns: number | null, p99_ns: number | null, note: string,
 *   verdict: Verdict | null}} Kernel
 * @typedef {{kind: string, unit: string | null, evidence: string, cause: string | null, advice: string, stall?: string |
 *   null}} Verdict
 * @typedef {{reason: string, percent: number}} Stall
 * @typedef {{samples: number, percent: number, stalls: Stall[]}} StallLine
 * @typedef {{name: string, samples: number, stalls: Stall[], lines: StallLine[]}} StallProfile
 * @typedef {Omit<Kernel, "name" | "label" | "note" | "verdict">} Graph
 * @typedef {Cost & {kind: string, host_memory: string, total_ns: number}} Copy
 * @typedef {Cost & {name: string, domain: string, count: number, host_ns: number, kernels: number | null, gpu_ns:
 *   number | null, energy_each_j: Estimate | null, note?: string}} Range
 * @typedef {{label: string, uuid: string, index: number, name: string, launches: number | null, busy_ns: number | null,
 *   idle_ns: number | null, untraced_ns: number, unfinished_ns: number, energy_j: number | null, energy_source: string,
 *   mean_power_w: number | null, idle_power_w: number | null, idle_power_margin_w: number | null, sampling_energy_j:
 *   number | null, throttled_ns: number | null, counter_source: string}} Device
 * @typedef {{device: number, uuid: string, name: string, unit: string, value: number | null, low: number | null, high:
 *   number | null, ns: number}} Counter
 * @typedef {{rank: number, compute_ns: number | null, communication_ns: number | null, overlap_ns: number | null,
 *   other_ns: number | null, idle_ns: number | null, energy_j: Estimate | null, straggler: boolean, devices:
 *   string[] | null}} Rank
 * @typedef {{rank: number, start_ns: number[], wall_ns: number[], busy_ns: number[], communication_ns: number[],
 *   wait_ns: number[] | null}} RankStepRow
 * @typedef {{steps_per_column: number, ranks: RankStepRow[]}} RankSteps
 * @typedef {{op: string, bytes: number | null, bytes_per_rank: number | null, count: number, matched: number, total_ns:
 *   number, wait_ns: number | null, exposed_ns: number, algorithm_bytes_per_second: number | null,
 *   bus_bytes_per_second: number | null}} Collective
 * @typedef {{ranks: string, rows: Collective[], stragglers: number[] | null}} CollectiveFamily
 * @typedef {{source: string, name: string, count: number, warmup: number, from_ns: number, until_ns: number, mean_ns:
 *   number, p50_ns: number, p99_ns: number, busy_ns: number, energy_j: number | null}} Steps
 * @typedef {{kind: string, name: string, ns: number, typical_ns: number}} Difference
 * @typedef {{kind: string[], count: number[], start_ns: number[], wall_ns: number[], busy_ns: number[], launches:
 *   number[], slow: Record<number, Difference[] | null>, typical: number, rank: number | null, untimed: boolean}}
 *   StepColumns
 * @typedef {{share: number, energy_j: number | null, text: string, advice: string, saving_ns: Estimate | null,
 *   saving_share: number | null, further_saving_ns: number | null}} Finding
 * @typedef {{cause: string, detail: string}} Cause
 * @typedef {Cause & {device: string, start_ns: number, duration_ns: number, activity: string | null, next_call:
 *   boolean}} Gap
 * @typedef {Totals & {verdict?: Kernel["verdict"]}} Charged
 * @typedef {Charged & {op: string | null, phase: string | null, activity?: string | null}} Operator
 * @typedef {Charged & {path: string | null, class: string | null}} Module
 * @typedef {{from_ns: number, until_ns: number, wall_ns: number, energy_j: number | null, warnings: string[], devices:
 *   Device[] | null, duty?: {traced_ns: number, whole_ns: number, slowdown: number} | null, graphs?: Graph[] | null,
 *   copies?: Copy[] | null, ranks?: Rank[] | null, straggler?: {rank: number | null, evidence: string} | null,
 *   counters: Counter[] | null, kernels: Kernel[] | null, ranges: Range[] | null,
 *   idle: (Cause & {total_ns: number, gaps: number})[] | null,
 *   longest_gaps: Gap[] | null, findings: Finding[] | null, lines?: Operator[], operators?: Operator[], modules?:
 *   Module[], steps?: Steps | null, rank_steps?: RankSteps | null, stalls?: StallProfile[] | null}} Report
 * @typedef {{energy: Report | null, report: Report | null, progress: number, error: string, kernels: number, ranges:
 *   number, graph_labels?: string[] | null, copy_labels?: string[] | null, work_energy_j: Estimate | null, sampling_ns:
 *   Record<string, number> | null, caveat?: string, line_places?: (Frame | null)[] | null, gap_places?: (Frame | null)[]
 *   | null, work_ns?: number, finding_places?: (Frame | null)[] | null, steps?: StepColumns | null, improved_ns?: number,
 *   findings_note?: string, collectives?: CollectiveFamily[] | null, collective_legend?: string, stall_places?: (Frame |
 *   null)[][] | null}} Results
 */

/**
 * The source of the page's data, which is the server or the HTML file itself.
 * @typedef {object} Source
 * @property {boolean} [isFile]
 * @property {() => Promise<Description>} describe
 * @property {(strips: number[], window: Span, shift: number) => Promise<Map<number, Drawing>>} picture
 * @property {(text: string, strips: number[], window: Span, shift: number, signal: AbortSignal) => Promise<Map<number,
 *   Drawing>>} matches
 * @property {(ids: number[]) => Promise<Record<number, Name>>} names
 * @property {(near: Ref) => Promise<Item | null>} item
 * @property {(text: string, within: Span | null, from: Ref, backward: boolean) => Promise<Match>} find
 * @property {(from: Ref, lane: number, backward: boolean) => Promise<Ref | null>} neighbor
 * @property {(window: Span, onUpdate: (results: Results) => void, signal?: AbortSignal) => Promise<Results>} results
 * @property {(request: FlameRequest, signal: AbortSignal) => Promise<Flame | null>} flame It is null, like the next two,
 *   if an HTML file lacks the answer.
 * @property {(window: Span, file: number, line: number, signal: AbortSignal) => Promise<Listing | null>} listing
 * @property {(window: Span, signal: AbortSignal) => Promise<Memory[] | null>} memory
 */

export {};

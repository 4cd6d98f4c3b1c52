package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/wattwarp/wattwarp/internal/replay"
	"github.com/wattwarp/wattwarp/internal/text/names"
	"github.com/wattwarp/wattwarp/internal/text/units"
	"github.com/wattwarp/wattwarp/recording"
)

// findingRule finds one kind of fault in a trace. docs/findings.md describes each rule.
type findingRule struct {
	kind string
	// gather adds the occurrences of the fault.
	gather func(*gatherer)
	// change removes the fault from a plan.
	change func(s *search, c *suspect, p *replay.Plan, assumed replay.Assumptions)
	word   func(*search, *suspect) wording
	// joins means that suspects which are too small by themselves are tried together.
	joins bool
	// waits means that the fault can cost much more than its own time, because it makes the host wait.
	waits bool
	// inEveryStep means that the fault also counts in steps that are not steady, because it can make them so.
	inEveryStep bool
	// recurs means that the fault is known to come again, even if the trace has it only once.
	recurs bool
	// isLastResort means that the finding is left out if the other findings make it pointless.
	isLastResort bool
}

// nameWidth is the most cells that the name of a kernel or an operator takes in a finding.
const nameWidth = 50

// wording is the text of a finding. The title has a few words, and the others are sentences.
type wording struct{ title, evidence, advice string }

// findingRules is in the order in which the rules claim calls and work.
var findingRules = []*findingRule{
	&compilationRule, &autotuningRule, &garbageRule, &dataLoadingRule, &hostWorkRule,
	&pageableRule, &serializedRule, &synchronizationRule, &allocationRule,
	&communicationRule, &optimizerRule, &launchLoopRule, &chainRule, &layoutRule,
	&tensorCoreRule, &fp64Rule, &smallGridRule, &occupancyRule, &throttlingRule, &graphRule,
}

const (
	// leastSaving is the smallest share of a step that a finding saves.
	leastSaving = 0.02
	// mostReplayedFindings bounds the findings that have a saving.
	mostReplayedFindings = 15
	// A rule's largest triedAlone suspects are replayed by themselves.
	triedAlone = 6
	// Two findings are alternatives if the second saves sameSaving of what the first does, and adds little to the first.
	sameSaving = 0.8
)

// findings returns the findings of the trace, by their savings.
func (s *search) findings() []Finding {
	p := newPredictor(s)
	var found, hidden []*suspect
	for _, rule := range findingRules {
		passed, failed := s.tryRule(p, rule)
		found, hidden = append(found, passed...), append(hidden, failed...)
	}
	slices.SortStableFunc(found, func(x, y *suspect) int { return cmp.Compare(y.saving.Value, x.saving.Value) })
	slices.SortStableFunc(hidden, func(x, y *suspect) int { return cmp.Compare(y.ownNs, x.ownNs) })
	if s.steady == nil {
		hidden = nil
	}
	kept := p.keepUseful(found, hidden)
	slices.SortStableFunc(kept, func(x, y *suspect) int { return cmp.Compare(y.saving.Value, x.saving.Value) })
	kept = p.putCausesFirst(kept)
	kept, s.remainingShare = p.addFurtherSavings(kept[:min(len(kept), mostReplayedFindings)])
	for _, c := range kept {
		p.addInterval(c)
	}

	findings := make([]Finding, len(kept))
	for i, c := range kept {
		findings[i] = s.findingOf(c, p)
	}
	return findings
}

// tryRule returns the suspects of a rule that save enough by themselves, and those that might after other changes.
func (s *search) tryRule(p *predictor, rule *findingRule) (passed, failed []*suspect) {
	g := &gatherer{search: s, rule: rule, byKey: map[any]*suspect{}}
	rule.gather(g)
	all := slices.DeleteFunc(g.suspects, func(c *suspect) bool { return !s.isRepeated(c) })
	slices.SortStableFunc(all, func(x, y *suspect) int { return cmp.Compare(y.weight(), x.weight()) })
	try := func(c *suspect) bool {
		if !rule.waits && float64(c.ownNs) < leastSaving/2*float64(s.workNs) {
			return false
		}
		c.saving.Value = p.savingOf(c)
		if c.saving.Value >= leastSaving*p.stepNs(c) {
			passed = append(passed, c)
			return true
		}
		failed = append(failed, c)
		return false
	}
	rest, largest := newSuspect(rule), int64(0)
	for i, c := range all {
		if (i >= triedAlone || !try(c)) && rule.joins {
			rest.join(c)
			largest = max(largest, c.weight())
		}
	}
	if rule.joins && (largest < rest.weight()-rest.weight()/5 || rule.waits && largest < rest.weight()) {
		slices.SortStableFunc(rest.items, func(x, y item) int { return cmp.Compare(x.index, y.index) })
		failed = nil
		try(rest)
	}
	return passed, failed
}

// isRepeated reports whether a suspect is a habit of the program, rather than something that happened once.
func (s *search) isRepeated(c *suspect) bool {
	const leastInWindow = 5
	switch {
	case c.count == 0:
		return false
	case s.steady == nil:
		return c.recurs || c.inEveryStep || c.steps >= leastInWindow || c.tableNs > 0
	}
	return c.recurs || c.steps > len(s.Processes) || float64(c.steps) >= s.steadySteps/2
}

func (s *search) findingOf(c *suspect, p *predictor) Finding {
	words, line := c.word(s, c), c.line()
	f := Finding{Kind: c.kind, Text: words.evidence, Advice: words.advice, title: words.title}
	if wait := c.exposedBy; wait != nil {
		where := "in " + s.functionName(wait.example().call)
		if wait.line() != 0 {
			where = "at " + new(s.b.places().placeOf(wait.line())).Location()
		}
		f.Advice += fmt.Sprintf(" Or remove the wait for the GPU %s, so that queued work hides this time.", where)
	}
	if c.mayBeTracer {
		f.Text += " Tracing adds to this, so expect less without it."
	}
	if line != 0 {
		place := s.b.places().placeOf(line)
		where := place.Location()
		f.File, f.Line, f.title = place.File, place.Line, where+": "+f.title
		if n := len(c.lines) - 1; n > 0 && c.lines[line] < c.weight()-c.weight()/20 {
			where += " and " + units.Plural(n, "other line", "other lines")
		}
		f.Text = where + ": " + f.Text
	}
	// A fault on the host affects the GPU's time by leaving it idle.
	affectedNs := cmp.Or(c.tableNs, c.saving.Value*s.steadySteps) * s.toWindow
	f.Ns, f.Share = int64(math.Round(affectedNs)), s.b.shareOfWindow(affectedNs)

	scale, wholeNs := 1.0, p.stepNs(c)
	if s.steady == nil {
		scale, wholeNs = s.toWindow, float64(s.b.WallNs)
	} else if !c.inEveryStep && c.saving.Value < float64(s.b.Steps.MeanNs) {
		wholeNs = float64(s.b.Steps.MeanNs) // The report shows this time, from which that of the replayed steps can differ.
	}
	if scale > 1 { // The rest of the window may differ from the sample.
		c.saving.Low, c.saving.High = c.saving.Low/2, c.saving.High*1.5
	}
	rounded := func(ns float64) float64 { return math.Round(min(ns*scale, wholeNs)) }
	f.SavingNs = &Estimate{Value: rounded(c.saving.Value), Low: rounded(c.saving.Low), High: rounded(c.saving.High)}
	f.SavingShare, f.FurtherSavingNs = milli(f.SavingNs.Value/max(wholeNs, 1)), new(int64(rounded(c.furtherNs)))
	return f
}

// framework is the library that launches most of the work. Advice is worded for it.
type framework uint8

const (
	plainCUDA framework = iota
	pyTorch
	jax
	cuPy
)

// frameworkSigns has each framework's Python package, and parts of the names of kernels and operators that only it has.
var frameworkSigns = [...]struct {
	pythonPackage string
	names         []string
}{
	pyTorch: {"torch", []string{"at::native", "aten::"}},
	jax:     {"jax", []string{"loop_add_fusion", "input_reduce_fusion", "gemm_fusion", "wrapped_"}},
	cuPy:    {"cupy", []string{"cupy_"}},
}

func (s *search) isIn(f framework, id recording.FrameID) bool {
	return f != plainCUDA && s.b.places().Framework(id) == frameworkSigns[f].pythonPackage
}

func (s *search) findFramework() framework {
	const mostKinds = 2000
	var kinds [len(frameworkSigns)]int
	for i := range min(len(s.kinds), mostKinds) {
		frames, _ := s.b.places().SiteFrames(s.Kinds[i].Site)
		for f, signs := range frameworkSigns {
			isInIt := func(id recording.FrameID) bool { return s.isIn(framework(f), id) }
			if names.ContainsAny(s.kinds[i].name.Full+" "+s.kinds[i].Origin.Op, signs.names...) || slices.ContainsFunc(frames, isInIt) {
				kinds[f]++
			}
		}
	}
	return framework(slices.Index(kinds[:], slices.Max(kinds[:])))
}

// advice has the advice for each framework. That for plain CUDA serves any framework without its own.
type advice map[framework]string

func (s *search) advise(a advice) string { return cmp.Or(a[s.framework], a[plainCUDA]) }

// byAssumption returns one of three values.
func byAssumption(assumed replay.Assumptions, cautious, expected, hopeful float64) float64 {
	return [...]float64{cautious, expected, hopeful}[assumed]
}

// workText words the count and the time of a suspect's work, as in "10 copies take 4.19 ms a step".
func (s *search) workText(c *suspect, one, many string) string {
	count := s.countText(c.count, one, many)
	if strings.HasPrefix(count, "1 ") {
		return fmt.Sprintf("%s takes %s", count, s.timeText(c.tableNs))
	}
	return fmt.Sprintf("%s take %s", count, s.timeText(c.tableNs))
}

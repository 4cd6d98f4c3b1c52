package report

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/wattwarp/wattwarp/internal/text/grid"
	"github.com/wattwarp/wattwarp/internal/text/units"
)

// printer writes a report for people.
type printer struct {
	*Report
	doc  grid.Document
	view View
	// top is the value of --top, or 0.
	top int
	// section is the name of the section that is being written.
	section View
	// showedVerdict means that a table of the steady step has had verdicts.
	showedVerdict bool
	// layout applies to the default report of a steady step.
	layout screenLayout
}

// WriteTable writes a view for people. It shows at most top rows in each table. If top is 0, [Overview] shows the
// first few rows and any other view shows all rows.
func (r *Report) WriteTable(doc grid.Document, view View, top int) {
	p := &printer{Report: r, doc: doc, view: view, top: top, section: view}
	if r.steady != nil && view.HasSteadyStep() {
		p.steadyStep()
		return
	}
	p.heading()
	if view == Overview {
		for _, s := range sections {
			if s.overview != nil {
				p.section = s.name
				s.overview(p)
			}
		}
		return
	}
	s := sectionOf(view)
	before := doc.Len()
	s.full(p)
	if doc.Len() == before {
		doc.Gap()
		doc.Line(grid.Plain, fmt.Sprintf("There is nothing to show by %s.", view))
		if s.whyEmpty != nil {
			s.whyEmpty(p)
		}
	}
}

func (p *printer) heading() {
	p.doc.Line(grid.Bold, shellQuote(p.Run.Command))
	p.doc.Paragraph(grid.Plain, "", strings.Join(p.runFacts(), ", "))
	if p.noSteps != "" && p.view != ByStep && len(p.Devices) > 0 {
		p.note(p.noSteps + ", so these are totals.")
	}
	p.scopeAndWarnings()
}

func (p *printer) runFacts() []string {
	facts := []string{units.Duration(p.WallNs) + " wall time"}
	if p.EnergyJ != nil {
		facts = append(facts, units.Joules(*p.EnergyJ)+" GPU energy")
	}
	if n := p.distinctProcesses(); n > 1 {
		facts = append(facts, units.Plural(n, "process", "processes"))
	}
	if status := orZero(p.Run.ExitStatus); status != 0 {
		facts = append(facts, fmt.Sprintf("exit status %d", status))
	}
	return facts
}

func (p *printer) scopeAndWarnings() {
	if p.alignment != "" {
		p.note(units.Plural(len(p.Files), "file", "files") + ", " + p.alignment)
	}
	if len(p.scope) > 0 {
		p.doc.Paragraph(grid.Plain, "Showing ", strings.Join(p.scope, "; "))
	}
	if p.Duty != nil && p.Duty.Slowdown >= noticeableSlowdown {
		p.note(fmt.Sprintf("Tracing made the program about %.1f times slower in the windows. That inflates its steps, "+
			"its idle time and the savings of findings about the host.", p.Duty.Slowdown))
	}
	grid.Warnings(p.doc, p.Warnings)
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// shellQuote returns a command as a user would type it.
func shellQuote(command []string) string {
	words := slices.Clone(command)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

// distinctProcesses counts a process once, even if it is in several files.
func (r *Report) distinctProcesses() int {
	type identity struct {
		host      string
		rank, pid int
	}
	seen := map[identity]bool{}
	for _, p := range r.Processes {
		seen[identity{p.Host, orZero(p.Rank), p.PID}] = true
	}
	return len(seen)
}

// note writes a legend or a footnote.
func (p *printer) note(text string) { p.doc.Paragraph(grid.Dim, "", text) }

// rowLimit returns the most rows to show of a table that has overviewRows rows in the default report.
func (p *printer) rowLimit(overviewRows int) int {
	switch {
	case p.top > 0:
		return p.top
	case p.view == Overview:
		return overviewRows
	}
	return math.MaxInt
}

// more says how many rows a table left out. In the default report of totals, it also says how to see them. The report
// of a steady step says that once, at its end, because most tables of --by have totals.
func (p *printer) more(omitted int) {
	by := ""
	if p.view == Overview && (p.steady == nil || steadyViews[p.section] == nil) {
		by = string(p.section)
	}
	grid.More(p.doc, omitted, by)
}

// explainMissingSensors replaces all the tables and columns that would have only dashes.
func (p *printer) explainMissingSensors() {
	if !p.can.Sensors && len(p.Devices) > 0 {
		p.note("An imported trace has no power or counters. `wattwarp record` measures them.")
	}
}

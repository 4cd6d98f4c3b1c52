package analysis

import (
	"math"
	"slices"
	"sort"
)

// part is the time that one group had in a sample, and how many launches that amounts to.
type part struct {
	group        int32
	ns, launches float32
}

// overlaps calls visit with what ran in each sample, once the offset is added to its times. Idle
// time is group 0. The parts are valid only during the call.
func overlaps(samples []sample, launches []launch, offset int64, visit func(s *sample, parts []part)) {
	var running []launch
	var parts []part
	for i := range samples {
		from, until := samples[i].From+offset, samples[i].Until+offset
		running = slices.DeleteFunc(running, func(l launch) bool { return l.end <= from })
		for ; len(launches) > 0 && launches[0].start < until; launches = launches[1:] {
			if launches[0].end > from {
				running = append(running, launches[0])
			}
		}
		idle, busyUntil := until-from, from
		parts = parts[:0]
		for _, l := range running {
			start, end := max(l.start, from), min(l.end, until)
			if end <= start {
				continue
			}
			idle, busyUntil = idle-max(end-max(start, busyUntil), 0), max(busyUntil, end)
			at := len(parts) - 1
			for at >= 0 && parts[at].group != l.group.index {
				at--
			}
			if at < 0 {
				at, parts = len(parts), append(parts, part{group: l.group.index})
			}
			parts[at].ns += float32(end - start)
			parts[at].launches += float32(end-start) / float32(l.end-l.start)
		}
		if idle > 0 {
			parts = append(parts, part{ns: float32(idle)})
		}
		visit(&samples[i], parts)
	}
}

const (
	// An offset is judged on so many samples and launches at most.
	alignSamples, alignLaunches = 2000, 5000
	finestStep                  = 500
	// A new offset must explain this much more than the old one.
	alignGain = 0.03
)

// align returns what to add to the samples' times to put them on the trace's clock. That is the
// offset at which a rate for each group explains them best, starting from the one before.
func (d *device) align(c *catalog, samples []sample, launches []launch, offset int64) int64 {
	terms := d.telltales(c)
	if len(terms) == 0 || len(launches) < 2 {
		return offset
	}
	// The last samples, since the first may be the coarser ones of the opening.
	samples = samples[max(len(samples)-alignSamples, 0):]
	from, until := samples[0].From-maxOffset, samples[len(samples)-1].Until+maxOffset
	launches = slices.DeleteFunc(slices.Clone(launches), func(l launch) bool { return l.end < from || l.start > until })
	if n := len(launches); n > alignLaunches {
		launches = launches[:alignLaunches]
		last := launches[alignLaunches-1].start - maxOffset
		samples = samples[:sort.Search(len(samples), func(i int) bool { return samples[i].Until > last })]
	}
	least := d.misfit(terms, samples, launches, offset)
	for range 6 {
		best, enough := offset, least*(1-alignGain)
		for step := int64(finestStep); step < maxOffset/2; step *= 3 {
			for _, other := range []int64{offset - step, offset + step} {
				// A longer step must gain more, or it would find the program's own period.
				if misfit := d.misfit(terms, samples, launches, other); misfit < enough && max(other, -other) < maxOffset {
					best, least, enough = other, misfit, misfit*(1-alignGain)
				}
			}
		}
		if best == offset {
			break
		}
		offset = best
	}
	return offset
}

// telltales are up to two terms in which kernels differ most.
func (d *device) telltales(c *catalog) (terms []int) {
	for _, name := range []string{Instructions, DRAMActive} {
		if m, ok := c.metric(name, d); ok {
			terms = append(terms, m.over)
		}
	}
	for t, has := range d.has {
		if has && !c.terms[t].ambient && len(terms) == 0 {
			terms = append(terms, t)
		}
	}
	return terms
}

// misfit is the share of the terms' squares that a rough fit leaves unexplained.
func (d *device) misfit(terms []int, samples []sample, launches []launch, offset int64) (sum float64) {
	var all []part
	ends := make([]int, 0, len(samples))
	overlaps(samples, launches, offset, func(_ *sample, parts []part) {
		all = append(all, parts...)
		ends = append(ends, len(all))
	})
	sums := make([]struct{ count, weight float64 }, len(d.groups))
	for _, t := range terms {
		clear(sums)
		start := 0
		for i, end := range ends {
			// A sample tells most of the group that fills it.
			ns := float64(samples[i].Len())
			for _, p := range all[start:end] {
				share := float64(p.ns) / ns
				sums[p.group].count += share * share * samples[i].counts[t] / ns
				sums[p.group].weight += share * share
			}
			start = end
		}
		left, whole := 0.0, math.SmallestNonzeroFloat64
		start = 0
		for i, end := range ends {
			miss := samples[i].counts[t]
			for _, p := range all[start:end] {
				miss -= float64(p.ns) * sums[p.group].count / sums[p.group].weight
			}
			left, whole, start = left+miss*miss, whole+samples[i].counts[t]*samples[i].counts[t], end
		}
		sum += left / whole
	}
	return sum
}

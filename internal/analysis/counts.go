package analysis

// To time a kernel, CUPTI adds so many instructions to each of its warps. That was measured on Hopper,
// and is less sure on other chips. They are more than a third of what a plain copy executes.
const tracingInstructions, tracingDoubt, tracingDoubtElsewhere = 8, 0.3, 4

// chargeCounts charges the cells to their accounts, and to the device's totals.
func (b *book) chargeCounts(idleNs float64) {
	terms := b.ledger.m.catalog.terms
	for _, c := range b.cells {
		g := c.group
		if g.known(); c.own != nil && !g.credited {
			c.own.sampledNs, g.credited = c.own.sampledNs+g.seen.ns, true
		}
		b.eachAccount(c, func(a *Account) {
			b.count(a, g, c.countedNs, func(t int) (value, doubt float64) { return b.ownCount(c, t) })
		})
		b.count(&b.totals.Work, g, c.ns, func(t int) (value, doubt float64) {
			if terms[t].ambient {
				return g.rate[t] * c.turn, g.doubt[t] * c.turn
			}
			return g.rate[t] * c.ns, g.doubt[t] * c.ns
		})
	}
	block, idle := b.Blocks[b.block], b.groups[0]
	if ns := idleNs - float64(block.Clip(block.From, b.watchedFrom).Len()); ns > 0 && idle.rate != nil {
		b.count(&b.totals.Idle, idle, ns, func(t int) (value, doubt float64) { return idle.rate[t] * ns, idle.doubt[t] * ns })
	}
}

// ownCount is what a cell's launches would have counted by themselves.
func (b *book) ownCount(c *cell, t int) (value, doubt float64) {
	term := b.ledger.m.catalog.terms[t]
	value, doubt = c.group.rate[t]*c.countedNs, c.group.doubt[t]*c.countedNs
	if b.shared && !term.ambient {
		doubt += sharedError * value
	}
	if term.traced {
		unsure := float64(tracingDoubtElsewhere)
		if b.info.ComputeMajor == 9 {
			unsure = tracingDoubt
		}
		// Every warp has at least an instruction of its own.
		value, doubt = max(value-tracingInstructions*c.warps, c.warps), norm(doubt, unsure*c.warps)
	}
	return value, doubt
}

// count adds so much of a group's time to an account, with its counts if those are known.
func (b *book) count(a *Account, g *group, ns float64, of func(term int) (value, doubt float64)) {
	if a.ns += ns; g.rate == nil {
		return
	}
	if a.luckNs += g.luck * ns; a.counts == nil {
		a.counts = make([]count, len(b.has))
	}
	for t, has := range b.has {
		if has {
			value, doubt := of(t)
			c := &a.counts[t]
			c.value, c.doubt, c.ns = c.value+value, c.doubt+doubt, c.ns+ns
		}
	}
}

package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/wattwarp/wattwarp/internal/replay"
	"github.com/wattwarp/wattwarp/internal/text/names"
	"github.com/wattwarp/wattwarp/internal/text/units"
	"github.com/wattwarp/wattwarp/recording"
)

// This file has the rules for calls that make the host wait for the GPU: copies, synchronization and allocation.

// A copy between the host and the device that is shorter than longCopyNs matters only because the host waits for it.
const longCopyNs = 20_000

var pageableRule = findingRule{
	kind: kindPageable, joins: true, waits: true,
	gather: func(g *gatherer) {
		for i, kind := range g.eachWork {
			if w := &g.Work[i]; kind.name.HostMemory == "pageable" && w.Len() >= longCopyNs {
				pinnedNs := w.Len() / 2
				if w.Bytes > 0 {
					pinnedNs = int64(float64(w.Bytes) / pinnedBytesPerSecond(kind.device) * 1e9)
				}
				g.addCopy(i, pinnedNs)
			}
		}
	},
	change: func(s *search, c *suspect, p *replay.Plan, assumed replay.Assumptions) {
		for _, it := range c.items {
			p.Shorten(it.index, int64(float64(it.ns)*byAssumption(assumed, 2, 1, 1)))
			if assumed == replay.Hopeful {
				p.Overlap(it.index)
			}
			if assumed != replay.Cautious || s.kindOf(it.index).Direction == recording.HostToDevice {
				s.unblockCopy(p, it.call)
			}
		}
	},
	word: func(s *search, c *suspect) wording {
		if s.kindOf(c.example().index).Direction == recording.DeviceToHost {
			return wording{"copies to pageable memory", s.copyText(c, "to pageable memory"), s.advise(advice{
				plainCUDA: "Copy less often, or with cudaMemcpyAsync to memory from cudaMallocHost.",
				pyTorch:   "Keep the data on the GPU, or copy it to a pinned tensor with non_blocking=True.",
				jax:       "Keep the data on the GPU, or start the copy early with copy_to_host_async().",
				cuPy:      "Keep the data on the GPU, or get() it into an array from cupyx.empty_pinned with blocking=False.",
			})}
		}
		return wording{"copies from pageable memory", s.copyText(c, "from pageable memory"), s.advise(advice{
			plainCUDA: "Allocate the source with cudaMallocHost, and copy with cudaMemcpyAsync.",
			pyTorch:   "Pin the source, as DataLoader(pin_memory=True) does, and copy with non_blocking=True.",
			jax:       "Send the next batch early with jax.device_put.",
			cuPy:      "Allocate the source with cupyx.empty_pinned, and copy it with set() on a stream.",
		})}
	},
}

// pinnedBytesPerSecond returns about what a copy from pinned memory reaches on 16 PCIe lanes of a GPU's generation.
func pinnedBytesPerSecond(d *recording.Device) float64 {
	switch {
	case d.ComputeMajor >= 9:
		return 50e9
	case d.ComputeMajor == 8 || d.ComputeMajor == 0:
		return 25e9
	}
	return 12e9
}

var serializedRule = findingRule{
	kind: "serialized_copies", joins: true, waits: true,
	gather: func(g *gatherer) {
		hasKernels := map[int32]bool{}
		for i := range g.Work {
			if w := &g.Work[i]; g.kinds[w.Kind].Kind == recording.OpKernel || g.kinds[w.Kind].Kind == recording.OpGraph {
				hasKernels[w.Stream] = true
			}
		}
		for i, kind := range g.eachWork {
			if w := &g.Work[i]; kind.name.HostMemory == "pinned" && w.Len() >= longCopyNs && hasKernels[w.Stream] {
				g.addCopy(i, w.Len())
			}
		}
	},
	change: func(s *search, c *suspect, p *replay.Plan, assumed replay.Assumptions) {
		for _, it := range c.items {
			s.unblockCopy(p, it.call)
			if assumed == replay.Cautious {
				p.Shorten(it.index, it.ns/4) // Not all of a copy can be hidden, and it competes for DRAM.
			} else {
				p.Overlap(it.index)
			}
		}
	},
	word: func(s *search, c *suspect) wording {
		return wording{"copies that block kernels", s.copyText(c, "on the same stream as the kernels"), s.advise(advice{
			plainCUDA: "Copy on a second stream with cudaMemcpyAsync, one batch ahead, so that copies overlap with kernels.",
			pyTorch:   "Copy on a second torch.cuda.Stream with non_blocking=True, so that copies overlap with kernels.",
			cuPy:      "Copy on a second cupy.cuda.Stream, one batch ahead, so that copies overlap with kernels.",
			jax:       "Send the next batch early with jax.device_put.",
		})}
	},
}

// addCopy adds a copy by its line and direction, and claims the calls that wait for it.
func (g *gatherer) addCopy(work int32, ns int64) {
	type key struct {
		line      recording.FrameID
		direction recording.Direction
	}
	g.addWork(key{g.kindOf(work).Line, g.kindOf(work).Direction}, work, ns)
	call := g.Work[work].Call
	g.claimedCalls[call] = true
	if g.waitsForCopy(call + 1) {
		g.claimedCalls[call+1] = true
	}
}

// waitsForCopy reports whether a call is the synchronization with which a framework ends a blocking copy.
func (s *search) waitsForCopy(call int32) bool {
	if call == 0 || int(call) >= len(s.Calls) {
		return false
	}
	c, before := &s.Calls[call], &s.Calls[call-1]
	return c.Class == recording.CallSynchronize && before.Class == recording.CallCopy && before.Work.Len() == 1 &&
		c.GapNs < replay.LongGapNs && s.originOf(call).Line == s.originOf(call-1).Line &&
		s.kindOf(before.Work.From).name.HostMemory != ""
}

func (s *search) unblockCopy(p *replay.Plan, call int32) {
	p.SkipWait(call)
	if s.waitsForCopy(call + 1) {
		p.SkipWait(call + 1)
	}
}

func (s *search) copyText(c *suspect, where string) string {
	bytes := uint64(0)
	for _, it := range c.items {
		if s.isSteady(it.call) {
			bytes += s.Work[it.index].Bytes
		}
	}
	size := ""
	if bytes > 0 {
		size = " of " + units.Bytes(uint64(s.each(float64(bytes))))
	}
	return fmt.Sprintf("Copies%s %s take %s.", size, where, s.timeText(c.tableNs))
}

var synchronizationRule = findingRule{
	kind: kindSynchronization, joins: true, waits: true, change: removeWaits, word: wordWaits,
	gather: func(g *gatherer) {
		// A line's weight is mostly its number of waits. The longest wait is merely the first after a lot of work.
		const weightOfWait = 10_000_000
		for i, c := range g.eachCall {
			isBlockingCopy := c.Wait == replay.WaitsForOwnWork && !g.waitsForCopy(i+1)
			if c.Class != recording.CallSynchronize && !isBlockingCopy || c.Background || g.timesDDP(i) {
				continue
			}
			line := g.originOf(i).Line
			var key any = line
			if c.Class == recording.CallLaunch {
				key, line = c.Class, 0
			} else if line == 0 {
				key = c.Function
			}
			ownNs := c.OwnNs + min(c.GapNs, replay.LongGapNs)
			g.add(key, item{index: i, call: i, weight: weightOfWait + min(c.Len(), weightOfWait)}, line, ownNs)
		}
	},
}

// timesDDP reports whether a call is a wait with which DistributedDataParallel reads its own timers. It makes those only
// in its first ten iterations and in every hundredth, so removing them would save almost nothing in a real job.
func (s *search) timesDDP(call int32) bool {
	frames := s.b.places().Frames(s.Calls[call].Stack)
	return len(frames) > 0 && strings.Contains(s.functionName(call), "EventSynchronize") &&
		strings.HasSuffix(s.b.places().Path(frames[len(frames)-1]), "torch/nn/parallel/distributed.py")
}

// copyAwaitedBy returns the call of the copy that a wait is for, or replay.None.
func (s *search) copyAwaitedBy(call int32) int32 {
	switch {
	case s.Calls[call].Wait == replay.WaitsForOwnWork:
		return call
	case s.waitsForCopy(call):
		return call - 1
	}
	return replay.None
}

func (s *search) isRead(copyCall int32) bool {
	return copyCall != replay.None && s.kindOf(s.Calls[copyCall].Work.From).Direction == recording.DeviceToHost
}

// removeWaits cautiously keeps the last of several waits in a step. It hopefully also removes the launches between
// the waits of one line, which only serve the reads.
func removeWaits(s *search, c *suspect, p *replay.Plan, assumed replay.Assumptions) {
	sameStep := func(i, j int) bool {
		return i >= 0 && j < len(c.items) && s.Calls[c.items[i].call].Step == s.Calls[c.items[j].call].Step
	}
	for i, it := range c.items {
		isLaunch := s.Calls[it.call].Class == recording.CallLaunch
		if assumed == replay.Cautious && sameStep(i-1, i) && !sameStep(i, i+1) && !isLaunch {
			continue
		}
		copyCall := s.copyAwaitedBy(it.call)
		p.SkipWait(it.call)
		if copyCall != it.call {
			p.CutCall(it.call, s.Calls[it.call].OwnNs)
		}
		if s.isRead(copyCall) {
			p.Remove(it.call)
			p.Remove(copyCall)
		} else if copyCall != replay.None {
			p.SkipWait(copyCall)
		}
		if line := s.originOf(it.call).Line; assumed == replay.Hopeful && line != 0 && sameStep(i-1, i) && !isLaunch {
			for between := it.call - 1; between > c.items[i-1].call && s.originOf(between).Line == line; between-- {
				p.Remove(between)
			}
		}
	}
}

func wordWaits(s *search, c *suspect) wording {
	call := c.example().call
	op, copyCall := strings.TrimPrefix(s.originOf(call).Op, "aten::"), s.copyAwaitedBy(call)
	waits := func(subject string) string {
		return fmt.Sprintf("%s waits for the GPU %s.", subject, s.timesText(c.count))
	}
	switch {
	case s.Calls[call].Class == recording.CallLaunch:
		return wording{"blocking launches", waits("Every kernel launch blocks, so the host"), "Unset CUDA_LAUNCH_BLOCKING."}
	case names.ContainsAny(op, "nonzero", "index", "masked_select", "unique", "repeat_interleave", "bincount") &&
		op != "is_nonzero" && s.isRead(copyCall):
		return wording{
			"results of unknown size", waits("To learn the size of its result, " + op),
			"Use an operation with a fixed shape, such as torch.where or multiplying by the mask.",
		}
	case s.isRead(copyCall):
		subject := cmp.Or(map[string]string{"item": ".item()", "is_nonzero": "A condition on a tensor"}[op], "A read of a result")
		return wording{"blocking reads", waits(subject), s.advise(advice{
			plainCUDA: "Keep the values on the GPU and read them together, or one step later.",
			pyTorch:   "Keep the values in a tensor on the GPU, and read that once every few steps.",
			jax:       "Keep the values as arrays, and convert or print them once every few steps.",
			cuPy:      "Keep the values in an array on the GPU, and get() that once every few steps.",
		})}
	case copyCall != replay.None:
		return wording{"blocking copies", waits("A small copy to the GPU"), s.advise(advice{
			plainCUDA: "Copy it once before the loop, or from pinned memory with cudaMemcpyAsync.",
			pyTorch:   "Create the tensor on the GPU once, before the loop, or copy it with non_blocking=True.",
		})}
	case op != "" && s.framework == pyTorch:
		return wording{
			"an operator that waits", waits("The operator " + operatorText(&op, nil, nameWidth)),
			"Call it less often, or use a variant that does not wait, such as one with async_op=True or without error checks.",
		}
	}
	return wording{"synchronization", waits(s.functionName(call)), s.advise(synchronizationAdvice)}
}

var synchronizationAdvice = advice{
	plainCUDA: "Remove the call, or queue the next work before it. Order streams with events instead.",
	pyTorch:   "Remove the synchronize(), so that the host can run ahead. Time steps with torch.cuda.Event instead.",
	jax:       "Call block_until_ready() only where the result is needed, and convert or print results only every few steps.",
	cuPy:      "Remove the synchronize(), so that the host can run ahead. Time steps with cupy.cuda.Event instead.",
}

// jaxWaitRule takes over the suspects of hostWorkRule that are waits. JAX waits for a result without a CUDA call.
var jaxWaitRule = findingRule{
	kind: kindSynchronization, change: cutHostTimes,
	word: func(s *search, c *suspect) wording {
		evidence := fmt.Sprintf("Calling JAX and waiting for its results takes %s.", s.timeText(float64(c.ownNs)))
		return wording{"synchronization", evidence, synchronizationAdvice[jax]}
	},
}

// waitsInJAX reports whether much of a suspect's host time is in JAX's functions that wait for a result. Without that
// wait, the GPU's work would hide the rest.
func (s *search) waitsInJAX(c *suspect) bool {
	places := s.b.places()
	isWait := func(id recording.FrameID) bool {
		return s.isIn(jax, id) && names.ContainsAny(places.Function(id), "block_until_ready", "device_get", "ArrayImpl._value")
	}
	waitNs, otherNs := int64(0), int64(0)
	for _, it := range c.items {
		if slices.ContainsFunc(places.Frames(s.HostTimes[it.index].Stack), isWait) {
			waitNs += it.ns
		} else {
			otherNs += it.ns
		}
	}
	return 3*waitNs > otherNs
}

var allocationRule = findingRule{
	kind: "allocation", waits: true,
	gather: func(g *gatherer) {
		// Without steps, allocations are start-up unless memory is also freed again and again.
		const leastFrees = 10
		frees := 0
		for i, c := range g.eachCall {
			if c.Class != recording.CallAllocate || strings.Contains(g.functionName(i), "Async") {
				continue
			}
			weight := c.Len()
			if g.frees(i) {
				frees++
				weight *= 4 // Whatever frees the memory is the reason why it must be allocated again.
			}
			g.add(nil, item{index: i, call: i, weight: weight}, g.originOf(i).Line, c.OwnNs)
		}
		if g.steady == nil && frees < leastFrees {
			g.suspects = nil
		}
	},
	change: func(s *search, c *suspect, p *replay.Plan, _ replay.Assumptions) {
		for _, it := range c.items {
			p.SkipWait(it.call)
			p.CutCall(it.call, s.Calls[it.call].OwnNs)
		}
	},
	word: wordAllocation,
}

func (s *search) frees(call int32) bool {
	return names.ContainsAny(s.functionName(call), "Free", "Release", "Unmap", "Unregister")
}

func wordAllocation(s *search, c *suspect) wording {
	call := c.example().call
	evidence := fmt.Sprintf("CUDA allocates or frees memory %s.", s.timesText(c.count))
	if s.Calls[call].Wait != replay.WaitsForNothing {
		evidence = strings.TrimSuffix(evidence, ".") + fmt.Sprintf(", and %s waits for the GPU.", s.functionName(call))
	}
	advised := advice{
		plainCUDA: "Allocate the buffers once and reuse them, or use cudaMallocAsync.",
		pyTorch:   "Keep tensor sizes fixed, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
		cuPy:      "Keep CuPy's memory pool on, and do not call free_all_blocks() in the loop.",
		jax:       "Keep XLA's default allocator, which reuses memory.",
	}
	switch {
	case strings.Contains(s.functionName(call), "Host"):
		advised = advice{plainCUDA: "Allocate the pinned buffers once, and reuse them."}
	case s.frees(call) && s.originOf(call).Op == "":
		advised[pyTorch] = "Do not call torch.cuda.empty_cache() in the loop."
	}
	return wording{"allocation", evidence, s.advise(advised)}
}

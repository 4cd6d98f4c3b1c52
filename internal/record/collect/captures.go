package collect

import (
	"math"
	"slices"

	"github.com/wattwarp/wattwarp/internal/agent/wire"
	"github.com/wattwarp/wattwarp/internal/nccl"
	"github.com/wattwarp/wattwarp/recording"
)

const (
	// maxGraphNodes bounds the memory for a program that keeps making graphs. A node is forgotten once between one
	// and two times this many other nodes have been made or run since it last ran.
	maxGraphNodes = 1 << 19
	// maxCaptures and maxCapturedRanges bound the memory for a program that never ends its captures or its ranges.
	maxCaptures, maxCapturedRanges = 1024, 64
)

// graphOrigins remembers the stack and the NVTX ranges in which each node of a process's CUDA graphs was captured.
//
// A node gets only the ranges that were opened during its capture. A range around the whole capture, such as one for
// start-up, must not be charged for all the later replays.
type graphOrigins struct {
	// captures has the captures in progress, by stream.
	captures map[uint64]capture
	// open has, by thread, the ranges that were pushed during any of those captures and are still open.
	open   map[uint32][]capturedRange
	pushes uint64
	// collectives has, by thread, the calls of NCCL during those captures, and groups counts their launches.
	collectives map[uint32]*capturedCollectives
	groups      uint32
	// instantiating has, by thread, the nodes that its instantiation in progress has copied.
	instantiating map[uint32][]uint64
	// recent and older are two generations of the nodes' stacks.
	recent, older map[uint64]recording.StackID
}

type capture struct {
	tid uint32
	// firstPush is the number of the first push that can lie within the capture.
	firstPush uint64
}

type capturedRange struct {
	frame       recording.Frame
	depth, push uint64
}

// capturedCollectives is the state of one thread's calls of NCCL.
type capturedCollectives struct {
	group nccl.Group[recording.Frame]
	// launching has the calls whose kernels are launched in the range that is open at the given depth.
	launching []recording.Frame
	depth     uint64
}

func (g *graphOrigins) captureChanged(r *wire.Capture) {
	if r.Begins == 0 {
		delete(g.captures, r.Stream)
	}
	if len(g.captures) == 0 || len(g.captures) == maxCaptures {
		g.forgetCaptures()
	}
	if r.Begins != 0 {
		g.captures[r.Stream] = capture{r.TID, g.pushes}
	}
}

func (g *graphOrigins) forgetCaptures() {
	g.captures = map[uint64]capture{}
	g.open = map[uint32][]capturedRange{}
	g.collectives = map[uint32]*capturedCollectives{}
	g.groups = 0
}

// noteMarker follows the pushes and pops during captures.
func (g *graphOrigins) noteMarker(tid uint32, m *recording.Marker) {
	if len(g.captures) == 0 {
		return
	}
	switch open := g.open[tid]; {
	case m.Kind == recording.MarkerPush && len(open) < maxCapturedRanges:
		frame := recording.Frame{Kind: recording.FrameRange, Name: m.Name, Library: m.Domain}
		g.open[tid] = append(open, capturedRange{frame, m.ID, g.pushes})
		g.pushes++
	case m.Kind == recording.MarkerPop:
		g.open[tid] = slices.DeleteFunc(open, func(r capturedRange) bool { return r.frame.Library == m.Domain && r.depth >= m.ID })
	}
}

// noteCollective follows the pushes and pops in NCCL's domain during captures.
func (g *graphOrigins) noteCollective(tid uint32, function string, m *recording.Marker) {
	if len(g.captures) == 0 {
		return
	}
	if g.collectives[tid] == nil {
		g.collectives[tid] = new(capturedCollectives)
	}
	switch c := g.collectives[tid]; {
	case m.Kind == recording.MarkerPush:
		call := recording.Frame{Kind: recording.FrameCollective, Name: m.Name, Arguments: m.Arguments}
		if launched := c.group.Enter(function, call); len(launched) > 0 {
			g.groups++
			launched[len(launched)-1].Line = g.groups
			c.launching = launched
			c.depth = m.ID
		}
	case m.Kind == recording.MarkerPop && m.ID <= c.depth:
		c.launching = nil
	}
}

// rangesOf returns the ranges for a node that a thread creates now, from the outermost. A thread that adds nodes to
// another thread's capture, as PyTorch's autograd thread does, also has that thread's ranges.
func (g *graphOrigins) rangesOf(tid uint32) (frames []recording.Frame) {
	var within capture
	found := false
	for _, c := range g.captures {
		if c.tid == tid && (!found || c.firstPush < within.firstPush) || len(g.captures) == 1 {
			within = c
			found = true
		}
	}
	if !found {
		return nil
	}
	for _, thread := range slices.Compact([]uint32{within.tid, tid}) {
		for _, r := range g.open[thread] {
			if r.push >= within.firstPush {
				frames = append(frames, r.frame)
			}
		}
	}
	return frames
}

func (s *session) nodeCreated(r *wire.Node) {
	g := &s.graphs
	if r.Original != 0 {
		g.remember(r.Node, g.stackOf(r.Original))
		if copies, ok := g.instantiating[r.TID]; ok && len(copies) < maxGraphNodes {
			g.instantiating[r.TID] = append(copies, r.Node)
		}
	} else if _, copied := g.recent[r.Node]; !copied {
		stack := s.stacks.Stack(r.Stack)
		if c := g.collectives[r.TID]; c != nil {
			stack = s.c.w.Stack(stack, c.launching...)
		}
		g.remember(r.Node, s.c.w.Stack(stack, g.rangesOf(r.TID)...))
	}
}

func (g *graphOrigins) instantiationChanged(r *wire.Instantiation) {
	if r.Begins == 0 {
		g.flatten(g.instantiating[r.TID])
		delete(g.instantiating, r.TID)
		return
	}
	if g.instantiating == nil || len(g.instantiating) == maxCaptures {
		g.instantiating = map[uint32][]uint64{}
	}
	g.instantiating[r.TID] = nil
}

// flatten gives stacks to the nodes of child graphs, such as XLA's calls of cuBLAS. An instantiation copies the graph and
// then its children, and a node's ID is its graph's ID followed by its index. The driver then appends the children's
// nodes to the outermost copy, in that order and with no callback, and their work has those new IDs.
func (g *graphOrigins) flatten(copies []uint64) {
	slices.Sort(copies)
	for i, node := range copies {
		flattened := copies[0]&^math.MaxUint32 + uint64(i)
		if node>>32 != flattened>>32 {
			g.remember(flattened, g.stackOf(node))
		} else if node != flattened {
			return // A record is missing.
		}
	}
}

func (g *graphOrigins) remember(node uint64, stack recording.StackID) {
	if g.recent == nil || len(g.recent) == maxGraphNodes {
		g.older = g.recent
		g.recent = map[uint64]recording.StackID{}
	}
	g.recent[node] = stack
}

// stackOf returns the stack of a node's capture, or 0.
func (g *graphOrigins) stackOf(node uint64) recording.StackID {
	stack, known := g.recent[node]
	if !known {
		if stack, known = g.older[node]; known {
			g.remember(node, stack)
		}
	}
	return stack
}

package timeline

import (
	"regexp"
	"slices"
	"strings"

	"github.com/wattwarp/wattwarp/internal/text/names"
	"github.com/wattwarp/wattwarp/recording"
)

// Origin is what the work or the time of a [Site] is charged to.
type Origin struct {
	// Line is the innermost frame of the user's own code, or 0 if there is none.
	Line recording.FrameID
	// Op is the operator that the line called, such as aten::linear. In the backward pass, it is the forward operator.
	// InnerOp is the operator that made the CUDA call, such as aten::addmm. Both are empty outside a framework.
	Op, InnerOp string
	Phase       Phase
	Activity    Activity
}

// Phase is the part of a training step in which an operator ran. It is empty outside PyTorch.
type Phase string

// These are the phases. An operator that is in neither of the last two is in the forward phase.
const (
	PhaseForward   Phase = "forward"
	PhaseBackward  Phase = "backward"
	PhaseOptimizer Phase = "optimizer"
)

// Activity is a kind of host work that can explain why a line keeps a GPU waiting. It is empty for any other work.
type Activity string

// These are the activities.
const (
	ActivityGarbageCollection Activity = "garbage collection"
	ActivityCompilation       Activity = "compilation"
	ActivityDataLoading       Activity = "data loading"
)

// Origins holds the rules that find a site's line, operator, phase and modules. It is safe for concurrent use.
// Its methods take time in proportion to a stack's depth, so callers add up by site first.
type Origins struct {
	*Stacks
	// roles is indexed by frame.
	roles []role
	// frameworks has the package of each Python file that is in a framework.
	frameworks map[recording.StringID]string
}

// role is a set of facts about a frame.
type role uint16

const (
	roleOwn role = 1 << iota
	// roleLaunchStub is the function that nvcc generates to launch a kernel.
	roleLaunchStub
	roleOptimizer
	// roleForward is a module, or a closure that computes the loss. LBFGS and Lightning call those from the optimizer.
	roleForward
	roleAutograd
	roleCompiler
	roleDataLoader
	// roleCustomFunction is the code that applies a torch.autograd.Function.
	roleCustomFunction
	roleDynamoWrapper
	roleGraphRunner
	roleBookkeeping
	// roleKernelLauncher is Inductor's code that launches a Triton kernel, partly through functions that it generates.
	roleKernelLauncher
	// roleFrameworkImport is the top level of a framework's module, which runs when the module is imported.
	roleFrameworkImport
	// roleString is code that was compiled from a string, as by exec or python -c.
	roleString
)

// NewOrigins classifies the frames of f. If own is not nil, only code whose path matches it is the user's own.
func NewOrigins(f *recording.File, own *regexp.Regexp) *Origins {
	python := newPythonPaths(f)
	o := &Origins{Stacks: NewStacks(f), roles: make([]role, len(f.Frames)), frameworks: python.frameworks}
	for id := range f.Frames {
		if o.isReplaced(recording.FrameID(id)) {
			continue
		}
		switch frame := &f.Frames[id]; frame.Kind {
		case recording.FramePython:
			o.roles[id] = python.roleOf(f, frame)
		case recording.FrameNative:
			o.roles[id] = nativeRole(f, frame)
		case recording.FrameOperator:
			if bookkeeping.MatchString(f.Strings[frame.Name]) {
				o.roles[id] = roleBookkeeping
			}
		case recording.FrameScope:
			if strings.HasPrefix(f.Strings[frame.Name], "Optimizer.") {
				o.roles[id] = roleOptimizer
			}
		case recording.FrameBackward:
			o.roles[id] = roleAutograd
		}
		if own != nil && o.roles[id]&roleOwn != 0 && !own.MatchString(o.Path(recording.FrameID(id))) {
			o.roles[id] &^= roleOwn
		}
	}
	return o
}

// Framework returns the Python package of the framework that a frame is in, such as "torch", or "" for any other frame.
func (o *Origins) Framework(id recording.FrameID) string { return o.frameworks[o.File.Frames[id].File] }

// IsOwn reports whether a frame is in the user's own code, rather than in a framework or the standard library.
// It is false for a frame that its expansions replace, since such a frame is in no stack.
func (o *Origins) IsOwn(id recording.FrameID) bool { return o.roles[id]&roleOwn != 0 }

// Of returns the origin of a site.
func (o *Origins) Of(site Site) Origin {
	frames, _ := o.SiteFrames(site)
	line := o.lineIndex(frames)
	origin := Origin{Op: o.operator(frames, line)}
	if line >= 0 {
		origin.Line = frames[line]
	}
	var all, insideLine role
	var innerOp recording.FrameID
	for i, id := range frames {
		if o.roles[id]&roleForward != 0 {
			all &^= roleOptimizer
		}
		all |= o.roles[id]
		if i > line {
			insideLine |= o.roles[id]
		}
		switch o.File.Frames[id].Kind {
		case recording.FrameOperator, recording.FrameBackward:
			innerOp = id
		case recording.FrameGarbageCollection:
			origin.Activity = ActivityGarbageCollection
		}
	}
	origin.InnerOp = o.Function(innerOp)
	switch {
	case all&roleAutograd != 0:
		origin.Phase = PhaseBackward
	case all&roleOptimizer != 0:
		origin.Phase = PhaseOptimizer
	// PyTorch's operators have namespaces, and XLA's do not.
	case strings.Contains(origin.Op, "::"), origin.Op != "" && all&roleCustomFunction != 0:
		origin.Phase = PhaseForward
	}
	switch {
	case origin.Activity != "":
	case insideLine&roleCompiler != 0:
		origin.Activity = ActivityCompilation
	case all&roleDataLoader != 0:
		origin.Activity = ActivityDataLoading
	}
	return origin
}

// lineIndex returns the index of the innermost frame of the user's own code, or -1.
//
// Whatever a compiler or a kernel launcher calls, or a framework imports, works for the framework, wherever its file is.
// Code from a string has no source to show and is mostly generated, as a dataclass's methods are, so any own file outside
// it takes precedence.
func (o *Origins) lineIndex(frames []recording.FrameID) int {
	end, hasOwnCaller := len(frames), false
	for i, id := range frames {
		// A framework's module that no own code has imported is the main program, such as a launcher.
		if o.roles[id]&(roleCompiler|roleKernelLauncher) != 0 || hasOwnCaller && o.roles[id]&roleFrameworkImport != 0 {
			end = i
			break
		}
		hasOwnCaller = hasOwnCaller || o.IsOwn(id)
	}
	firstFile := slices.IndexFunc(frames, func(id recording.FrameID) bool {
		return o.roles[id]&(roleOwn|roleString) == roleOwn
	})
	for i, id := range slices.Backward(frames[:end]) {
		if !o.IsOwn(id) || o.roles[id]&roleString != 0 && firstFile >= 0 && firstFile < i {
			continue
		}
		callsStub := i+1 < len(frames) && o.roles[frames[i+1]]&roleLaunchStub != 0
		if !callsStub || !o.isKernelWrapper(id, frames[i+1]) {
			return o.callerOfCompiled(frames, i)
		}
	}
	return -1
}

// operator returns the operator of the line that has the given index among the frames.
func (o *Origins) operator(frames []recording.FrameID, line int) string {
	isOperator := func(id recording.FrameID) bool {
		kind := o.File.Frames[id].Kind
		return kind == recording.FrameOperator && o.roles[id]&roleBookkeeping == 0 || kind == recording.FrameBackward
	}
	inside := frames[line+1:]
	for _, id := range slices.Backward(inside) {
		if o.File.Frames[id].Kind == recording.FrameFused {
			return o.Function(id)
		}
	}
	for _, id := range inside {
		if isOperator(id) && !isWholeGraph(o.Function(id)) {
			return o.Function(id)
		}
	}
	for _, id := range slices.Backward(frames) { // The line itself implements an operator, or calls a compiled graph.
		if isOperator(id) {
			return o.Function(id)
		}
	}
	return ""
}

// maxClassBytes bounds the length of the name of a module's class. A longer name loses its start.
const maxClassBytes = 200

// Modules returns the classes of the PyTorch modules around a site, from the outermost. They come from the frames of
// their forward methods.
func (o *Origins) Modules(site Site) (classes []string) {
	frames, _ := o.SiteFrames(site)
	operator := ""
	for _, id := range frames {
		frame := &o.File.Frames[id]
		if frame.Kind == recording.FrameOperator {
			operator = o.File.Strings[frame.Name]
		}
		if class, ok := strings.CutSuffix(o.File.Strings[frame.Name], ".forward"); ok && frame.Kind == recording.FramePython {
			class = class[max(len(class)-maxClassBytes, 0):]
			class = class[strings.LastIndexByte(class, '.')+1:]
			// An autograd Function has a forward method too, and is an operator with the name of its class.
			if class != "<locals>" && class != operator {
				classes = append(classes, names.Valid(class))
			}
		}
	}
	return classes
}

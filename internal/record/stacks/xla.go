package stacks

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/wattwarp/wattwarp/recording"
)

// XLA describes each thunk with the Python stacks at which JAX traced the thunk's operators. The frames that all of a
// module's stacks share are in the module's payload, one on each line. The rest form a tree in the thunk's payload, where
// dashes give a frame's depth:
//
//	- /src/model.py:12:8[forward]
//	-- /src/model.py:7:11[layer] add
//	-- /src/model.py:8:11[layer] tanh

var (
	xlaLocation = regexp.MustCompile(`^(?:(-+) )?(.+?):(\d+)(?::\d+)?(?:\[(.*?)\])?(?: (.*))?$`)
	xlaUnescape = strings.NewReplacer("&lt;", "<", "&gt;", ">")
	// A title is a list such as Thunk:#name=jit(f)/add,hlo_op=fusion.3#, whose values can contain commas.
	thunkName    = regexp.MustCompile(`#name=(.*?),hlo_op=`)
	thunkHLO     = regexp.MustCompile(`hlo_op=([^,#]*?)(?:\.\d+)*[,#]`)
	modulePrefix = regexp.MustCompile(`#prefix=(.*?),hlo_module=`)
	moduleName   = regexp.MustCompile(`hlo_module=(?:jit|pjit|pmap)_([^,#]*)`)
	parameters   = regexp.MustCompile(`\[.*\]`)
	notInName    = regexp.MustCompile(`[^A-Za-z0-9_.-]`)
	controlFlow  = regexp.MustCompile(`^(while|conditional|call|command_buffer)`)

	// These operators decide a fused kernel's time.
	products   = regexp.MustCompile(`^(dot_general|conv_general)`)
	reductions = regexp.MustCompile(`^(reduce|scatter|gather|sort|cum|arg(max|min))`)
	// plainFusion matches the thunks that have no matrix product. A product's name in one of them is on the reshaping of
	// its operands or result, or on a small product that became a reduction.
	plainFusion = regexp.MustCompile(`^(loop_|input_|wrapped_|fusion$|triton_softmax)`)
)

// tracedStack is the stack of one of a thunk's operators, from the outermost frame.
type tracedStack struct {
	frames []frame
	// operator is empty if it is the operator in the thunk's title.
	operator string
}

// xlaFrames returns the Python frames and the operator of a thunk. If the launching thread has Python frames of its own,
// only the frames inside the compiled function are added to them. The frames outside it are those of the function's first
// call, which may have been on another line.
func (p *Process) xlaFrames(s *symbol, wholeStack bool) (frames []frame) {
	thunk, module, _ := strings.Cut(s.name, "\x00")
	stacks := parseLocationTree(string(s.data))
	if len(stacks) > 0 && controlFlow.MatchString(submatch(thunkHLO, thunk)) {
		// The locations also cover the body, whose thunks have ranges of their own.
		shortest := slices.MinFunc(stacks, func(a, b tracedStack) int { return cmp.Compare(len(a.frames), len(b.frames)) })
		stacks = []tracedStack{{frames: shortest.frames}}
	}
	if len(stacks) > 0 {
		common := parseLocationList(s.file)
		own := mainStack(stacks, submatch(thunkHLO, thunk)).frames
		frames = slices.Concat(common, own)
		if !wholeStack {
			start := compiledFunctionIndex(frames, submatch(moduleName, module))
			switch {
			case start >= 0:
				frames = frames[start:]
			case s.file != "" && spansSeveralLines(stacks):
				frames = own
			default: // This may be one of JAX's own compiled functions, such as jnp.add, which has no frames inside.
				frames = nil
			}
		}
	}
	for i := range frames {
		frames[i] = p.withLookUp(frames[i], pythonCode{name: frames[i].name, qualified: true}, 0)
	}
	return append(frames, xlaOperator(thunk, module, stacks))
}

func submatch(pattern *regexp.Regexp, text string) string {
	if m := pattern.FindStringSubmatch(text); m != nil {
		return m[1]
	}
	return ""
}

func parseLocation(text string) (f frame, depth int, operator string, ok bool) {
	m := xlaLocation.FindStringSubmatch(text)
	if m == nil {
		return f, 0, "", false
	}
	line, err := strconv.ParseUint(m[3], 10, 31)
	f = frame{
		kind: recording.FramePython, file: xlaUnescape.Replace(m[2]), line: uint32(line), name: xlaUnescape.Replace(m[4]),
	}
	return f, len(m[1]), lastOperator(xlaUnescape.Replace(m[5])), err == nil
}

// wholeLines leaves out a last line that was cut short.
func wholeLines(text string) []string {
	lines := strings.Split(text, "\n")
	return lines[:len(lines)-1]
}

func parseLocationList(text string) (frames []frame) {
	for _, line := range wholeLines(text) {
		if f, _, _, ok := parseLocation(line); ok {
			frames = append(frames, f)
		}
	}
	return frames
}

// maxTracedDepth bounds the work for one thunk. JAX keeps 10 frames by default.
const maxTracedDepth = 256

func parseLocationTree(text string) (stacks []tracedStack) {
	var path []frame
	for _, line := range wholeLines(text) {
		f, depth, operator, ok := parseLocation(line)
		if !ok || depth == 0 || depth > min(len(path)+1, maxTracedDepth) {
			continue
		}
		if last := len(stacks) - 1; depth > len(path) && last >= 0 && stacks[last].operator == "" {
			stacks = stacks[:last] // The frame before was only a caller.
		}
		path = append(slices.Clip(path[:depth-1]), f)
		stacks = append(stacks, tracedStack{path, operator})
	}
	return stacks
}

// lastOperator returns the operator at the end of a name such as jit(f)/Dense_0/transpose[permutation=(1, 0)].
func lastOperator(name string) string {
	name = parameters.ReplaceAllString(name, "")
	return name[strings.LastIndexByte(name, '/')+1:]
}

type place struct {
	file string
	line uint32
}

func (s *tracedStack) innermost() place {
	f := &s.frames[len(s.frames)-1]
	return place{f.file, f.line}
}

// mainStack chooses the one stack to which a fused kernel is charged: that of its most costly operator or, among equals,
// of the line with the most operators.
func mainStack(stacks []tracedStack, hlo string) tracedStack {
	operators := map[place]int{}
	for i := range stacks {
		operators[stacks[i].innermost()]++
	}
	rank := func(s tracedStack) int {
		switch isProduct := products.MatchString(s.operator); {
		case isProduct && !plainFusion.MatchString(hlo):
			return 0
		case reductions.MatchString(s.operator):
			return 1
		case isProduct && strings.HasPrefix(hlo, "input_reduce"):
			return 2
		}
		return 3
	}
	return slices.MinFunc(stacks, func(a, b tracedStack) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(operators[b.innermost()], operators[a.innermost()]),
			cmp.Compare(len(b.frames), len(a.frames))) // The stacks inside a reduction lack their outer frames.
	})
}

// spansSeveralLines reports whether the stacks differ from the module's other stacks by more than their operators.
func spansSeveralLines(stacks []tracedStack) bool {
	return slices.ContainsFunc(stacks, func(s tracedStack) bool {
		return len(s.frames) > 1 || s.innermost() != stacks[0].innermost()
	})
}

// compiledFunctionIndex returns the index of the outermost frame of the function after which a module is named, or -1.
func compiledFunctionIndex(frames []frame, function string) int {
	if function = strings.Trim(function, "_"); function == "" {
		return -1
	}
	return slices.IndexFunc(frames, func(f frame) bool {
		name := f.name[strings.LastIndexByte(f.name, '.')+1:]
		return strings.Trim(notInName.ReplaceAllString(name, "_"), "_") == function
	})
}

// xlaOperator returns the frame that names a thunk's operator, or the operators that were fused into it.
func xlaOperator(thunk, module string, stacks []tracedStack) frame {
	var operators []string
	for _, s := range stacks {
		// A constant has the name of the call around it, such as jit(_var).
		isCall := strings.HasSuffix(s.operator, ")") || s.operator == "closed_call"
		if s.operator != "" && !isCall && !slices.Contains(operators, s.operator) {
			operators = append(operators, s.operator)
		}
	}
	if len(operators) > 1 {
		return frame{kind: recording.FrameFused, name: strings.Join(operators, ", ")}
	}
	// Each level leaves out the part of the name that the level above has.
	if m := thunkName.FindStringSubmatch(thunk); m != nil {
		operators = append(operators, lastOperator(cmp.Or(m[1], submatch(modulePrefix, module))))
	}
	return frame{kind: recording.FrameOperator, name: cmp.Or(append(operators, submatch(thunkHLO, thunk), "thunk")...)}
}

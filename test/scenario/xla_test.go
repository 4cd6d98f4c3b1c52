package scenario

import (
	"fmt"
	"strings"
	"testing"

	"github.com/wattwarp/wattwarp/internal/testutil/fake"
)

func TestXLALaunchesHaveTheirOperatorsAndLines(t *testing.T) {
	eachPython(t, func(h *pythonHost) {
		folder := fake.Source("../test/scenario/testdata/xla") + "/"
		h.must(fake.Compile("-isystem", fake.NVTXPayloadHeaders(h), "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", h.path("xla.so"),
			folder+"xla.c", "-ldl", "-lpthread"))
		r := h.run(folder + "program.py")
		for kernel, want := range map[string]string{
			"dot":        "program.py:3 dot_general: <module> tick step layer dot_general",
			"own thread": "program.py:3 dot_general: <module> step layer dot_general",
			"graph":      "program.py:5 add, tanh: <module> <module> tick step layer add, tanh",
			"outside":    "program.py:33 : <module> tick",
			"candidate":  "program.py:35 : <module>",
		} {
			line := r.line(kernel)
			frames, _ := r.SiteFrames(r.sites[kernel][0])
			var functions []string
			for _, id := range frames {
				functions = append(functions, r.Function(id))
			}
			got := fmt.Sprintf("%s %s: %s", r.Location(line), r.Of(r.sites[kernel][0]).Op, strings.Join(functions, " "))
			equal(h, kernel, got, want)
		}
		equal(h, "whether work after a compilation has its line", strings.HasPrefix(r.Location(r.line("afterwards")), "program.py"), false)
		r.hasSource("dot", "import ctypes")
		h.report().clean()
	})
}

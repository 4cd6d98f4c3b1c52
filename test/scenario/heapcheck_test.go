package scenario

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/wattwarp/wattwarp/internal/testutil/fake"
)

// withHeapCheck returns the start of a command line that preloads workloads/heapcheck.c, on which the GPU tests rely.
func (h *host) withHeapCheck() []string {
	if sanitizers != "" {
		h.Skip("the sanitizers replace the allocator")
	}
	fake.Depend("../workloads")
	h.must(fake.Compile("-O2", "-shared", "-fPIC", fake.Source("../workloads/heapcheck.c"), "-o", h.path("heapcheck.so"), "-ldl"))
	return []string{"env", "LD_PRELOAD=" + h.path("heapcheck.so")}
}

func TestHeapCheckFindsPlantedFaults(t *testing.T) {
	h := newHost(t)
	preload := h.withHeapCheck()
	program := h.buildNative(cCompiler(), "misuse", "-w", "misuse.c")
	for args, want := range map[string]struct {
		status int
		said   string
	}{
		"none 200 2000000":    {0, "faults=0"},
		"write 200 0":         {0, "fault: a write of 0x7 at offset 100, in a block of 200 bytes that " + program},
		"write 200 2000000":   {0, "faults=1"},
		"write 20000 20000":   {0, "faults=1"},
		"write 500000 300":    {0, "faults=1"},
		"free 200 0":          {0, "fault: a second free"},
		"write+term 200 1000": {128 + int(syscall.SIGTERM), "faults=1"},
		"follow 200 0":        {128 + int(syscall.SIGSEGV), program + "("},
	} {
		command := slices.Concat(preload, []string{program}, strings.Fields(args))
		h.command(command[0], command[1:]...).start().wait().exits(want.status).says(want.said)
	}
}

func TestTheAgentWritesToNoFreedMemoryWhileDetaching(t *testing.T) {
	h := newHost(t)
	command := append(h.withHeapCheck(), app(settle+"say at-a. until past-end graph node 5 20 1000 sync sleep 1 done")...)
	p := h.startRecord(command).reaches("a")
	for i := range 3 {
		h.ctl("stop").exits(0)
		h.awaitDetachments(i + 1)
		h.ctl("start").exits(0)
	}
	p.past("end").wait().exits(0).says("faults=0")
}

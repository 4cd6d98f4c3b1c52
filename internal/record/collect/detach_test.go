package collect

import (
	"io"
	"strings"
	"testing"

	"github.com/wattwarp/wattwarp/recording"
)

func TestDetachingEndsAtTheLeakBudget(t *testing.T) {
	s, _ := newSession(t, io.Discard, 1<<20)
	var warnings string
	s.c.opts.Warn = func(text string) { warnings += text }
	s.planDetaching(130001)
	s.pause = recording.PauseOffDuty
	for _, detachments := range []uint32{1, maxDetachments - 1, maxDetachments} {
		s.ring.Shared.Detachments.Store(detachments)
		s.followDetachments()
		allowed, warned := s.ring.Shared.Control.MayDetach.Load() == 1, strings.Contains(warnings, "may have leaked 64 MiB")
		if spent := detachments == maxDetachments; allowed == spent || warned != spent {
			t.Errorf("after %d detachments: allowed %v, warnings %q", detachments, allowed, warnings)
		}
	}
}

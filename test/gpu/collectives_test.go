//go:build gpu

package gpu

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/wattwarp/wattwarp/test/collectives"
)

// The jobs start side by side, and take turns on the GPU. torchrun exits with 1 when its ranks are killed.
func TestCollectives(t *testing.T) {
	script, lock := filepath.Join(*workloads, "collectives.py"), filepath.Join(t.TempDir(), "lock")
	jobs := []struct {
		mode          string
		ranks, status int
	}{{"known", 4, 0}, {"slow-host", 2, 0}, {"skip", 2, 1}, {"known", 2, 0}, {"slow-kernel", 4, 0}, {"deadlock", 4, 1}}
	if testing.Short() {
		jobs = jobs[:3]
	}
	var files []string
	var runs []*run
	for i, job := range jobs {
		command := torchrun(t, job.ranks, filepath.Base(script), job.mode, lock)
		files = append(files, out(t, fmt.Sprintf("collectives-%s-%d.ww", job.mode, job.ranks)))
		runs = append(runs, startWithin(t, 2*time.Minute, underWattwarp(files[i], command, "-q", "--no-counters")))
	}
	for i, job := range jobs {
		runs[i].exits(job.status)
		t.Run(fmt.Sprint(job.mode, "-", job.ranks), func(t *testing.T) {
			defer recoverPanic(t)
			collectives.Check(t, script, job.mode, job.ranks, &reportOf(t, files[i]).Report)
		})
	}
}

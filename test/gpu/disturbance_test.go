//go:build gpu

package gpu

import (
	"fmt"
	"testing"
	"time"

	"github.com/wattwarp/wattwarp/counters"
	"github.com/wattwarp/wattwarp/energy"
)

// Sampling must not change the power that is reported beside it. Cards differ by more
// than it could, and warm up, so one run of each load is sampled in turns: off, on, on, off.
func BenchmarkPowerWhileSampling(b *testing.B) {
	const settle, window = 200 * time.Millisecond, 400 * time.Millisecond
	meter, err := energy.Open(0)
	must(b, err)
	defer func() { must(b, meter.Close()) }()
	watts := func() float64 {
		time.Sleep(settle)
		w := meter.Begin("")
		time.Sleep(window)
		r, err := w.Result()
		must(b, err)
		return r.Joules / r.Duration.Seconds()
	}
	for _, load := range []string{"idle", "wait", "copy", "fma"} {
		program := start(b, bin("truth", fmt.Sprint(load, ":5500")))
		time.Sleep(1500 * time.Millisecond)
		without := watts()
		set, err := counters.Open(*events, counters.Options{Devices: []int{0}})
		must(b, err)
		must(b, set.Start())
		with := watts() + watts()
		must(b, set.Close())
		without += watts()
		ended := time.Now()
		between(b, load+": seconds of the load to spare", (program.exits(0).number("end")-float64(ended.UnixNano()))/1e9, 0, 5.5)
		b.Logf("%s: %.1f W without, %.1f W with", load, without/2, with/2)
		between(b, load+": power with sampling, over that without", with/without, 0.98, 1.02)
	}
}

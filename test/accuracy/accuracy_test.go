package accuracy

import (
	"flag"
	"path/filepath"
	"testing"
)

var folder = flag.String("folder", "testdata", "the recordings and references, as test/gpu leaves them")

func TestEnergy(t *testing.T) { Energy(t, *folder) }

func TestCounters(t *testing.T) {
	Counters(t, Model{"gpt", filepath.Join(*folder, "gpt.ww"), filepath.Join(*folder, "gpt.csv.gz")})
}

package accuracy

import (
	"flag"
	"path/filepath"
	"testing"
)

var folder = flag.String("folder", "testdata", "the recordings and references, as test/gpu leaves them")

func TestEnergy(t *testing.T) { Energy(t, *folder) }

func TestCounters(t *testing.T) {
	in := func(name string) string { return filepath.Join(*folder, name) }
	gpt := in("gpt.ww")
	if *folder == "testdata" {
		gpt = "../../internal/record/demo/gpt-train.ww"
	}
	VerdictsCover(t, gpt)
	Counters(t, Model{"gpt", gpt, in("gpt.csv.gz")}, Model{"resnet", in("resnet.ww"), in("resnet.csv.gz")},
		Model{"recommender", in("recommender.ww"), in("recommender.csv.gz")})
}

// h100Folder has the unit kernels and the unseen kernels on an H100. All the other recordings are from an H200.
const h100Folder = "testdata/h100"

func TestUnitKernels(t *testing.T) { UnitKernels(t, *folder) }

// The target for the largest error is 12%, which test/gpu checks and which the H200's recordings miss. This test only keeps
// that miss from growing beyond what docs/benchmarks.md reports.
func TestUnseenKernels(t *testing.T) {
	atMost(t, "the largest error of the energy", UnseenKernels(t, *folder), 0.16)
}

func TestKernelsOnAnH100(t *testing.T) {
	UnitKernels(t, h100Folder)
	atMost(t, "the largest error of the energy", UnseenKernels(t, h100Folder), 0.12)
}

package report

import (
	"math"
	"math/bits"
	"slices"
)

const (
	// Up to this many durations are kept as they are, so their percentiles are exact.
	exactCount = 1024
	// Beyond that, each power of two has this many buckets: within 0.2%.
	bucketBits = 8
)

// histogram sums up any number of durations in bounded memory.
type histogram struct {
	count, total, min, max int64
	exact                  []int64
	octaves                *[64 - bucketBits]*[1 << bucketBits]int64
}

func (h *histogram) add(ns int64) {
	if h.count == 0 || ns < h.min {
		h.min = ns
	}
	h.count++
	h.total += ns
	h.max = max(h.max, ns)
	if h.octaves != nil {
		h.bucket(ns)
	} else if h.exact = append(h.exact, ns); len(h.exact) > exactCount {
		h.octaves = new([64 - bucketBits]*[1 << bucketBits]int64)
		for _, ns := range h.exact {
			h.bucket(ns)
		}
		h.exact = nil
	}
}

// Octave 0 holds the values below 256 and octave n those from 128<<n up.
func (h *histogram) bucket(ns int64) {
	octave := bits.Len64(uint64(ns) >> bucketBits)
	if h.octaves[octave] == nil {
		h.octaves[octave] = new([1 << bucketBits]int64)
	}
	h.octaves[octave][uint8(ns>>max(octave-1, 0))]++
}

// percentile returns the smallest duration that p of all are no longer than.
func (h *histogram) percentile(p float64) int64 {
	rank := max(int64(math.Ceil(p*float64(h.count))), 1)
	if h.octaves == nil {
		slices.Sort(h.exact)
		return h.exact[rank-1]
	}
	for octave, buckets := range h.octaves {
		if buckets == nil {
			continue
		}
		for i, n := range buckets {
			if rank -= n; rank > 0 {
				continue
			}
			middle := int64(i)
			if octave > 0 {
				middle = (1<<bucketBits+middle)<<(octave-1) + 1<<(octave-1)/2
			}
			return min(max(middle, h.min), h.max)
		}
	}
	return h.max
}

func (h *histogram) durations() Durations {
	if h.count == 0 {
		return Durations{}
	}
	return Durations{
		TotalNs: h.total, MeanNs: new((h.total + h.count/2) / h.count),
		MinNs: new(h.min), P50Ns: new(h.percentile(0.5)), P99Ns: new(h.percentile(0.99)), MaxNs: new(h.max),
	}
}

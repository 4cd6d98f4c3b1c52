package gpu

import (
	"errors"
	"fmt"

	"github.com/wattwarp/wattwarp/internal/nv/cupti"
)

// The errors to look for with [errors.Is]. Those that are returned wrap them, and say
// what to do.
var (
	// ErrNoGPU means that there is no driver, no GPU, or none with the index given.
	ErrNoGPU = errors.New("there is no NVIDIA GPU")
	// ErrUnsupported means that the card, or the CUPTI that was found, cannot do it.
	ErrUnsupported = cupti.ErrUnsupported
	// ErrForbidden means that the driver keeps counters for administrators, as it does
	// unless it is told otherwise.
	ErrForbidden = cupti.ErrForbidden
)

// BusyError means that a device's counter hardware has another owner, in this
// process or another.
type BusyError struct {
	Device Device
	// PID and Program are the owner's. They are zero if it is not wattwarp or a program
	// that uses its packages, or is in another container.
	PID     int
	Program string
	// Err puts it into words.
	Err error
}

func (e *BusyError) Error() string { return fmt.Sprintf("GPU %d: %v", e.Device.Index, e.Err) }

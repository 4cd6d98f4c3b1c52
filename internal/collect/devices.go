package collect

import (
	"fmt"
	"slices"

	"github.com/wattwarp/wattwarp/internal/nv/cuda"
	"github.com/wattwarp/wattwarp/internal/wire"
	"github.com/wattwarp/wattwarp/recording"
)

// device is a GPU that some process uses. Processes number their devices as they
// like, so they are joined by UUID.
type device struct {
	uuid     string // without its prefix; "" if the agent could not tell
	info     recording.Device
	id       recording.DeviceID // if selected
	selected bool
	// live is set once the samplers run, or are known not to.
	live bool
}

// device returns what a device number means in this process, or nil if it can
// mean nothing.
func (s *session) device(ordinal uint32) *device {
	if ordinal >= wire.MaxDevices {
		return nil
	}
	if s.devices[ordinal] == nil {
		s.identify(&wire.Device{Ordinal: ordinal})
	}
	return s.devices[ordinal]
}

func (s *session) identify(r *wire.Device) bool {
	if r.Ordinal >= wire.MaxDevices {
		return false
	}
	if s.devices[r.Ordinal] == nil {
		s.devices[r.Ordinal] = s.c.findDevice(r)
		s.release()
	}
	return true
}

// release lets the process go on with the devices whose samplers are live.
func (s *session) release() {
	for ordinal, d := range s.devices {
		if d != nil && d.live && s.ring != nil {
			s.ring.Shared.Ready[ordinal].Store(1)
		}
	}
}

func (c *Collector) findDevice(r *wire.Device) *device {
	d := &device{info: recording.Device{
		Index: int(r.Ordinal), Name: wire.Text(r.Name[:]),
		ComputeMajor: int(r.Major), ComputeMinor: int(r.Minor), Multiprocessors: int(r.Multiprocessors),
	}}
	if r.UUID != [16]byte{} {
		d.uuid = cuda.FormatUUID(r.UUID)
		d.info.UUID = "GPU-" + d.uuid
	}
	if i := slices.IndexFunc(c.devices, func(known *device) bool {
		return known.uuid == d.uuid && (d.uuid != "" || known.info.Index == d.info.Index)
	}); i >= 0 {
		return c.devices[i]
	}
	c.devices = append(c.devices, d)
	if d.selected = c.opts.Devices.Has(d.info.Index, d.uuid); d.selected {
		d.id = c.w.AddDevice(d.info)
	}
	switch {
	case !d.selected || c.sensors == nil:
		d.live = true
	case d.uuid == "":
		d.live = true
		c.note(fmt.Sprintf("GPU %d has no power figures, because the driver did not give its UUID", d.info.Index))
	default:
		c.sensors.watch(c, d)
	}
	return d
}

// markLive needs the collector's lock.
func (c *Collector) markLive(d *device) {
	if d.live {
		return
	}
	d.live = true
	for _, s := range c.sessions {
		s.release()
	}
}

// others counts the listed processes that are not ours. It needs the lock.
//
// In a container the driver lists IDs from the host's namespace, which match
// nothing here. Then only the length of the list says anything.
func (c *Collector) others(d *device, listed []int) int32 {
	matched, expected := 0, 0
	for _, pid := range listed {
		if slices.ContainsFunc(c.sessions, func(s *session) bool { return s.pid() == pid }) {
			matched++
		}
	}
	for _, s := range c.sessions {
		// One with no device yet may be listed before its agent can say so.
		if s.process.CUDA && (slices.Contains(s.devices[:], d) || s.devices == [wire.MaxDevices]*device{}) {
			expected++
		}
	}
	if matched > 0 {
		expected = matched
	}
	return int32(max(len(listed)-expected, 0))
}

package collect

import (
	"fmt"
	"sync"
	"time"

	"github.com/wattwarp/wattwarp/internal/hardware/calibration"
	"github.com/wattwarp/wattwarp/internal/hardware/power"
	"github.com/wattwarp/wattwarp/internal/nv/nvml"
	"github.com/wattwarp/wattwarp/internal/sys/clock"
	"github.com/wattwarp/wattwarp/recording"
)

// NVML can hang on a failing GPU. These are the longest waits for it.
const (
	baselineTimeout = time.Second            // before the command starts
	gpuCountTimeout = 250 * time.Millisecond // when a process starts CUDA
	sensorTimeout   = 5 * time.Second        // at the end of a recording
)

// sensors runs a power sampler for each device in use, and waits for all samplers at the end.
type sensors struct {
	loaded   chan struct{}
	nvml     *nvml.Library
	err      error
	gpuCount int
	// baseline holds each GPU's energy counter at the start of the run, by UUID. Which GPUs the program uses is
	// unknown until it has started CUDA, and by then it would be too late to measure its start-up.
	baseline map[string]recording.Energy

	inbox   *inbox
	stop    chan struct{}
	end     int64
	running sync.WaitGroup
}

// startSensors loads NVML and waits for the baseline. If that takes too long, it continues in the background, and the
// beginning of the run can have no energy.
func startSensors() *sensors {
	s := &sensors{loaded: make(chan struct{}), stop: make(chan struct{}), baseline: map[string]recording.Energy{}}
	go func() {
		defer close(s.loaded)
		s.nvml, s.err = nvml.Load()
		if s.err != nil {
			return
		}
		s.gpuCount, _ = s.nvml.Count()
		gpus, _ := s.nvml.Devices() // Without a baseline, energy starts with the samples.
		for _, gpu := range gpus {
			uuid, _ := gpu.UUID()
			if e, err := power.ReadEnergy(gpu); err == nil {
				s.baseline[uuid] = e
			}
		}
	}()
	s.loadsWithin(baselineTimeout)
	return s
}

// loadsWithin waits for the attempt to load NVML, and reports whether it ended in time.
func (s *sensors) loadsWithin(timeout time.Duration) bool {
	select {
	case <-s.loaded:
		return true
	case <-time.After(timeout):
		return false
	}
}

// oneGPU reports whether the host is known to have a single GPU.
func (s *sensors) oneGPU() bool { return s.loadsWithin(gpuCountTimeout) && s.gpuCount == 1 }

// watch starts to sample the power of a device.
func (s *sensors) watch(c *Collector, d *device) {
	s.running.Go(func() {
		gpu, err := s.open(c, d)
		if err != nil {
			s.inbox.post(func() {
				c.note(fmt.Sprintf("GPU %d has no power readings: %v. Run `wattwarp doctor`", d.info.Index, err))
				c.samplerLive(d)
			})
			return
		}
		s.sample(c, d, power.NewSampler(gpu, d.id, c.run.Start))
	})
}

// open finds a device in NVML, and stores its properties, its calibration and its first energy reading.
func (s *sensors) open(c *Collector, d *device) (nvml.Device, error) {
	<-s.loaded
	if s.err != nil {
		return nvml.Device{}, s.err
	}
	gpu, mig, err := s.nvml.Find(d.uuid)
	if err != nil {
		return gpu, err
	}
	// A property that the driver does not report stays zero.
	uuid, _ := gpu.UUID()
	limit, _ := gpu.PowerLimitMilliwatts()
	rated, _ := gpu.RatedMilliwatts()
	fastest, _ := gpu.MaxSMClockMHz()
	_, memory, _ := gpu.Memory()
	driver, _ := s.nvml.DriverVersion()
	calibrated, unusable := calibration.Load(uuid)
	s.inbox.post(func() {
		d.info.Calibration = calibrated
		if unusable != nil {
			c.note(unusable.Error())
		}
		d.info.PowerLimitMilliwatts = limit
		d.info.MemoryBytes = memory
		d.info.Driver = driver
		d.info.RatedMilliwatts = rated
		d.info.MaxSMClockMHz = fastest
		if mig {
			d.info.UUID = "MIG-" + d.uuid
			d.info.Card = uuid
		}
		c.w.UpdateDevice(d.id, d.info)
		if e, ok := s.baseline[uuid]; ok {
			e.Device = d.id
			c.w.Energy.Append(e)
		}
	})
	return gpu, nil
}

func (s *sensors) sample(c *Collector, d *device, sampler *power.Sampler) {
	others := int32(-1)
	hasCounter := false
	live := false
	poll := func(all bool) {
		r := sampler.Poll(all)
		err := sampler.Err()
		s.inbox.post(func() {
			if r.Listed {
				others = c.others(d, r.Processes)
			}
			r.Status.OtherProcesses = others
			c.w.Status.Append(r.Status)
			for _, p := range r.Power {
				c.w.Power.Append(p)
			}
			for _, e := range r.Energy {
				c.w.Energy.Append(e)
			}
			hasCounter = hasCounter || len(r.Energy) > 0
			if err != nil && !hasCounter {
				c.note(fmt.Sprintf("the power of GPU %d cannot be read (%v)", d.info.Index, err))
			}
			if !live {
				live = true
				c.samplerLive(d)
			}
		})
	}
	ticker := time.NewTicker(power.Period)
	defer ticker.Stop()
	for {
		poll(false)
		select {
		case <-ticker.C:
		case <-s.stop:
			time.Sleep(time.Duration(s.end-clock.Now()) + power.Lag)
			poll(true)
			return
		}
	}
}

// finish stops the samplers once they have covered the time up to end, and stores their readings.
func (s *sensors) finish(end int64) {
	s.end = end
	close(s.stop)
	done := make(chan struct{})
	go func() {
		s.running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(sensorTimeout):
	}
	s.inbox.close()
}

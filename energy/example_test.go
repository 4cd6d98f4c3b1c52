package energy_test

import (
	"fmt"
	"log"
	"time"

	"github.com/wattwarp/wattwarp/energy"
)

// This measures a run and each of its steps on the first GPU.
func ExampleMeter() {
	meter, err := energy.Open(0)
	if err != nil {
		log.Fatal(err)
	}
	defer meter.Close()

	run := meter.Begin("train")
	windows := []*energy.Window{run}
	for i := range 3 {
		step := run.Begin(fmt.Sprint("step ", i))
		time.Sleep(100 * time.Millisecond) // Launch work here, and wait for it.
		step.End()
		windows = append(windows, step)
	}
	run.End()

	for _, w := range windows {
		result, err := w.Result()
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(result)
	}
}

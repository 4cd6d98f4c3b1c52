package gpu_test

import (
	"fmt"
	"log"

	"github.com/wattwarp/wattwarp/gpu"
)

func ExampleDevices() {
	devices, err := gpu.Devices()
	if err != nil {
		log.Fatal(err)
	}
	for _, d := range devices {
		fmt.Println(d.Index, d.Name, d.UUID)
		if err := d.CanSample(); err != nil {
			fmt.Println("  no counters:", err)
		}
	}
}

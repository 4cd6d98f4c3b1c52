// Command wattwarp profiles CUDA programs: time and energy, by kernel and range.
package main

import "github.com/wattwarp/wattwarp/internal/cli"

func main() { cli.Main() }

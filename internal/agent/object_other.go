//go:build !amd64 && !arm64

package agent

var object []byte

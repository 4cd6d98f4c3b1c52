package agent

import _ "embed"

//go:embed objects/agent-arm64.so
var object []byte

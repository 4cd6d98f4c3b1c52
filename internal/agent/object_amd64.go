package agent

import _ "embed"

//go:embed objects/agent-amd64.so
var object []byte

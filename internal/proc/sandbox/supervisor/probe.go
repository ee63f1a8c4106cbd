package supervisor

import (
	"fmt"
	"os"
)

// ProbeVariable is set in the environment of the self-test, a copy of this program that runs as a sandboxed
// command. It prints those of its arguments that name a file that it can read, one per line.
const ProbeVariable = "EVIGATE_SANDBOX_PROBE"

func init() {
	if os.Getenv(ProbeVariable) == "" {
		return
	}
	for _, path := range os.Args[1:] {
		if file, err := os.Open(path); err == nil {
			fmt.Println(path)
			file.Close()
		}
	}
	os.Exit(0)
}

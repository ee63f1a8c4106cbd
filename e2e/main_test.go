// Package e2e tests the evigate command as a whole, with real processes, databases and a browser.
// With -short it runs no test.
package e2e

import (
	"flag"
	"fmt"
	"log"
	"os"
	"path"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/evigate/evigate/internal/cli"
)

var concurrencyOnly = flag.Bool("concurrency-only", false, "run only the tests passed to registerConcurrencyTests")

var concurrencyTestNames []string

// registerConcurrencyTests marks tests that exercise concurrent code in few processes. CI repeats
// them with the race detector, which is too slow for the thousands of processes that the others start.
func registerConcurrencyTests(tests ...func(*testing.T)) {
	for _, test := range tests {
		qualifiedName := runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name()
		concurrencyTestNames = append(concurrencyTestNames, strings.TrimPrefix(path.Ext(qualifiedName), "."))
	}
}

// TestMain puts the real command on PATH as "evigate", for scripts and Go tests.
func TestMain(m *testing.M) {
	testscript.Main(testSelector{m}, map[string]func(){"evigate": func() { os.Exit(cli.Main()) }})
}

// testSelector applies -short and -concurrency-only. TestMain cannot parse the flags itself, because
// it also runs when the test binary is started as evigate.
type testSelector struct{ *testing.M }

func (s testSelector) Run() int {
	flag.Parse()
	if testing.Short() {
		fmt.Println("end-to-end tests do not run with -short")
		return 0
	}
	if *concurrencyOnly {
		if err := flag.Set("test.run", "^("+strings.Join(concurrencyTestNames, "|")+")$"); err != nil {
			log.Fatal(err)
		}
	}
	return s.M.Run()
}

// Command typecheck type-checks a module, its tests and their dependencies for other platforms:
//
//	typecheck DIR OS/ARCH...
//
// It generates no machine code, so it takes a fraction of the time of a cold build.
package main

import (
	"log"
	"os"
	"strings"

	"golang.org/x/tools/go/packages"
)

func main() {
	for _, platform := range os.Args[2:] {
		goos, goarch, _ := strings.Cut(platform, "/")
		env := append(os.Environ(), "GOOS="+goos, "GOARCH="+goarch, "CGO_ENABLED=0")
		loaded, err := packages.Load(&packages.Config{Mode: packages.LoadAllSyntax, Dir: os.Args[1], Env: env, Tests: true}, "./...")
		if err != nil {
			log.Fatal(err)
		}
		if packages.PrintErrors(loaded) > 0 {
			log.Fatalf("the code does not compile for %s", platform)
		}
	}
}

// Package app implements the use cases of the commands, one per file. The command line and the Go
// library call them; they parse no flags and choose no exit codes.
//
// The use cases that only read evidence are in package analysis, which the viewer and the production
// server also import.
package app

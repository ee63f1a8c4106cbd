//go:build !linux

package proc

import "os"

func openPipe(int, bool) (ends [2]*os.File, err error) {
	ends[0], ends[1], err = os.Pipe()
	return ends, err
}

package events

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func createTestFile(t testing.TB) *logFile {
	f, err := createLogFile(filepath.Join(t.TempDir(), "events"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.Close)
	return f
}

func createLeasedFile(t *testing.T) *logFile {
	f := createTestFile(t)
	if f.lease == nil {
		t.Skip("needs file leases")
	}
	return f
}

func writeText(t testing.TB, path string, flag int, text string) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, 0o600)
	if err != nil {
		t.Error(err)
		return
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Close()); err != nil {
		t.Error(err)
	}
}

func TestReopeningErasesNothing(t *testing.T) {
	f, random := createLeasedFile(t), rand.New(rand.NewPCG(1, 2))
	var expected strings.Builder
	for i := range 200 {
		line := fmt.Sprintf("{\"steps\": %d}\n", i)
		expected.WriteString(line)
		split := random.IntN(len(line) - 1)
		for _, part := range []string{line[:split], line[split:]} {
			writeText(t, f.path, []int{os.O_APPEND, os.O_TRUNC, 0}[random.IntN(3)], part)
		}
	}
	if log, err := f.flushLog(); err != nil || string(log) != expected.String() {
		t.Errorf("Flush returned %q, %v", log, err)
	}
	f.Close()
	if log, err := RecoverLog(f.path); err != nil || string(log) != expected.String() {
		t.Errorf("RecoverLog returned %q, %v", log, err)
	}
}

func TestRemovalIsReported(t *testing.T) {
	f := createLeasedFile(t)
	writeText(t, f.path, os.O_APPEND, "1\n")
	if err := os.Remove(f.path); err != nil {
		t.Fatal(err)
	}
	writeText(t, f.path, os.O_APPEND, "2\n")
	if log, err := f.flushLog(); !errors.Is(err, errRewritten) || len(log) != 4 {
		t.Errorf("got %q, %v", log, err)
	}
}

func TestOverwriteThroughOpenDescriptorIsReported(t *testing.T) {
	f := createTestFile(t)
	file, err := os.OpenFile(f.path, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	var log []byte
	for _, line := range []string{"1\n", "2\n"} {
		if _, err := file.WriteAt([]byte(line), 0); err != nil {
			t.Fatal(err)
		}
		log, err = f.flushLog()
	}
	if !errors.Is(err, errRewritten) || string(log) != "1\n2\n" {
		t.Errorf("got %q, %v", log, err)
	}
	if log, err := RecoverLog(f.path); err != nil || len(log) != 4 {
		t.Errorf("RecoverLog returned %q, %v", log, err)
	}
}

func TestLinesOfParentAndChildStayInOrder(t *testing.T) {
	f := createTestFile(t)
	parent, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer parent.Close()
	var expected strings.Builder
	for i := range 100 {
		line := fmt.Sprintln(i)
		expected.WriteString(line)
		if i%2 == 1 {
			writeText(t, f.path, os.O_APPEND, line)
		} else if _, err := parent.WriteString(line); err != nil {
			t.Fatal(err)
		}
	}
	if log, err := f.flushLog(); err != nil || string(log) != expected.String() {
		t.Errorf("got %q, %v", log, err)
	}
}

func TestConcurrentLargeLines(t *testing.T) {
	f := createTestFile(t)
	const writerCount, linesPerWriter, lineLength = 8, 4, 200_000
	var writers sync.WaitGroup
	for i := range writerCount {
		writers.Go(func() {
			for range linesPerWriter {
				writeText(t, f.path, os.O_APPEND, strings.Repeat(string(rune('a'+i)), lineLength)+"\n")
			}
		})
	}
	writers.Wait()
	log, err := f.flushLog()
	if err != nil || len(log) != writerCount*linesPerWriter*(lineLength+1) {
		t.Fatalf("got %d bytes, %v", len(log), err)
	}
	for line := range bytes.Lines(log) {
		if len(line) != lineLength+1 || bytes.Count(line, line[:1]) != lineLength {
			t.Fatalf("interleaved line of %d bytes", len(line))
		}
	}
}

func BenchmarkTrial(b *testing.B) {
	for _, eventCount := range []int{0, 10} {
		b.Run(fmt.Sprint(eventCount, "-opens"), func(b *testing.B) {
			directory, fileCount := b.TempDir(), 0
			for b.Loop() {
				fileCount++
				path := filepath.Join(directory, fmt.Sprint("events-", fileCount))
				f, err := createLogFile(path)
				if err != nil {
					b.Fatal(err)
				}
				for range eventCount {
					writeText(b, path, os.O_APPEND, "{}\n")
				}
				if _, err := f.flushLog(); err != nil {
					b.Fatal(err)
				}
				f.Close()
			}
		})
	}
}

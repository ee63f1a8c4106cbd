package inspect

import (
	"bytes"
	"cmp"
	"errors"
	"hash/crc32"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/klauspost/compress/zip"
	"github.com/klauspost/compress/zstd"

	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/parallel"
	"github.com/evigate/evigate/internal/problem"
)

// evalLog is one Inspect AI log in either container: a JSON object, or a zip (.eval).
type evalLog struct {
	Status string `json:"status"`
	Eval   struct {
		Created    string         `json:"created"`
		Task       string         `json:"task"`
		TaskID     string         `json:"task_id"`
		TaskArgs   jsontext.Value `json:"task_args"`
		Solver     jsonscan.Text  `json:"solver"`
		SolverArgs jsontext.Value `json:"solver_args"`
		Model      string         `json:"model"`
		ModelArgs  jsontext.Value `json:"model_args"`
		BaseURL    jsontext.Value `json:"model_base_url"`
		Generate   jsontext.Value `json:"model_generate_config"`
		Roles      jsontext.Value `json:"model_roles"`
		Metadata   jsontext.Value `json:"metadata"`
		Dataset    struct {
			Name      jsonscan.Text   `json:"name"`
			Samples   int             `json:"samples"`
			SampleIDs []jsonscan.Text `json:"sample_ids"`
		} `json:"dataset"`
		Config struct {
			Limit   jsontext.Value `json:"limit"`
			Sample  jsontext.Value `json:"sample_id"`
			Epochs  int            `json:"epochs"`
			Reducer jsontext.Value `json:"epochs_reducer"`
		} `json:"config"`
		Packages struct {
			Inspect string `json:"inspect_ai"`
		} `json:"packages"`
		Scorers []struct {
			Name string `json:"name"`
		} `json:"scorers"`
		Shards struct {
			Ledger []struct {
				Log string `json:"log"`
			} `json:"ledger"`
		} `json:"shards"`
	} `json:"eval"`
	Results evalResults `json:"results"`
	Stats   struct {
		Completed string                      `json:"completed_at"`
		Usage     jsonscan.Object[modelUsage] `json:"model_usage"`
	} `json:"stats"`

	file *source.File
}

type evalResults struct {
	Total    int `json:"total_samples"`
	Stopping struct {
		Stops []struct{} `json:"early_stops"`
	} `json:"early_stopping"`
	Headline struct {
		Scorer string `json:"scorer"`
		Score  string `json:"score"`
	} `json:"headline"`
	Scores []struct {
		Name    string `json:"name"`
		Scorer  string `json:"scorer"`
		Reducer string `json:"reducer"`
		Metrics jsonscan.Object[struct {
			Value jsontext.Value `json:"value"`
		}] `json:"metrics"`
	} `json:"scores"`
}

func isZip(s *source.File) bool { return bytes.HasPrefix(s.Head, []byte("PK\x03\x04")) }

// Detect identifies a zip by its extension, or by the name of its first entry at offset 30.
func (Format) Detect(s *source.File) bool {
	if !isZip(s) {
		return s.Signature.IsObjectWith("eval.task", "eval.model")
	}
	first := string(s.Head[min(30, len(s.Head)):min(60, len(s.Head))])
	return source.GetExtension(s.Name) == ".eval" || slices.ContainsFunc([]string{"_journal/", "header.json", "samples/", "summaries.json", "reductions.json"},
		func(name string) bool { return strings.HasPrefix(first, name) })
}

func readHeader(s *source.File) (*evalLog, error) {
	log := &evalLog{file: s}
	if s.Signature.Kind == '{' {
		return log, s.ScanJSON(jsonscan.Fields{"status": &log.Status, "eval": &log.Eval, "results": &log.Results, "stats": &log.Stats}.ReadUntilFound)
	}
	return log, readArchive(s, func(a *evalArchive) error {
		header := a.entries["header.json"]
		if header == nil {
			header, log.Status = a.entries["_journal/start.json"], "started"
		}
		if header == nil {
			return problem.New("the zip file has no header.json, so it is not an Inspect log", "extract it and specify the result files")
		}
		return a.decodeEntry(header, log)
	})
}

func (log *evalLog) readSamples(convert func(*evalSample) *sampleTrial, consume func(t *sampleTrial, line int) error) error {
	if log.file.Signature.Kind == '{' {
		return log.file.ScanJSON(jsonscan.Fields{"samples": func(sc *jsonscan.Scanner) error { return format.DecodeParallel(sc.ReadElements, convert, consume) }}.ReadAll)
	}
	return readArchive(log.file, func(a *evalArchive) error {
		return parallel.Map(parallel.FromSlice(a.samples), func(name string) (*sampleTrial, error) {
			sample, err := a.readSample(name)
			if err != nil {
				return nil, err
			}
			return convert(sample), log.file.Context.Err()
		}, func(t *sampleTrial) error { return consume(t, 0) })
	})
}

type evalArchive struct {
	// entries contains the last entry of each name, since a rerun sample is appended again.
	entries map[string]*zip.File
	// samples lists "samples/ID_epoch_N" for each sample, chunked or not.
	samples []string
	// chunks lists the parts of each sequence, such as "samples/ID_epoch_N/events", in order.
	chunks  map[string][]archiveChunk
	buffers sync.Pool
	zstd    *zstd.Decoder
}

type archiveChunk struct {
	start int
	entry *zip.File
}

func readArchive(s *source.File, consume func(*evalArchive) error) error {
	return s.ReadRandomAccess(func(r io.ReaderAt, size int64) error {
		z, err := zip.NewReader(r, size)
		if err != nil && !errors.Is(err, zip.ErrInsecurePath) { // nothing is extracted to disk
			return problem.New("the archive is truncated or corrupt: the zip central directory is missing", jsonscan.RemedyCopyAgain)
		}
		a := &evalArchive{entries: map[string]*zip.File{}, chunks: map[string][]archiveChunk{}}
		a.buffers.New = func() any { return new([]byte) }
		a.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
		if err != nil {
			return err
		}
		defer a.zstd.Close()
		if err := a.indexEntries(z, uint64(size)); err != nil {
			return err
		}
		return consume(a)
	})
}

func (a *evalArchive) indexEntries(z *zip.Reader, size uint64) error {
	var decompressed uint64
	for _, entry := range z.File {
		a.entries[entry.Name] = entry
		decompressed += min(entry.UncompressedSize64, 1<<40)
	}
	if err := source.CheckDecompressedSize(size, decompressed); err != nil {
		return err
	}
	for _, entry := range z.File {
		name, ok := strings.CutSuffix(entry.Name, ".json")
		if !ok || !strings.HasPrefix(name, "samples/") || a.entries[entry.Name] != entry {
			continue
		}
		slash := strings.LastIndexByte(name, '/')
		directory, leaf := name[:slash], name[slash+1:]
		if start, err := strconv.Atoi(leaf); err == nil && directory != "samples" {
			a.chunks[directory] = append(a.chunks[directory], archiveChunk{start, entry})
		} else if leaf == "sample" && a.entries[directory+".json"] == nil {
			a.samples = append(a.samples, directory)
		} else if strings.Contains(leaf, "_epoch_") {
			a.samples = append(a.samples, name)
		}
	}
	for _, parts := range a.chunks {
		slices.SortFunc(parts, func(a, b archiveChunk) int { return cmp.Compare(a.start, b.start) })
	}
	return nil
}

func (a *evalArchive) readSample(name string) (*evalSample, error) {
	s := new(evalSample)
	if entry := a.entries[name+".json"]; entry != nil {
		return s, a.decodeEntry(entry, s)
	}
	var pool []chatMessage
	var attachments []string
	err := cmp.Or(
		a.decodeEntry(a.entries[name+"/sample.json"], s),
		readChunks(a, name+"/messages", &pool),
		readChunks(a, name+"/events", &s.Events),
		readChunks(a, name+"/attachments", &attachments),
	)
	if metadata := a.entries[name+"/metadata.json"]; metadata != nil && err == nil {
		s.Metadata = nil
		err = a.decodeEntry(metadata, &s.Metadata)
	}
	for _, span := range s.MessageRefs {
		if span[0] < 0 || span[0] > span[1] || span[1] > len(pool) || len(s.Messages) > 2*len(pool) {
			return nil, cmp.Or(err, error(problem.New(name+" refers to messages that are missing from the archive", jsonscan.RemedyCopyAgain)))
		}
		s.Messages = append(s.Messages, pool[span[0]:span[1]]...)
	}
	s.Attachments = map[string]jsontext.Value{}
	for i, attachment := range attachments {
		s.Attachments[strconv.Itoa(i)] = jsonscan.Quote(attachment)
	}
	return s, err
}

func readChunks[T any](a *evalArchive, sequence string, into *[]T) error {
	for _, chunk := range a.chunks[sequence] {
		var part []T
		if err := a.decodeEntry(chunk.entry, &part); err != nil {
			return err
		}
		*into = append(*into, part...)
	}
	return nil
}

func (a *evalArchive) decodeEntry(entry *zip.File, v any) error {
	buf := a.buffers.Get().(*[]byte)
	defer a.buffers.Put(buf)
	err := a.decompressEntry(entry, buf)
	if err == nil {
		err = jsonscan.Unmarshal(*buf, v)
	}
	return problem.PrependPath(err, problem.TruncateText(entry.Name, 100))
}

// decompressEntry reads entry into buf. An entry larger than its declared size is an error.
func (a *evalArchive) decompressEntry(entry *zip.File, buf *[]byte) error {
	if max(entry.UncompressedSize64, entry.CompressedSize64) > jsonscan.MaxValueBytes {
		return jsonscan.ErrTooLarge
	}
	size := int(entry.UncompressedSize64)
	*buf = slices.Grow((*buf)[:0], size+bytes.MinRead)
	var err error
	if entry.Method == zstd.ZipMethodWinZip {
		*buf, err = a.decompressZstdEntry(entry, *buf)
	} else {
		var r io.ReadCloser
		r, err = entry.Open()
		if err == nil {
			content := bytes.NewBuffer(*buf)
			_, err = content.ReadFrom(r)
			*buf = content.Bytes()
			_ = r.Close()
		}
	}
	if err != nil {
		return source.WrapArchiveError(err)
	}
	return nil
}

// decompressZstdEntry decodes an entry in one call, which needs no window and is faster than a stream.
func (a *evalArchive) decompressZstdEntry(entry *zip.File, buf []byte) ([]byte, error) {
	r, err := entry.OpenRaw()
	if err != nil {
		return buf, err
	}
	compressed := make([]byte, entry.CompressedSize64)
	if _, err := io.ReadFull(r, compressed); err != nil {
		return buf, err
	}
	buf, err = a.zstd.DecodeAll(compressed, buf)
	if err == nil && crc32.ChecksumIEEE(buf) != entry.CRC32 {
		err = zip.ErrChecksum
	}
	return buf, err
}

package demo

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"slices"
	"time"
)

const batchSize = 400

type request struct {
	Path    string  `json:"path"`
	Status  int     `json:"status"`
	Seconds float64 `json:"seconds"`
}

// An indexer finds the median latency of each album in batches of log lines, and archives the lines.
type indexer struct {
	medians map[string]float64
	archive *gzip.Writer
}

func indexLog() {
	nameThread("indexer")
	x := &indexer{medians: map[string]float64{}, archive: gzip.NewWriter(io.Discard)}
	for start := time.Now(); ; start = rest(start, 0.4) {
		x.indexBatch()
	}
}

func (x *indexer) indexBatch() {
	batch := receiveBatch()
	latencies := map[string][]float64{}
	for _, line := range bytes.Split(batch, []byte("\n")) {
		var r request
		if json.Unmarshal(line, &r) == nil {
			album := albumOf(r.Path)
			latencies[album] = append(latencies[album], r.Seconds)
		}
	}
	for album, seconds := range latencies {
		slices.Sort(seconds)
		x.medians[album] = seconds[len(seconds)/2]
	}
	_, _ = x.archive.Write(batch) // io.Discard takes everything
}

func receiveBatch() []byte {
	var batch bytes.Buffer
	lines := json.NewEncoder(&batch)
	for range batchSize {
		path := fmt.Sprintf("/albums/%d/photos/%d.png", rand.IntN(20), rand.IntN(100_000))
		_ = lines.Encode(request{Path: path, Status: 200, Seconds: rand.ExpFloat64() / 50}) // always encodable
	}
	return batch.Bytes()
}

// albumOf holds the mistake: it compiles its pattern anew for every line.
func albumOf(path string) string {
	pattern := regexp.MustCompile(`^/albums/(\d+)/photos/\d+\.(?:png|jpe?g|webp)$`)
	if match := pattern.FindStringSubmatch(path); match != nil {
		return match[1]
	}
	return ""
}

package main

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
)

// shapingFlags keep 99 of 100 events, so that filtering does not flatter the rate.
func shapingFlags(w workload) []string {
	if !w.shaped {
		return nil
	}
	return []string{"--where", `amount >= 5 && city != ""`, "--set", "gross=amount * 1.2", "--set", "place=upper(city)"}
}

// bentoShaping is the same in Bloblang, to follow peers/bento.yaml.
const bentoShaping = `
pipeline:
  processors:
    - mutation: |
        root.gross = this.amount * 1.2
        root.place = this.city.uppercase()
        root = if !(this.amount >= 5 && this.city != "") { deleted() }
`

func shapingJobs() []job {
	plain := events(million)
	shaped := plain
	shaped.shaped = true
	return []job{{
		"shaping", "1M events to gzip in 8 destinations with a --where and two --set: from a file to a directory, and as single messages to MinIO",
		[]side{
			{"file", fileToFiles(plain, embedded(synced), ""), often},
			{"file-shaped", fileToFiles(shaped, embedded(synced), ""), often},
			{"stream", streamToFiles(source{plain, 1}), often},
			{"stream-shaped", streamToFiles(source{shaped, 1}), often},
			{"bento", bento(source{shaped, 1}), once},
		},
		[]figure{
			relative("file-shaped", "file", rate, atLeast(0.7)),
			relative("stream-shaped", "stream", rate, atLeast(0.7)),
			relative("stream-shaped", "bento", rate, atLeast(4)),
		},
	}}
}

// filters reports whether an event must be in no file.
func (w workload) filters(id int) bool { return w.shaped && cents(id) < 500 }

// checkShaped returns the ID of a shaped event. It goes by values, since Bento orders fields by
// name and multiplies in floating point.
func (w workload) checkShaped(line []byte) (id int, err error) {
	var got, want struct {
		ID                                         int
		User, Type, At, City, Session, Note, Place string
		Amount, Gross                              float64
	}
	if err := json.Unmarshal(line, &got); err != nil {
		return 0, err
	}
	if err := json.Unmarshal(w.appendJSON(nil, got.ID), &want); err != nil {
		return 0, err
	}
	want.Place, want.Gross, got.Gross = strings.ToUpper(want.City), float64(cents(got.ID)*12), math.Round(got.Gross*1000)
	if got != want || w.filters(got.ID) {
		return 0, fmt.Errorf("event %d has become %s", got.ID, line)
	}
	return got.ID, nil
}

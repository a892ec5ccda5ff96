package wire

import (
	"encoding/json"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/state/varint"
)

const deadLettersVersion = 1

// AppendDeadLetter adds a dead letter to an entry of a dead-letter log, which starts empty.
func AppendDeadLetter(entry []byte, letter record.DeadLetter) ([]byte, error) {
	if len(entry) == 0 {
		entry = append(entry, deadLettersVersion)
	}
	line, err := letter.MarshalJSON()
	return varint.AppendBytes(entry, line), err
}

func decodeDeadLetters(entry []byte) ([]record.DeadLetter, error) {
	var letters []record.DeadLetter
	d, err := Open(entry, deadLettersVersion)
	for len(d.Rest()) > 0 {
		var letter record.DeadLetter
		if err := json.Unmarshal(d.Bytes(), &letter); err != nil {
			return nil, err
		}
		letters = append(letters, letter)
	}
	return letters, err
}

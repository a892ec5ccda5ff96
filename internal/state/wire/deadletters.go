package wire

import (
	"encoding/json"

	"github.com/millrace/millrace/internal/pipeline/deadletter"
	"github.com/millrace/millrace/internal/state/varint"
)

const deadLettersVersion = 1

// AppendDeadLetter adds a dead letter to an entry of a dead-letter log, which starts empty.
func AppendDeadLetter(entry []byte, letter deadletter.Letter) ([]byte, error) {
	if len(entry) == 0 {
		entry = append(entry, deadLettersVersion)
	}
	line, err := letter.MarshalJSON()
	return varint.AppendBytes(entry, line), err
}

func decodeDeadLetters(entry []byte) ([]deadletter.Letter, error) {
	var letters []deadletter.Letter
	d, err := Open(entry, deadLettersVersion)
	for len(d.Rest()) > 0 {
		var letter deadletter.Letter
		if err := json.Unmarshal(d.Bytes(), &letter); err != nil {
			return nil, err
		}
		letters = append(letters, letter)
	}
	return letters, err
}

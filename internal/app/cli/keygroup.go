package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/pipeline/spec"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/record/keying"
	"github.com/millrace/millrace/internal/record/program"
	"github.com/millrace/millrace/partition"
)

func (a *app) keyGroupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "key-group [KEY...]",
		Short: "Print the key group of each key",
		Long:  "Key-group prints each key's group, a line each. With no KEY it reads JSON values, a line each, from standard input.",
		Example: `  millrace key-group ann bob
  jq .user events.jsonl | millrace key-group --partitioner kafka --key-groups 64`,
	}
	scheme := addSchemeFlags(cmd)
	cmd.RunE = func(_ *cobra.Command, keys []string) error {
		if err := scheme.Validate(); err != nil {
			return usage(err)
		}
		out := bufio.NewWriter(a.stdout)
		if len(keys) == 0 {
			return errors.Join(printGroups(out, a.stdin, *scheme), out.Flush())
		}
		for _, key := range keys {
			_, group, err := keying.Parse(key, *scheme)
			if err != nil {
				return usage(err)
			}
			fmt.Fprintln(out, group)
		}
		return out.Flush()
	}
	return cmd
}

func addSchemeFlags(cmd *cobra.Command) *partition.Scheme {
	var s partition.Scheme
	cmd.Flags().StringVar((*string)(&s.Partitioner), "partitioner", "flink", "flink, nats or kafka")
	cmd.Flags().StringVar((*string)(&s.KeyType), "key-type", "string", "string, int32 or int64")
	cmd.Flags().IntVar(&s.Groups, "key-groups", 128, "number of key groups")
	return &s
}

// printGroups reads each value as a stage would: as a record's key field.
func printGroups(out io.Writer, values io.Reader, scheme partition.Scheme) error {
	keys, err := program.Compile(program.Config{Key: "key", Scheme: scheme})
	if err != nil {
		return err
	}
	lines := bufio.NewScanner(values)
	lines.Buffer(nil, record.MaxRecordBytes)
	for n := 1; lines.Scan(); n++ {
		value := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(value) == 0 {
			continue
		}
		if !json.Valid(value) {
			return spec.Errorf("line %d is not a JSON value; put a string in double quotes, or give keys as arguments", n)
		}
		_, group, err := keys.Key(&record.Record{Msg: &record.Message{}, Data: fmt.Appendf(nil, `{"key":%s}`, value)})
		if err != nil {
			return spec.Errorf("line %d: %w", n, err)
		}
		fmt.Fprintln(out, group)
	}
	return lines.Err()
}

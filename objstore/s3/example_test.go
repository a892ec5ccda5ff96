package s3_test

import (
	"context"
	"log"
	"strings"

	"github.com/millrace/millrace/objstore/s3"
)

// The endpoint, the region and the credentials are found as the aws tool finds them.
func ExampleOpen() {
	store, err := s3.Open("lake", "orders", s3.FromEnv())
	if err != nil {
		log.Panic(err)
	}
	defer store.Close()
	if err := store.Put(context.Background(), "temp/a.jsonl", strings.NewReader("{\"id\":1}\n"), -1); err != nil {
		log.Panic(err)
	}
}

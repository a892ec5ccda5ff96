package objstore_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/millrace/millrace/objstore"
	"github.com/millrace/millrace/objstore/dir"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// Temp objects are written under any name, and later joined under a final one.
func Example() {
	ctx := context.Background()
	path, err := os.MkdirTemp("", "lake")
	check(err)
	defer os.RemoveAll(path)
	store, err := dir.Open(path, dir.Options{})
	check(err)

	final := objstore.Copy{To: "orders.jsonl"}
	for i, line := range []string{"{\"id\":1}\n", "{\"id\":2}\n"} {
		temp := objstore.Info{Key: fmt.Sprint("temp/", i), Size: int64(len(line))}
		check(store.Put(ctx, temp.Key, strings.NewReader(line), temp.Size))
		final.From = append(final.From, temp)
	}
	check(store.Copy(ctx, []objstore.Copy{final}))
	check(store.Sweep(ctx, "temp/"))

	data, err := objstore.ReadAll(ctx, store, final.To)
	check(err)
	fmt.Print(string(data))
	// Output:
	// {"id":1}
	// {"id":2}
}

// Create has one winner, who may safely try again after a lost reply.
func ExampleStore_create() {
	ctx := context.Background()
	path, err := os.MkdirTemp("", "lake")
	check(err)
	defer os.RemoveAll(path)
	store, err := dir.Open(path, dir.Options{})
	check(err)

	for _, who := range []string{"ann", "bob", "ann"} {
		err := store.Create(ctx, "claim", []byte(who))
		fmt.Println(who, err == nil, errors.Is(err, objstore.ErrExists))
	}
	// Output:
	// ann true false
	// bob false true
	// ann true false
}

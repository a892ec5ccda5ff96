// Millrace turns events into exactly-once files and keyed state, on NATS JetStream.
package main

import "github.com/millrace/millrace"

func main() { millrace.Main() }

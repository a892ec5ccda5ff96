// Package crashtest holds the tests that run whole pipelines under faults, in
// one process: the real loops under the real supervisor, a real NATS server and
// a real store, with package faults between them and package oracle as the judge.
//
// A test passes only if the pipeline finishes by itself once the faults stop, or
// halts for the reason that the test gave it. docs/guarantees.md has the commands.
package crashtest

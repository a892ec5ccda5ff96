// Package limitstest runs the millrace command against servers and streams that
// are at their limits. Where a pipeline halts, its test types the printed remedy.
package limitstest

// Package restore holds the tests that back NATS up and restore it with the nats
// tool, lose it, and take targets over, with the real programs. Each types the
// commands that a message advises, word for word. They need the tag integration.
package restore

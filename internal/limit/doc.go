// Package limit names the bounds on what Millrace takes, holds and stores. Each
// is set above real use, and the docs say what happens beyond it.
package limit

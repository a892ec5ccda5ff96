// Package commit holds the rules by which temp objects become committed files:
// the messages of writers, the choice of each bundle's winner, the watermark
// and panes, the plan, the manifest and the committed event.
//
// Nothing here touches a network, a disk, a clock or a random source. The
// invariants are:
//
//   - Every decision is a function of the FileResults in stream order and of
//     the times recorded in them, so a replay decides the same.
//   - A bundle has one winner, and a winner's temp object is in one commit.
//   - No window is given the same pane twice.
//   - Commits count from 0, and their source ranges follow each other with no
//     gap and no overlap.
package commit

package cli

import "testing"

func TestWatchKeepsTheVerdictOnASmallScreen(t *testing.T) {
	const text = "verdict\n\n0123456789\n0123456789 wraps\nlast\n"
	for height, want := range map[int]string{
		7: text,
		6: "verdict\n\n0123456789\n(2 more lines do not fit)\n",
		3: "verdict\n(4 more lines do not fit)\n",
	} {
		if got := fitScreen(text, 10, height); got != want {
			t.Errorf("height %d: got %q, want %q", height, got, want)
		}
	}
}

package worker

import "testing"

// A group that goes astray is dropped while its commit may be on its way, and again if that fails.
func TestAGroupThatIsDroppedTwiceFreesItsInputOnce(t *testing.T) {
	dropped, other := &group{index: 0, waiting: []unit{{size: 100}}}, &group{index: 1, waiting: []unit{{size: 7}}}
	w := &worker{groups: []*group{dropped, other}, waitingBytes: 107, shelf: &shelf{}}
	for range 2 {
		if w.drop([]*group{dropped}); w.waitingBytes != 7 {
			t.Fatalf("%d bytes count as waiting, not 7", w.waitingBytes)
		}
	}
}

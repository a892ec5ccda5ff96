package spec

import "testing"

func TestYAMLPastedFromAPage(t *testing.T) {
	var s Spec
	err := ReadYAML([]byte("```yaml\nprefix:\u00a0a\u00a0b\ncolumns:\n\u00a0\u00a0-\u00a0id:int\n\u00a0 - city\n```\n"), s.Flags())
	if err != nil || s.Prefix != "a\u00a0b" || s.Columns != "id:int,city" {
		t.Errorf("got %q and %q, %v", s.Prefix, s.Columns, err)
	}
}

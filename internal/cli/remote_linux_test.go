package cli

import (
	"testing"

	"github.com/spf13/pflag"
)

func TestOtherSystemsPassOnEveryCollectionFlag(t *testing.T) {
	collectFlagSet().VisitAll(func(flag *pflag.Flag) {
		if flag.Name == "spill-dir" || flag.Name == "max-size" {
			return
		}
		if text := textFlagSet().Lookup(flag.Name); text == nil || text.Shorthand != flag.Shorthand || text.NoOptDefVal != flag.NoOptDefVal {
			t.Errorf("textFlagSet needs a flag like --%s", flag.Name)
		}
	})
}

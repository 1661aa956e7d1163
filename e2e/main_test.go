// Package e2e tests Torpor as its users meet it: the real program, on real VMs.
package e2e

import (
	"testing"

	"torpor/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

package loadtest

import (
	"testing"

	"torpor/internal/vmtest"
)

func TestMain(m *testing.M) { vmtest.Main(m) }

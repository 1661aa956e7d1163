package seeds

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"torpor/internal/check"
)

func TestSwapRef_ChecksVersionAndFence(t *testing.T) {
	onEachStore(t, func(t *testing.T, at place) {
		s, ctx := at.open(t), t.Context()
		swap := func(ref Ref) error {
			_, err := s.SwapRef(ctx, "apps/a", ref)
			return err
		}
		_, err := s.Ref(ctx, "apps/a")
		check.ErrorIs(t, err, ErrNotFound)
		ref := Ref{Manifest: mustPut(t, s), Fence: 2, Data: []byte{0, 255}}
		first, err := s.SwapRef(ctx, "apps/a", ref)
		check.OK(t, err)
		got, err := at.open(t).Ref(ctx, "apps/a")
		if err != nil || got.Version != first || got.Manifest != ref.Manifest || got.Fence != 2 || !slices.Equal(got.Data, ref.Data) {
			t.Fatalf("%+v: %v", got, err)
		}
		check.ErrorIs(t, swap(ref), ErrConflict)
		check.ErrorIs(t, swap(Ref{Fence: 1, Version: first}), ErrFenced)
		check.ErrorIs(t, swap(Ref{Fence: 1, Version: "stale"}), ErrFenced)
		check.ErrorIs(t, swap(Ref{Fence: 2, Version: first, Keep: []ID{idOf(nil)}}), ErrNotFound)
		check.OK(t, swap(got))
		check.ErrorIs(t, swap(got), ErrConflict) // the content is the same, but it was written again
		check.OK(t, s.DeleteRef(ctx, "apps/a"))
		check.OK(t, s.DeleteRef(ctx, "apps/a"))
		check.ErrorIs(t, swap(got), ErrConflict)
		_, err = s.objects.swap(ctx, "refs/apps/a.ref", []byte("x"), first)
		check.ErrorIs(t, err, ErrConflict)
	})
}

func TestSwapRef_LosesNoUpdateAmongNodes(t *testing.T) {
	onEachStore(t, func(t *testing.T, at place) {
		const nodes, each = 4, 10
		var group sync.WaitGroup
		for range nodes {
			s := at.open(t)
			group.Go(func() {
				for done := 0; done < each; {
					ref, _ := s.Ref(t.Context(), "counter")
					ref.Data = append(ref.Data, 1)
					if _, err := s.SwapRef(t.Context(), "counter", ref); err == nil {
						done++
					} else if !errors.Is(err, ErrConflict) {
						t.Error(err)
						return
					}
				}
			})
		}
		group.Wait()
		if ref, err := at.open(t).Ref(t.Context(), "counter"); err != nil || len(ref.Data) != nodes*each {
			t.Errorf("counted %d: %v", len(ref.Data), err)
		}
	})
}

func TestRefs_ListsByPrefix(t *testing.T) {
	onEachStore(t, func(t *testing.T, at place) {
		s := at.open(t)
		names := []string{"a", "a/b", "a/b/c/CURRENT", "a/bc", "certs/*.x+y@z=%41&?#", "gone/deep/er/ref"}
		for _, name := range names {
			point(t, s, name, "")
		}
		check.OK(t, s.DeleteRef(t.Context(), names[5]))
		for prefix, want := range map[string][]string{"": names[:5], "a/": names[1:4], "a/b/": names[2:3], "a.": nil, "cer": names[4:5], "gone/": nil, "none/": nil} {
			if got, err := s.Refs(t.Context(), prefix); err != nil || !slices.Equal(got, want) {
				t.Errorf("Refs(%q) = %q, %v", prefix, got, err)
			}
		}
		if report := collect(t, s); report.Refs != 5 {
			t.Errorf("gc saw %d refs", report.Refs)
		}
	})
}

func TestRefs_RefuseEscapingNames(t *testing.T) {
	s := inDirectory(t).open(t)
	for _, name := range []string{"", "/a", "a/", "a//b", "../format", "a/../../b", ".", `a\b`, "a\x00", "a\n", "a.ref/b", strings.Repeat("a", 300)} {
		_, readErr := s.Ref(t.Context(), name)
		_, swapErr := s.SwapRef(t.Context(), name, Ref{})
		for _, err := range []error{readErr, swapErr, s.DeleteRef(t.Context(), name)} {
			if err == nil || !strings.Contains(err.Error(), "not a ref's name") {
				t.Errorf("%q: %v", name, err)
			}
		}
	}
	if _, err := s.Refs(t.Context(), "../"); err == nil {
		t.Error("listed outside the refs")
	}
}

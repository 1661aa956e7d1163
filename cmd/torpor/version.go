package main

import (
	"cmp"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by a release build, with -ldflags "-X main.version=…".
var version string

func currentVersion() string {
	built, _ := debug.ReadBuildInfo() // there is always one in a module
	return cmp.Or(version, built.Main.Version)
}

type versionInfo struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "torpor version",
		RunE: func(cmd *cobra.Command, _ []string) error {
			info := versionInfo{currentVersion(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return report(cmd, info, func(w io.Writer, v versionInfo) { row(w, "torpor "+v.Version+" "+v.Go+" "+v.Platform) })
		},
	}
}

//go:build !linux

package main

import "github.com/spf13/cobra"

// The server needs Linux; elsewhere torpor is only the client.
func serverCommands() []*cobra.Command { return nil }

func runHelper() {}

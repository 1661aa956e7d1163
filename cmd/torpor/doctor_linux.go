package main

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"torpor/internal/doctor"
)

func doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "doctor",
		Short:   "Say what this machine can do, what is missing, and how to fix it",
		Example: "sudo torpor doctor\nsudo torpor doctor --data /mnt/ssd/torpor",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return interruptible(func(ctx context.Context) error {
				findings := doctor.Examine(ctx, flagText(cmd, "data"))
				if err := report(cmd, findings, showFindings); err != nil {
					return err
				}
				if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Level == doctor.Failed }) {
					return errors.New("this machine cannot serve yet: apply the fixes of the checks that failed")
				}
				return nil
			})
		},
	}
}

func showFindings(w io.Writer, findings []doctor.Finding) {
	for _, f := range findings {
		row(w, string(f.Level), f.Name, f.Detail)
		if f.Fix != "" {
			row(w, "", "", "fix: "+f.Fix)
		}
	}
}

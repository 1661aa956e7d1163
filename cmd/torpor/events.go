package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"torpor/app"
	"torpor/gateway/api/client"
)

func eventsCommand() *cobra.Command {
	return calling(&cobra.Command{
		Use:     "events APP",
		Short:   "Show what happened to an app, with the stages of each wake",
		Example: "torpor events shop",
	}, showEvents, onApp((*client.Client).Events))
}

func showEvents(w io.Writer, events []app.Event) {
	for _, e := range events {
		message := strings.Split(strings.TrimSpace(e.Message), "\n")
		if e.Wake != nil {
			var stages []string
			for _, stage := range e.Wake.Stages {
				stages = append(stages, fmt.Sprintf("%s %.1f", stage.Name, stage.MS))
			}
			message[0] += " (ms: " + strings.Join(stages, ", ") + ")"
		}
		row(w, e.Time.Local().Format(time.DateTime), e.Kind, message[0])
		for _, line := range message[1:] {
			row(w, "", "", line)
		}
	}
}

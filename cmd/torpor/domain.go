package main

import (
	"io"

	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

func domainCommand() *cobra.Command {
	show := func(w io.Writer, s client.Settings) { lines(w, s.Domains) }
	return parent("domain", "Add, remove and list an app's custom domains",
		calling(&cobra.Command{
			Use:     "add APP DOMAIN",
			Short:   "Have an app answer at a domain whose DNS points to this server",
			Example: "torpor domain add shop shop.example.com",
		}, show, onAppWith((*client.Client).AddDomain)),
		calling(&cobra.Command{
			Use:     "remove APP DOMAIN",
			Aliases: []string{"rm"},
			Short:   "Stop answering at a domain",
			Example: "torpor domain remove shop shop.example.com",
		}, show, onAppWith((*client.Client).RemoveDomain)),
		calling(&cobra.Command{
			Use:     "list APP",
			Short:   "List an app's custom domains",
			Example: "torpor domain list shop",
		}, show, onApp((*client.Client).Settings)),
	)
}

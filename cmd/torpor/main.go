// Command torpor is the server and its client.
package main

import (
	"errors"
	"fmt"
	"os"
)

// exitStatus ends the program with a status and no message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

func main() {
	runHelper()
	err := rootCommand().Execute()
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	} else if err != nil {
		fmt.Fprintln(tame(os.Stderr), "torpor:", err)
		os.Exit(1)
	}
}

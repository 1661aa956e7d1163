package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/testenv"
	"torpor/internal/torportest"
)

const (
	postgresHost = "127.0.8.1"
	postgresBin  = "/usr/lib/postgresql/15/bin/"
	// Each of pgbench's transactions adds one row here, and the same amount to three balances.
	pgbenchHistory  = "SELECT mtime, aid, delta FROM pgbench_history"
	pgbenchBalances = `SELECT sum(delta) = ALL (VALUES ((SELECT sum(abalance) FROM pgbench_accounts)),
		((SELECT sum(tbalance) FROM pgbench_tellers)), ((SELECT sum(bbalance) FROM pgbench_branches))) FROM pgbench_history`
)

// psql returns a query's rows. It waits while the server says that it is starting.
func psql(t *testing.T, query string) (rows []string) {
	t.Helper()
	testenv.Eventually(t, "PostgreSQL has started", func() bool {
		output, err := exec.CommandContext(t.Context(), "psql", "-XqAt", "-h", postgresHost, "-p", "5432", "-U", "postgres", "-c", query).CombinedOutput()
		if err != nil && strings.Contains(string(output), "the database system is") {
			time.Sleep(200 * time.Millisecond) // each try costs the guest a process
			return false
		} else if err != nil {
			t.Fatalf("psql (of postgresql-client) %q: %v\n%s", query, err, output)
		}
		rows = slices.Collect(strings.Lines(string(output)))
		return true
	})
	return rows
}

// historyBeyond waits until pgbench has committed more than n transactions, and returns them.
func historyBeyond(t *testing.T, n int) []string {
	t.Helper()
	return psql(t, fmt.Sprintf(`SET statement_timeout = '2min';
		DO 'BEGIN WHILE (SELECT count(*) FROM pgbench_history) <= %d LOOP PERFORM pg_sleep(0.1); END LOOP; END'; %s`, n, pgbenchHistory))
}

// loseSnapshots leaves the checkpoints of a server's apps with only their disks.
func loseSnapshots(t *testing.T, s *torportest.Server) {
	t.Helper()
	marks, err := filepath.Glob(filepath.Join(s.Data, "apps", "*", "*", "mark"))
	check.OK(t, err)
	for _, mark := range marks {
		check.OK(t, os.Remove(mark))
	}
}

func TestPostgreSQL(t *testing.T) {
	t.Parallel()
	s := torportest.Start(t)
	s.Deploy("db", "testdata/postgres")
	s.Run("port", "add", "db", postgresHost+":5432", "5432")

	t.Log("psql wakes it through a raw port")
	started := psql(t, "SELECT pg_postmaster_start_time()")[0]
	s.Run("sleep", "db")
	check.Equal(t, "its start", psql(t, "SELECT pg_postmaster_start_time()")[0], started)
	check.Equal(t, "what woke it", s.Status("db").WokenBy, "TCP connection to port 5432")

	t.Log("a checkpoint is taken in the middle of pgbench")
	s.Run("exec", "db", "--", postgresBin+"pgbench", "--initialize", "--init-steps=dtGp")
	pgbench := s.Command("exec", "db", "--", postgresBin+"pgbench", "--no-vacuum", "--client=2", "--time=600")
	check.OK(t, pgbench.Start())
	before := historyBeyond(t, 50)
	checkpoint := torportest.JSON[app.Checkpoint](s, "checkpoint", "db")
	after := psql(t, pgbenchHistory)
	historyBeyond(t, len(after))
	check.OK(t, pgbench.Process.Kill())
	_ = pgbench.Wait() // it was killed

	t.Log("its disks alone hold what was committed before it, and nothing from after")
	awaitDurable(t, s, "db")
	loseSnapshots(t, s)
	s.Run("restore", "db", checkpoint.ID)
	found := psql(t, pgbenchHistory)
	testenv.Eventually(t, "the log tells of a recovery from a crash", func() bool {
		return strings.Contains(s.Run("logs", "db"), "automatic recovery in progress")
	})
	if lost := without(before, found); len(lost) > 0 {
		t.Errorf("%d of %d transactions were lost, such as %s", len(lost), len(before), lost[0])
	}
	if late := without(found, after); len(late) > 0 {
		t.Errorf("%d transactions are from after the checkpoint, such as %s", len(late), late[0])
	}
	check.Equal(t, "whether the balances agree", psql(t, pgbenchBalances)[0], "t\n")
	s.Run("exec", "db", "--", postgresBin+"pg_amcheck", "--install-missing", "--heapallindexed", "postgres")
	t.Logf("%d transactions before the checkpoint, %d in it, %d just after", len(before), len(found), len(after))
}

func without(rows, others []string) []string {
	return slices.DeleteFunc(slices.Clone(rows), func(row string) bool { return slices.Contains(others, row) })
}
